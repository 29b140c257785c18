"""What was not checked does not win. Holds each trial to the checks of quality, and to limits that need a figure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from search_spaces.metrics import EACH_TOKEN, LATENCIES, LIMITED, PEAK
from storage.records import TrialRecord
from tuner.study.judge import has_no_finite_perplexity, judge_run
from tuner.study.problem import Problem
from tuner.study.quality.check import QualityCheck
from tuner.study.quality.losses import describe_losses, knows_its_knobs
from tuner.study.quality.outputs import OutputCheck
from tuner.study.quality.perplexity import PerplexityCheck

_CHECKS = (PerplexityCheck, OutputCheck)
Checks = Mapping[str, QualityCheck]  # by the name of the limit


@dataclass(frozen=True)
class Gate:
    problem: Problem
    also_needed: Collection[str] = ()  # limits that need a figure, besides those that the study's own rules name

    def after(self, ended: TrialRecord, trials: Sequence[TrialRecord]) -> Iterator[TrialRecord]:
        """The trial that has just ended, and then the others whose verdict changes because it is their reference."""
        ended = self.judged(ended, _with(ended, trials))
        yield ended
        if self._references(now := _with(ended, trials)) != self._references(trials):
            yield from (trial for trial in self.changed(now) if trial.number != ended.number)

    def changed(self, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        """The trials whose stored verdict no longer holds, each with its new one."""
        checks = self._checks(trials)
        return [new for trial in trials if (new := self._judged(trial, checks)) != trial]

    def judged(self, trial: TrialRecord, trials: Sequence[TrialRecord]) -> TrialRecord:
        return self._judged(trial, self._checks(trials))

    def _checks(self, trials: Sequence[TrialRecord]) -> Checks:
        return {check.metric.name: check(self.problem, trials) for check in _CHECKS}

    def _references(self, trials: Sequence[TrialRecord]) -> list[object]:
        return [check.reference for check in self._checks(trials).values()]

    def _judged(self, trial: TrialRecord, checks: Checks) -> TrialRecord:
        has_verdict = trial.is_whole and trial.outcome in (Outcome.OK, Outcome.OVER_LIMIT)
        if not has_verdict or has_no_finite_perplexity(trial):
            return trial
        for check in checks.values():
            trial = check.compared(trial)
        trial = judge_run(trial, self.problem.record)
        without_figure = (limit for limit in LIMITED if limit not in trial.constraints)
        unchecked = [limit for limit in without_figure if self._needs_figure(trial, limit, checks)]
        if not unchecked or trial.outcome != Outcome.OK:
            return trial
        return trial.updated(
            outcome=Outcome.OVER_LIMIT,
            reason="; ".join(self._why_unchecked(trial, limit, checks) for limit in unchecked),
            constraints=trial.constraints | dict.fromkeys(unchecked, 1.0),
            unchecked=unchecked,
        )

    def _needs_figure(self, trial: TrialRecord, limit: str, checks: Checks) -> bool:
        record, limits = self.problem.record, self.problem.definition.limits
        if getattr(limits, limit) is None:
            return False
        if limit in self.also_needed:
            return True
        is_stated = limit in record.stated_limits or limit in limits.model_dump(exclude_defaults=True)
        if limit in checks:
            return checks[limit].needs_figure(trial, is_stated=is_stated)
        if limit == PEAK.limit and record.screening:  # an accelerator's server may show no peak, but it was predicted
            return self.problem.backend.memory_profile(trial.config) is None
        if LIMITED[limit] in LATENCIES and trial.attainment is not None:  # each request was held to it
            return False
        if limit == EACH_TOKEN.limit and knows_its_knobs(self.problem):
            return any(request.output_tokens > 1 for request in record.definition.workload.requests)
        return is_stated

    def _why_unchecked(self, trial: TrialRecord, limit: str, checks: Checks) -> str:
        if limit not in checks:
            return f"{limit} could not be checked: the run gave no figure for it"
        losses = describe_losses(self.problem, trial.config)
        return f"{limit} could not be checked{f' for {losses}' if losses else ''}: {checks[limit].why_missing(trial)}"


def _with(trial: TrialRecord, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    return [trial if other.number == trial.number else other for other in trials]
