"""Where a study stands."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.errors import InputError
from search_spaces.knobs import KnobValue
from search_spaces.metrics import METRICS
from search_spaces.space import Space
from storage.records import Confirmation, StudyRecord, TrialRecord
from storage.stored_study import StoredStudy, state_of
from tuner.study import warnings
from tuner.study.failures import dropped_values
from tuner.study.problem import Problem
from tuner.study.quality.gate import Gate
from tuner.study.quality.losses import describe_losses
from tuner.study.quality.perplexity import reference_name
from tuner.study.sharing import Sharing
from tuner.study.sizing import Sizing, size

_OF_A_RUN = {"outcome", "reason", "objective", "run_seconds", "started_at", "ended_at", "interference", "disturbed"}
_OF_A_RUN |= {metric.name for metric in METRICS if metric.reported}


def best_of(trials: Iterable[TrialRecord]) -> TrialRecord | None:
    return max((t for t in trials if t.outcome == Outcome.OK), key=lambda t: t.objective or 0, default=None)


@dataclass(frozen=True)
class StudyResult:
    record: StudyRecord
    state: str  # running, interrupted, finished or failed
    trials: Sequence[TrialRecord]  # each with its first reading
    spent_seconds: float

    @staticmethod
    def of(study: StoredStudy) -> StudyResult:
        """As it may be shown: without the keys and the quoted prompts that an earlier release stored."""
        return Sharing(study.record).shown(StudyResult.as_stored(study))

    @staticmethod
    def as_stored(study: StoredStudy) -> StudyResult:
        """For running its configs again."""
        state = state_of(study.record, study.lease.holder)
        return StudyResult(study.record, state, study.trials(), study.lease.spent_seconds)

    @property
    def confirmation(self) -> Confirmation | None:
        """The stored confirmation, unless the study has had more trials since."""
        confirmation = self.record.confirmation
        return confirmation if confirmation and confirmation.trials == len(self.trials) else None

    @functools.cached_property
    def standings(self) -> list[TrialRecord]:
        """The trials as confirmation left them: with their medians, or with the failure that ruled them out."""
        return list(map(self.confirmation.standing, self.trials) if self.confirmation else self.trials)

    @property
    def baseline(self) -> TrialRecord | None:
        return self.trials[self.record.baseline_trial] if self.trials else None

    @property
    def best(self) -> TrialRecord | None:
        """The winner, with its confirmed figures if it has been confirmed."""
        if confirmation := self.confirmation:
            return None if confirmation.winner is None else self.standings[confirmation.winner]
        return best_of(self.standings)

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
        return size(self.record, self.best) if self.best else None

    @property
    def succeeded(self) -> bool:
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

    def judged_today(self, trial: TrialRecord) -> TrialRecord:
        """Earlier releases let a trial pass with limits unchecked. Its stored verdict stands until it is resumed."""
        return Gate(self.problem).judged(self.trials[trial.number], self.trials) if self.problem else trial

    def quality(self, trial: TrialRecord) -> str | None:
        """What is known of the trial's quality, in words. None where there is nothing to say."""
        problem = self.problem
        if (increase := self.judged_today(trial).perplexity_increase) is not None:
            return f"perplexity {increase:+.2%} against {reference_name(problem) if problem else 'the reference'}"
        losses = describe_losses(problem, trial.config) if problem and trial.output_difference is None else ""
        return f"not checked, and these settings are lossy: {losses}" if losses else None

    @property
    def dropped_values(self) -> dict[str, list[KnobValue]]:
        """An environment that stopped the study is no value's fault."""
        counted = [t for t in self.trials if t.outcome != Outcome.ENVIRONMENT or not self.record.failure]
        return dropped_values(counted, self.space)

    def trial(self, number: int) -> TrialRecord:
        if not 0 <= number < len(self.trials):
            raise InputError(f"{self.record.name} has no trial {number}: it has {len(self.trials)}, counted from 0")
        return self.standings[number]

    def outcome_in_words(self, trial: TrialRecord) -> str:
        """A trial that was under way when its study stopped is stored as running, until a resume redoes it."""
        return "unfinished" if trial.outcome == Outcome.RUNNING and self.state != "running" else trial.outcome

    def is_confirmed(self, trial: TrialRecord) -> bool:
        """Whether the trial's figures are medians of runs that bore it out."""
        return bool(self.confirmation and self.confirmation.runs_of(trial.number)) and trial.outcome == Outcome.OK

    def warnings(self, trial: TrialRecord | None) -> list[str]:
        """About the study, and about the figures of this trial."""
        own = list(warnings.about_trial(self.record, self.trials[trial.number], trial)) if trial else []
        if trial and self.problem and (shortened := self.problem.backend.shortened_context(trial.config)):
            own.append(shortened)
        if trial and trial.outcome == Outcome.OK and (today := self.judged_today(trial)).outcome != Outcome.OK:
            own.append(f"trial {trial.number} passed in an earlier release of tuner, and would not now: {today.reason}")
        return [*warnings.about_search(self.trials, self._confirmation_runs), *own, *self._code_notes()]

    def _code_notes(self) -> list[str]:
        """Each note on generated code once, with the trials that it is about."""
        about = defaultdict(list)
        for trial in self.trials:
            for note in trial.code_analysis.notes if trial.code_analysis else ():
                about[note].append(str(trial.number))
        return [f"trial{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {note}" for note, numbers in about.items()]

    @property
    def _confirmation_runs(self) -> list[TrialRecord]:
        return [run.result for run in self.confirmation.runs] if self.confirmation else []

    def confirmation_json(self) -> dict[str, Any] | None:
        if not self.confirmation:
            return None
        runs = [{"stage": run.stage, "trial": run.trial, **_run_json(run.result)} for run in self.confirmation.runs]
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
            "updates": [update.model_dump() for update in self.record.updates],
            "origin": self.record.origin and self.record.origin.as_json(),
            "spent_seconds": self.spent_seconds,
            "gain": self.gain,
            "baseline": self.baseline and trial_json(self.baseline),
            "best": best and best_json(best, self.is_confirmed(best)),
            "sizing": self.sizing and asdict(self.sizing),
            "disturbed": any(run.disturbed for run in (*self.trials, *self._confirmation_runs)),
            "unchecked_limits": self.judged_today(best).unchecked if best else [],
            "warnings": self.warnings(best),
            "workload_notes": list(self.record.traffic.notes) if self.record.traffic else [],
            "dropped_values": self.dropped_values,
            "confirmation": self.confirmation_json(),
            "drift_checks": [{"trial": run.number, **_run_json(run)} for run in self.record.drift_checks],
            "trials": [trial_json(trial) for trial in self.trials],
        }


def trial_json(trial: TrialRecord) -> dict[str, Any]:
    return trial.model_dump(mode="json", exclude={"artifacts", "binary", "failed_artifact", "outputs", "shelved"})


def best_json(best: TrialRecord, is_confirmed: bool) -> dict[str, Any]:
    return trial_json(best) | {"confirmed": is_confirmed}


def _run_json(run: TrialRecord) -> dict[str, Any]:
    return run.model_dump(mode="json", include=_OF_A_RUN)
