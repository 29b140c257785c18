"""Stores an update: the new record, and every trial as it now stands."""

import math

from storage.records import Change, StudyRecord
from storage.stored_study import StoredStudy
from tuner.study.learning import calibration, observation_log
from tuner.study.problem import Problem
from tuner.study.screen import Screen
from tuner.study.update import description
from tuner.study.update.confirmation import confirmation_after
from tuner.study.update.rejudging import Rejudging, in_terms_of, with_baseline, with_gained_knobs


def apply_update(study: StoredStudy, now: StudyRecord) -> list[str]:
    """Returns sentences that say what has changed. The caller holds the study's lease."""
    study.repair()  # a result in a dead driver's journal is judged anew like any other
    if now.changes == study.record.changes:  # unless --force has ended it, the journal may have had a confirmation
        now = now.updated(confirmation=study.record.confirmation)
    then, before = Problem.of(study.record), study.trials()
    if not (changes := description.changes(then, problem := Problem.of(now))):
        study.replace(now, [], problem.space)
        return ["the study file changes nothing"]
    before = [trial.updated(config=with_gained_knobs(then, problem, trial.config)) for trial in before]
    now = now.updated(baseline=with_gained_knobs(then, problem, now.baseline))
    trials, baseline_trial = with_baseline(before, now.baseline)
    now = now.updated(baseline=in_terms_of(problem.space, now.baseline), baseline_trial=baseline_trial)
    screen = Screen(problem := Problem.of(now))
    seen = observation_log(problem.backend, study.engine).read(now.toolchain.versions)
    screen.calibrate(calibration(problem.backend, seen))
    after = Rejudging(then, problem, screen).trials(trials)
    confirmation = now.confirmation and confirmation_after(then, problem, before, after)
    updates = [*now.updates, Change(trials=len(before), what=changes)]
    study.replace(now.updated(confirmation=confirmation, updates=updates, ending=None), after, problem.space)
    notes = [*changes, *description.verdict_changes(before, after)]
    if now.confirmation:
        notes.append(f"the confirmation {'holds for the trials so far' if confirmation else 'no longer holds'}")
    budget = now.definition.budget
    if sum(trial.spends_budget for trial in after) >= (budget.trial_limit or math.inf):
        notes.append("the budget of trials is spent, so no new config is tried; --trials raises it")
    elif study.lease.spent_seconds >= (budget.time or math.inf):
        notes.append("the budget of time is spent, so no new config is tried; --time raises it")
    return notes
