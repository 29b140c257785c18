"""Where a study stands."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.errors import InputError
from search_spaces.fleet import Fleet
from search_spaces.knobs import KnobValue
from search_spaces.metrics import METRICS
from search_spaces.space import Space
from storage.records import Confirmation, StudyRecord
from storage.stored_study import StoredStudy
from storage.trial_rows import TrialRows
from storage.trials import Purpose, Trial
from tuner.fleet.cost import Sizing
from tuner.study import warnings
from tuner.study.failures import dropped_values
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.limits import judged_alone
from tuner.study.problem import Problem
from tuner.study.quality.check import describe_losses
from tuner.study.quality.perplexity import reference_name
from tuner.study.quality.replies import describe_exam
from tuner.study.repeats import Repeats, trial_of
from tuner.study.sharing import Sharing
from tuner.study.sizing import passing, sizing_of, stored_fleet
from tuner.study.speculation import caveats
from tuner.study.verdict import Judge

_OF_A_RUN = {"outcome", "reason", "objective", "run_seconds", "started_at", "ended_at", "interference", "disturbed"}
_OF_A_RUN |= {metric.name for metric in METRICS if metric.reported}


@dataclass(frozen=True)
class Overview:
    """A study's state, progress and best trial, found from its last verdicts and without reading all its trials."""

    record: StudyRecord
    state: str
    trials_spent: int
    best: JudgedTrial | None
    is_confirmed: bool  # the best's figures are the medians of its confirmation

    @staticmethod
    def of(study: StoredStudy) -> Overview:
        confirmation, leader, best = study.confirmation(), study.leader(), None
        for trial in study.trials([] if leader is None else [leader]):
            repeats = Repeats.of(confirmation, [trial], study.record)
            best = repeats.standing(JudgedTrial.as_last_judged(trial), leader)
        return Overview(study.record, study.state, study.read(TrialRows.count_spent), best, bool(confirmation))


@dataclass(frozen=True)
class StudyResult:
    record: StudyRecord
    state: str  # running, interrupted, finished or failed
    facts: Sequence[Trial]
    spent_seconds: float

    @staticmethod
    def of(study: StoredStudy) -> StudyResult:
        """As it may be shown: without any keys and quoted prompts that were stored."""
        return Sharing(study.record).shown(StudyResult.as_stored(study))

    @staticmethod
    def as_stored(study: StoredStudy) -> StudyResult:
        """For running its configs again."""
        return StudyResult(study.record, study.state, study.trials(), study.lease.spent_seconds)

    @functools.cached_property
    def trials(self) -> Sequence[JudgedTrial]:
        """Each with its first reading."""
        if self.record.keeps_last_verdicts or not self._judge:
            return list(map(JudgedTrial.as_last_judged, self.facts))
        return [JudgedTrial.of(trial, self._judge.verdict(trial)) for trial in self.facts]

    @functools.cached_property
    def _judge(self) -> Judge | None:
        return Judge(self.problem, self.facts) if self.problem else None

    @property
    def confirmation(self) -> Confirmation | None:
        """The stored confirmation, unless the study has had more trials since."""
        confirmation = self.record.confirmation
        return confirmation if confirmation and confirmation.trials == len(self.facts) else None

    @functools.cached_property
    def repeats(self) -> Repeats:
        return Repeats.of(self.confirmation, self.facts, self.record, self._judge)

    @functools.cached_property
    def drift_checks(self) -> list[JudgedTrial]:
        return self.runs_for(Purpose.DRIFT)

    def runs_for(self, purpose: Purpose) -> list[JudgedTrial]:
        made = ((trial, index, each) for trial in self.facts for index, each in enumerate(trial.measurements))
        runs = [judged_alone(trial, index, self.record) for trial, index, each in made if each.purpose == purpose]
        return sorted(runs, key=lambda run: run.measurement.started_at or "")

    @functools.cached_property
    def standings(self) -> list[JudgedTrial]:
        """The trials as confirmation left them: with their medians, or with the failure that ruled them out."""
        winner = self.confirmation.winner if self.confirmation else None
        return [self.repeats.standing(trial, winner) for trial in self.trials]

    @property
    def baseline(self) -> JudgedTrial | None:
        return self.trials[self.record.baseline_trial] if self.trials else None

    @property
    def best(self) -> JudgedTrial | None:
        """The winner, with its confirmed figures if it has been confirmed."""
        if confirmation := self.confirmation:
            return None if confirmation.winner is None else self.standings[confirmation.winner]
        if self.record.sized_fleet and self.is_sized:
            return self.standings[self.record.sized_fleet.trial]
        return best_of(self.standings)

    @property
    def is_sized(self) -> bool:
        """Whether the stored fleet is still that of the winner."""
        sized = self.record.sized_fleet
        if not sized or sized.trials != len(self.facts) or self.standings[sized.trial].outcome != Outcome.OK:
            return False
        is_winner = not self.confirmation or self.confirmation.winner == sized.trial
        return is_winner and passing(self.trials) <= set(sized.passing) and bool(self.fleet(self.trials[sized.trial]))

    def runs_of(self, trial: JudgedTrial) -> list[JudgedTrial]:
        """Those that the trial's figures rest on: its confirmation's, or else the search's."""
        return self.repeats.of_trial(trial.number) or [self.trials[trial.number]]

    def fleet(self, trial: JudgedTrial) -> Fleet | None:
        return stored_fleet(self.record, self.runs_of(trial))

    @property
    def gain(self) -> float | None:
        """The best's objective over the baseline's, unless the baseline failed or broke a limit."""
        baseline, best, confirmation = self.baseline, self.best, self.confirmation
        if confirmation and confirmation.winner is not None:
            is_baseline = confirmation.winner == self.record.baseline_trial
            return 1.0 if is_baseline else confirmation.gain.ratio if confirmation.gain else None
        if best and best.objective and baseline and baseline.objective and baseline.outcome == Outcome.OK:
            return best.objective / baseline.objective
        return None

    @property
    def sizing(self) -> Sizing | None:
        return sizing_of(self.record, self.best, self.fleet(self.best)) if self.best else None

    @property
    def succeeded(self) -> bool:
        if sizing := self.sizing:
            return bool(sizing.replicas)
        return bool(self.best) or any(trial.outcome == Outcome.COMPILED for trial in self.trials)

    @property
    def trials_spent(self) -> int:
        return sum(trial.spends_budget and trial.outcome != Outcome.RUNNING for trial in self.trials)

    @functools.cached_property
    def problem(self) -> Problem | None:
        """None if the backend has been uninstalled."""
        with contextlib.suppress(InputError, ImportError):
            return Problem.of(self.record)
        return None

    @functools.cached_property
    def space(self) -> Space:
        if self.problem:
            return self.problem.space
        names = dict.fromkeys(name for trial in self.trials for name in trial.config)
        return Space([], {name: list(dict.fromkeys(t.config.get(name) for t in self.trials)) for name in names})

    def _by_todays_rules(self, trial: JudgedTrial) -> JudgedTrial:
        """It differs from the trial only in a study that keeps its last verdicts."""
        facts = self.facts[trial.number]
        return JudgedTrial.of(facts, self._judge.verdict(facts)) if self._judge else trial

    def quality(self, trial: JudgedTrial) -> str | None:
        """What is known of the trial's quality, in words. None where there is nothing to say."""
        problem, today = self.problem, self._by_todays_rules(trial)
        found = list(describe_exam(problem, self.facts, today)) if problem else []
        if (increase := today.perplexity_increase) is not None:
            found += [f"perplexity {increase:+.2%} against {reference_name(problem) if problem else 'the reference'}"]
        losses = describe_losses(problem, trial.config) if problem and trial.output_difference is None else ""
        return "; ".join(found) or (f"not checked, and these settings are lossy: {losses}" if losses else None)

    @property
    def dropped_values(self) -> dict[str, list[KnobValue]]:
        """An environment that stopped the study is no value's fault."""
        counted = [t for t in self.trials if t.outcome != Outcome.ENVIRONMENT or not self.record.failure]
        return dropped_values(counted, self.space)

    def trial(self, number: int) -> JudgedTrial:
        if not 0 <= number < len(self.trials):
            raise InputError(f"{self.record.name} has no trial {number}: it has {len(self.trials)}, counted from 0")
        return self.standings[number]

    def outcome_in_words(self, trial: JudgedTrial) -> str:
        """A trial that was under way when its study stopped is stored as running, until a resume redoes it."""
        return "unfinished" if trial.outcome == Outcome.RUNNING and self.state != "running" else trial.outcome

    def is_confirmed(self, trial: JudgedTrial) -> bool:
        """Whether the trial's figures are medians of runs that bore it out."""
        return bool(self.repeats.of_trial(trial.number)) and trial.outcome == Outcome.OK

    def warnings(self, trial: JudgedTrial | None) -> list[str]:
        """About the study, and about the figures of this trial."""
        own: list[str] = []
        if trial:
            share = self.repeats.share_after_replays(trial)
            own += warnings.about_trial(self.record, self.trials[trial.number], trial, share)
        if trial and self.problem and (shortened := self.problem.backend.shortened_context(trial.config)):
            own.append(shortened)
        own += caveats(self.problem.backend, trial.config) if trial and self.problem else ()
        if trial and trial.outcome == Outcome.OK and (today := self._by_todays_rules(trial)).outcome != Outcome.OK:
            own.append(f"trial {trial.number} passed in an earlier release of tuner, and would not now: {today.reason}")
        return [*warnings.about_search(self.trials, self.repeats.runs), *own, *self._code_notes()]

    def _code_notes(self) -> list[str]:
        """Each note on generated code once, with the trials that it is about."""
        about = defaultdict(list)
        for trial in self.trials:
            for note in trial.build.code_analysis.notes if trial.build.code_analysis else ():
                about[note].append(str(trial.number))
        return [f"trial{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {note}" for note, numbers in about.items()]

    def confirmation_json(self) -> dict[str, Any] | None:
        if not self.confirmation:
            return None
        runs = [
            {"stage": run.measurement.purpose.value, "trial": trial_of(run), **_run_json(run)}
            for run in self.repeats.runs
        ]
        return self.confirmation.model_dump(mode="json", exclude={"trials"}) | {"runs": runs}

    def as_json(self) -> dict[str, Any]:
        best = self.best
        return {
            "name": self.record.name,
            "state": self.state,
            "reason": self.record.failure or self.record.ending,
            "unit": self.record.unit,
            "limit_bytes": self.record.memory_limit,
            "serving_bytes": self.record.serving_bytes,
            "changes": [change.model_dump() for change in self.record.changes],
            "updates": [update.model_dump(include={"trials", "what"}) for update in self.record.updates],
            "origin": self.record.origin and self.record.origin.as_json(),
            "spent_seconds": self.spent_seconds,
            "gain": self.gain,
            "baseline": self.baseline and self.baseline.as_json(),
            "best": best and best_json(best, self.is_confirmed(best)),
            "sizing": self.sizing and asdict(self.sizing),
            "disturbed": any(run.disturbed for run in (*self.trials, *self.repeats.runs)),
            "unchecked_limits": self._by_todays_rules(best).unchecked if best else [],
            "warnings": self.warnings(best),
            "workload_notes": list(self.record.traffic.notes) if self.record.traffic else [],
            "dropped_values": self.dropped_values,
            "confirmation": self.confirmation_json(),
            "drift_checks": [{"trial": run.number, **_run_json(run)} for run in self.drift_checks],
            "trials": [trial.as_json() for trial in self.trials],
        }


def best_json(best: JudgedTrial, is_confirmed: bool) -> dict[str, Any]:
    return best.as_json() | {"confirmed": is_confirmed}


def _run_json(run: JudgedTrial) -> dict[str, Any]:
    return {key: value for key, value in run.as_json().items() if key in _OF_A_RUN}
