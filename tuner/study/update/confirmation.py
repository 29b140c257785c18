"""Keeps a study's confirmation through an update, as long as its runs would lead to the same winner."""

from collections.abc import Sequence

from compile_backends.base.outcome import Outcome
from storage.records import Confirmation, ConfirmationRun, TrialRecord, passes_when_repeated
from tuner.study.judge import CONTENDER
from tuner.study.problem import Problem
from tuner.study.screen import Screen
from tuner.study.update.readings import terms_of, with_verdict


def confirmation_after(
    then: Problem, now: Problem, before: Sequence[TrialRecord], after: Sequence[TrialRecord]
) -> Confirmation | None:
    """The confirmation with its runs judged anew, or None if the best trials must be confirmed again."""
    old, baseline = then.record.confirmation, now.record.baseline_trial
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
    runs = [r for r in old.runs if r.trial in is_ok or (r.trial is None and not screen.objections(r.result.config))]
    if not all(_is_measured_alike(then, now, run.result) for run in runs):
        return None
    new = old.model_copy(update={"runs": [_judged(run, now) for run in runs]})
    for number, stage in {(run.trial, run.stage) for run in runs if run.trial is not None}:
        if passes_when_repeated(old.runs_of(number, stage)) != passes_when_repeated(new.runs_of(number, stage)):
            return None
    # A gain goes with the config that it was measured against.
    gain, has_defaults = old.gain if baseline in is_ok else None, any(run.trial is None for run in runs)
    at_batch = old.gain_at_batch if has_defaults else gain if old.gain_at_batch == old.gain else None
    return new.model_copy(update={"gain": gain, "gain_at_batch": at_batch})


def _is_measured_alike(then: Problem, now: Problem, run: TrialRecord) -> bool:
    """False also for a run that a limit stopped, if the limits are now others."""
    old, new = terms_of(then, run.config), terms_of(now, run.config)
    was_stopped = run.outcome == Outcome.OVER_LIMIT and not run.is_whole
    if was_stopped and now.record.run_memory_limit > then.record.run_memory_limit:
        return False
    return old == (new if run.outcome == Outcome.TIMEOUT else new.model_copy(update={"timeouts": old.timeouts}))


def _judged(run: ConfirmationRun, now: Problem) -> ConfirmationRun:
    is_judged = run.result.has_run and run.result.is_whole
    return run.model_copy(update={"result": with_verdict(run.result, now.record)}) if is_judged else run
