"""Keeps a study's confirmation through an update, as long as its runs would lead to the same winner."""

from collections.abc import Sequence

from compile_backends.base.outcome import Outcome
from storage.records import Confirmation
from storage.trials import Trial
from tuner.study.judged import CONTENDER, JudgedTrial
from tuner.study.problem import Problem
from tuner.study.repeats import Repeats, passes_when_repeated, trial_of
from tuner.study.result import StudyResult
from tuner.study.screen import Screen
from tuner.study.terms import terms_of
from tuner.study.verdict import Judge


def confirmation_after(
    earlier: StudyResult, then: Problem, now: Problem, trials: Sequence[Trial]
) -> Confirmation | None:
    """The confirmation without the runs that no longer count, or None if the best trials must be confirmed again."""
    old, baseline = earlier.confirmation, now.record.baseline_trial
    before, after = earlier.trials, list(map(JudgedTrial.as_last_judged, trials))
    if not old or old.trials != len(after) or baseline != then.record.baseline_trial:
        return None
    if now.definition.confirmation.rounds > then.definition.confirmation.rounds:
        return None
    is_ok = {trial.number for trial in after if trial.outcome == Outcome.OK}
    if not {old.winner, old.challenger} - {None} <= is_ok:
        return None
    if old.winner is None and is_ok != {trial.number for trial in before if trial.outcome == Outcome.OK}:
        return None
    bar = 0 if old.winner is None else CONTENDER * (after[old.winner].objective or 0)
    newly_ok = [number for number in is_ok if before[number].outcome != Outcome.OK]
    if any(number == baseline or (after[number].objective or 0) >= bar for number in newly_ok):
        return None
    screen = Screen(now)
    runs = [
        run
        for run in earlier.repeats.runs
        if (not screen.objections(run.config) if trial_of(run) is None else run.number in is_ok)
    ]
    if not all(_is_measured_alike(then, now, run) for run in runs):
        return None
    new = old.updated(runs=[(run.number, run.index) for run in runs])
    repeats = Repeats.of(new, trials, now.record, Judge(now, trials))
    for each in {(run.number, run.measurement.purpose) for run in runs if trial_of(run) is not None}:
        if passes_when_repeated(earlier.repeats.of_trial(*each)) != passes_when_repeated(repeats.of_trial(*each)):
            return None
    # A gain goes with the config that it was measured against.
    gain = old.gain if baseline in is_ok else None
    has_defaults = any(trial_of(run) is None for run in runs)
    at_batch = old.gain_at_batch if has_defaults else gain if old.gain_at_batch == old.gain else None
    return new.updated(gain=gain, gain_at_batch=at_batch)


def _is_measured_alike(then: Problem, now: Problem, run: JudgedTrial) -> bool:
    """False also for a run that a limit stopped, if the limits are now others."""
    old, new = terms_of(then, run.config), terms_of(now, run.config)
    was_stopped = run.outcome == Outcome.OVER_LIMIT and not run.is_whole
    if was_stopped and now.record.run_memory_limit > then.record.run_memory_limit:
        return False
    if then.replicas(run.config) != now.replicas(run.config):
        return False
    return old == (new if run.outcome == Outcome.TIMEOUT else new.updated(timeouts=old.timeouts))
