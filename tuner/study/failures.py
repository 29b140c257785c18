"""Which failures are a config's own, and which values are to blame for them."""

from collections.abc import Sequence

from compile_backends.base.outcome import Blame, Outcome
from search_spaces.knobs import KnobValue
from search_spaces.space import Space
from tuner.study.judged import JudgedTrial

_WORKED = (Outcome.OK, Outcome.OVER_LIMIT, Outcome.CUT_SHORT, Outcome.COMPILED)
_NO_VERDICT = (Outcome.RUNNING, Outcome.SCREENED, Outcome.DEVICE_BUSY)
_COINCIDENCE = 0.05  # the chance below which a value's failures are not taken for bad luck


def has_failed(trial: JudgedTrial) -> bool:
    """Whether the config is at fault. A broken environment counts: a study goes on only if the config broke it."""
    was_bad_luck = trial.disturbed or trial.blame == Blame.WORKER
    return trial.outcome not in (*_WORKED, *_NO_VERDICT) and not was_bad_luck


def dropped_values(trials: Sequence[JudgedTrial], space: Space) -> dict[str, list[KnobValue]]:
    """For each knob, the values that failed in every trial, and too often for chance or another value to explain."""
    worked = [trial for trial in trials if trial.outcome in _WORKED]
    unexplained = [trial for trial in trials if has_failed(trial)]
    dropped: dict[str, list[KnobValue]] = {}
    while worked and unexplained:
        suspects = _suspects(unexplained, worked, space)
        ranked = sorted(suspects, key=lambda suspect: -len(suspects[suspect]))
        guilty = (s for s in ranked if _is_to_blame(s, suspects, len(unexplained), len(worked), space))
        if not (found := next(guilty, None)):
            break
        name, value = found
        dropped.setdefault(name, []).append(value)
        unexplained = [trial for trial in unexplained if trial.config.get(name) != value]
    return dropped


Suspect = tuple[str, KnobValue]
Suspects = dict[Suspect, list[JudgedTrial]]


def _suspects(failed: Sequence[JudgedTrial], worked: Sequence[JudgedTrial], space: Space) -> Suspects:
    """The values that never worked, each with its failures."""
    suspects: Suspects = {}
    for name in space.varying:
        cleared = {trial.config.get(name) for trial in worked}
        for trial in failed:
            if (value := trial.config.get(name)) not in cleared and value in space.dimensions[name]:
                suspects.setdefault((name, value), []).append(trial)
    return suspects


def _is_to_blame(suspect: Suspect, suspects: Suspects, failed: int, worked: int, space: Space) -> bool:
    name, failures = suspect[0], suspects[suspect]
    run_time = {knob.name for knob in space.knobs if not knob.compile_time}
    if set(space.varying) - run_time == {name} and any(trial.build.failed_artifact for trial in failures):
        return True  # every config with this value needs the build that failed
    others = [other for other in space.varying if other != name]
    shared = {other for other in others if len({trial.config.get(other) for trial in failures}) == 1}
    if any((other, failures[0].config.get(other)) in suspects for other in shared):
        return False  # it could as well be that one
    if all(trial.outcome == Outcome.ENVIRONMENT for trial in failures):
        return True  # a missing library is not chance
    # The more else the failures have in common, the likelier it is that only a combination fails.
    needed = 2 if len(shared) <= len(others) / 2 else 3
    usual_rate = (failed - len(failures) + 0.5) / (failed - len(failures) + worked + 1)
    return len(failures) >= needed and usual_rate ** len(failures) < _COINCIDENCE
