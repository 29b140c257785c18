"""Stores an update. It changes the study and no measurement; the verdicts then follow."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, KnobValue, as_text, config_key
from search_spaces.space import Space
from storage.records import Confirmation, StudyRecord, Update
from storage.stored_study import StoredStudy
from storage.trials import Trial
from tuner.study.judged import CONTENDER, JudgedTrial
from tuner.study.learning import calibration, observation_log
from tuner.study.problem import Problem
from tuner.study.repeats import Repeats, passes_when_repeated, trial_of
from tuner.study.result import StudyResult
from tuner.study.screen import Screen
from tuner.study.setup import Part, Setup, differences, was_and_is
from tuner.study.terms import terms_of
from tuner.study.verdict import Judge


def apply_update(study: StoredStudy, now: StudyRecord) -> list[str]:
    """Returns sentences that say what has changed. The caller holds the study's lease."""
    study.repair()  # a result in a dead driver's journal is judged anew like any other
    if now.changes == study.record.changes:  # unless --force has ended it, the journal may have had a confirmation
        now = now.updated(confirmation=study.record.confirmation)
    before, then = StudyResult.as_stored(study), Problem.of(study.record)
    if not (changes := described_changes(then, problem := Problem.of(now))):
        study.replace(now, [], problem.space)
        return ["the study file changes nothing"]
    trials = [trial.updated(config=with_gained_knobs(then, problem, trial.config)) for trial in before.facts]
    baseline = with_gained_knobs(then, problem, now.baseline)
    trials, number = with_baseline(trials, baseline)
    now = now.updated(baseline=in_terms_of(problem.space, baseline), baseline_trial=number, keeps_last_verdicts=False)
    screen = Screen(problem := Problem.of(now))
    seen = observation_log(problem.backend, study.engine).read(now.toolchain.versions)
    screen.calibrate(calibration(problem.backend, seen))
    problem, trials = _updated(then, problem, screen, trials, Update(trials=len(before.facts), what=changes))
    after = list(map(JudgedTrial.as_last_judged, trials))
    confirmation = now.confirmation and confirmation_after(before, then, problem, trials)
    study.replace(problem.record.updated(confirmation=confirmation, ending=None), trials, problem.space)
    notes = [*changes, *verdict_changes(before.trials, after)]
    if now.confirmation:
        notes.append(f"the confirmation {'holds for the trials so far' if confirmation else 'no longer holds'}")
    budget = now.definition.budget
    if sum(trial.spends_budget for trial in after) >= (budget.trial_limit or math.inf):
        notes.append("the budget of trials is spent, so no new config is tried; --trials raises it")
    elif study.lease.spent_seconds >= (budget.time or math.inf):
        notes.append("the budget of time is spent, so no new config is tried; --time raises it")
    return notes


def _updated(
    then: Problem, now: Problem, screen: Screen, trials: Sequence[Trial], update: Update
) -> tuple[Problem, list[Trial]]:
    """The study with the update, which holds all that a verdict needs to know of it; and its trials, judged."""
    earlier = then.record.updates
    measured = (t for t in trials if any(each.is_result and each.updates == len(earlier) for each in t.measurements))
    reasons = {trial.number: why_excluded(then, now, screen, trial) for trial in trials}
    update = update.updated(
        earlier_terms={trial.number: terms_of(then, trial.config) for trial in measured},
        excluded={number: reason for number, reason in reasons.items() if reason},
    )
    trials = [t if reasons[t.number] else t.updated(config=in_terms_of(now.space, t.config)) for t in trials]

    def judged(update: Update) -> tuple[Problem, list[Trial]]:
        problem = replace(now, record=now.record.updated(updates=[*earlier, update]))
        judge = Judge(problem, trials)
        return problem, [trial.updated(last_verdict=judge.verdict(trial)) for trial in trials]

    # A prediction decides only about a config that has no measurement.
    unscreened = list(map(JudgedTrial.as_last_judged, judged(update)[1]))
    screen.learn(unscreened)
    unmeasured = (trial for trial in unscreened if trial.set_aside == "due" or trial.outcome == Outcome.COMPILED)
    refusals = {trial.number: screen.refusal(trial.config) for trial in unmeasured}
    return judged(update.updated(refused={number: each for number, each in refusals.items() if each}))


# The configs of a study's trials under a new space: how they are spelt, and which of them it rules out.


def with_baseline(trials: Sequence[Trial], baseline: Config) -> tuple[list[Trial], int]:
    """The trials, with one more if none has the baseline's config; and the number of the one that has it."""
    key = config_key(baseline)
    number = next((trial.number for trial in trials if config_key(trial.config) == key), len(trials))
    added = [Trial(number=number, config=dict(baseline))] if 0 < len(trials) == number else []
    return [*trials, *added], number


def with_gained_knobs(then: Problem, now: Problem, config: Config) -> dict[str, Any]:
    """Adds the knobs that the backend gained after the study began, and that it now uses. They had their defaults."""
    gained = {knob.name for knob in then.backend.knobs()} - {knob.name for knob in then.space.knobs}
    return {knob.name: knob.default_in(config) for knob in now.space.knobs if knob.name in gained} | dict(config)


def in_terms_of(space: Space, config: Config) -> dict[str, Any]:
    """The same config, in which just those flags and variables are null that the space has and it does not set."""
    knobs = {knob.name for knob in space.knobs}
    nullable = (name for name, values in space.dimensions.items() if isinstance(values, tuple) and None in values)
    unset = dict.fromkeys([*nullable, *(name for name in space.dimensions if name not in knobs)])
    kept = {name: value for name, value in config.items() if value is not None or name in knobs or name in unset}
    return kept | {name: None for name in unset if name not in kept}


def why_excluded(then: Problem, now: Problem, screen: Screen, trial: Trial) -> str:
    """Empty if the trial stays. A config inside the space that has no result is left to the screen, as a new one is."""
    has_result = any(each.is_result for each in trial.measurements)
    objections = screen.objections(in_terms_of(now.space, trial.config)) if has_result else []
    return _why_outside(then, now, trial) or "; ".join(objections)


def _why_outside(then: Problem, now: Problem, trial: Trial) -> str | None:
    if trial.number == now.record.baseline_trial:
        return None
    names = _outside(now.space, trial.config)
    was_excluded = then.record.updates and trial.number in then.record.updates[-1].excluded
    if not was_excluded and trial.number != then.record.baseline_trial:
        # It lay inside the old space, so any misfit with that comes from the defaults of another release.
        names = [name for name in names if name not in _outside(then.space, trial.config)]
    if not names:
        return None
    if names[0] not in trial.config:
        return f"it was run without {names[0]}, which the space now sets"
    return f"{names[0]}={as_text(trial.config[names[0]])} is outside the space"


def _outside(space: Space, config: Config) -> list[str]:
    """The knobs, flags and variables to which the space cannot give the config's values."""
    nearest = space.complete(space.choice_like(config))
    names = dict.fromkeys([*config, *space.dimensions])
    return [name for name in names if as_text(nearest.get(name)) != as_text(config.get(name))]


# Keeps a study's confirmation through an update, as long as its runs would lead to the same winner.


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


# Says what an update changes.

_LISTED = 8
_FREE_TO_CHANGE = Part.SETTINGS | Part.QUALITY | Part.DEVICE_COUNT


def described_changes(then: Problem, now: Problem) -> list[str]:
    found = list(map(str, differences(Setup.of(then.record), Setup.of(now.record), _FREE_TO_CHANGE)))
    found += _space_changes(then.space, now.space)
    before, after = then.definition.rules, now.definition.rules
    found += [f"the rule `{rule}` is new" for rule in after if rule not in before]
    found += [f"the rule `{rule}` is gone" for rule in before if rule not in after]
    old, new = then.record.baseline, now.record.baseline
    differing = [name for name in old | new if old.get(name) != new.get(name)]
    return found + [was_and_is(f"baseline.{name}", old.get(name), new.get(name)) for name in differing]


def verdict_changes(before: Sequence[JudgedTrial], after: Sequence[JudgedTrial]) -> list[str]:
    """A sentence for each group of trials whose verdict has changed in the same way."""
    groups: dict[str, list[int]] = {}
    for old, new in itertools.zip_longest(before, after):
        if not old or _verdict(old) != _verdict(new):
            change = f"{_verdict(old)} before, now {_verdict(new)}" if old else f"the new baseline, {_verdict(new)}"
            groups.setdefault(change, []).append(new.number)
        elif new.has_run and new.index != old.index:
            groups.setdefault("the earlier reading holds again", []).append(new.number)
    sentences = [f"trial{'s' * (len(each) > 1)} {_listed(each)}: {change}" for change, each in groups.items()]
    return sentences or ["every trial keeps its outcome"] * bool(before)


def _verdict(trial: JudgedTrial) -> str:
    return {"excluded": "ruled out", "due": "to be measured", None: trial.outcome.value}[trial.set_aside]


def _space_changes(then: Space, now: Space) -> Iterator[str]:
    for name in {**then.dimensions, **now.dimensions}:
        if isinstance(values := now.dimensions.get(name), range) and values == then.dimensions.get(name):
            continue  # a range may be long
        old, new = (list(map(as_text, space.dimensions.get(name, ()))) for space in (then, now))
        gained, lost = (list(Counter(one) - Counter(other)) for one, other in ((new, old), (old, new)))
        if not old or not new:
            yield f"space.{name} is new, with {_listed(new)}" if new else f"space.{name} is gone"
        elif gained or lost:
            parts = [f"gains {_listed(gained)}"] * bool(gained) + [f"loses {_listed(lost)}"] * bool(lost)
            yield f"space.{name} {' and '.join(parts)}"
        elif old != new:
            yield f"space.{name} has another order"


def _listed(values: Sequence[KnobValue]) -> str:
    more = f" and {len(values) - _LISTED:,} more" * (len(values) > _LISTED)
    return ", ".join(map(as_text, values[:_LISTED])) + more
