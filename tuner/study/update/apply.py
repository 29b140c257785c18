"""Stores an update. It changes the study and no measurement; the verdicts then follow."""

import math
from collections.abc import Sequence
from dataclasses import replace

from compile_backends.base.outcome import Outcome
from storage.records import StudyRecord, Update
from storage.stored_study import StoredStudy
from storage.trials import Trial
from tuner.study.judged import JudgedTrial
from tuner.study.learning import calibration, observation_log
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.screen import Screen
from tuner.study.terms import terms_of
from tuner.study.update import description
from tuner.study.update.configs import in_terms_of, why_excluded, with_baseline, with_gained_knobs
from tuner.study.update.confirmation import confirmation_after
from tuner.study.verdict import Judge


def apply_update(study: StoredStudy, now: StudyRecord) -> list[str]:
    """Returns sentences that say what has changed. The caller holds the study's lease."""
    study.repair()  # a result in a dead driver's journal is judged anew like any other
    if now.changes == study.record.changes:  # unless --force has ended it, the journal may have had a confirmation
        now = now.updated(confirmation=study.record.confirmation)
    before, then = StudyResult.as_stored(study), Problem.of(study.record)
    if not (changes := description.changes(then, problem := Problem.of(now))):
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
    notes = [*changes, *description.verdict_changes(before.trials, after)]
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
