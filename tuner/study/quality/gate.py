"""What was not checked does not win. Holds each trial to the checks of quality, and to limits that need a figure."""

from collections.abc import Collection, Sequence

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config
from search_spaces.metrics import EACH_TOKEN, LATENCIES, LIMITED, PEAK
from storage.trials import Measurement, Trial, Verdict
from tuner.study.problem import Problem, Steps, analysis_steps, build_steps
from tuner.study.quality.check import describe_losses, knows_its_knobs
from tuner.study.quality.outputs import OutputCheck
from tuner.study.quality.perplexity import PerplexityCheck
from tuner.study.quality.replies import ReplyCheck
from tuner.study.quality.user_test import UserTestCheck

CHECKS = (PerplexityCheck, OutputCheck, ReplyCheck, UserTestCheck)


def all_steps(problem: Problem, config: Config) -> Steps:
    """Every step that measuring the config may take."""
    steps = build_steps(problem, config) | analysis_steps(problem, config)
    for check in (kind(problem) for kind in CHECKS):
        steps |= check.reference_steps() | check.score_steps(config)
    return steps


class Gate:
    def __init__(self, problem: Problem, trials: Sequence[Trial], also_needed: Collection[str] = ()) -> None:
        """`also_needed` has limits that need a figure, besides those that the study's own rules name."""
        self._problem = problem
        self._checks = {check.metric.name: check(problem, trials) for check in CHECKS}
        self._also_needed = also_needed
        self._limits = problem.definition.limits
        self._stated = {*problem.record.stated_limits, *self._limits.model_dump(exclude_defaults=True)}
        self._limited = {name: each for name, each in self._checks.items() if getattr(self._limits, name) is not None}

    @property
    def references(self) -> list[object]:
        return [check.reference for check in self._checks.values()]

    def figures(self, measurement: Measurement) -> dict[str, float]:
        """Those that come from comparing a run that reached its end with a reference."""
        checks = self._checks.values() if measurement.run and measurement.run.is_whole else ()
        return {name: figure for check in checks for name, figure in check.figures(measurement).items()}

    def lacks_result(self, trial: Trial, measurement: Measurement) -> bool:
        """Whether it ran without a check that the study now asks for."""
        if measurement.failure or not measurement.run:
            return False
        return any(check.lacks_result(trial, measurement) for check in self._limited.values())

    def with_objections(self, config: Config, measurement: Measurement, verdict: Verdict) -> Verdict:
        if not measurement.run or not measurement.run.is_whole or measurement.failure:
            return verdict
        constraints, reasons = dict(verdict.constraints), [verdict.reason]
        for limit, check in self._limited.items():
            for excess, reason in check.objections(config, measurement):
                constraints[limit] = max(excess, constraints.get(limit, excess))
                reasons += [reason] if excess > 0 else []
        outcome = Outcome.OVER_LIMIT if reasons[1:] else verdict.outcome
        return verdict.updated(
            outcome=outcome, reason="; ".join(filter(None, reasons)) or None, constraints=constraints
        )

    def unless_unchecked(self, config: Config, measurement: Measurement, passed: Verdict) -> Verdict:
        without_figure = (limit for limit in LIMITED if limit not in passed.constraints)
        if not (unchecked := [limit for limit in without_figure if self._needs_figure(config, measurement, limit)]):
            return passed
        return passed.updated(
            outcome=Outcome.OVER_LIMIT,
            reason="; ".join(self._why_unchecked(config, measurement, limit) for limit in unchecked),
            constraints=passed.constraints | dict.fromkeys(unchecked, 1.0),
            unchecked=unchecked,
        )

    def _needs_figure(self, config: Config, measurement: Measurement, limit: str) -> bool:
        record = self._problem.record
        if getattr(self._limits, limit) is None:
            return False
        if limit in self._also_needed:
            return True
        if check := self._checks.get(limit):
            return check.needs_figure(config, measurement, is_stated=limit in self._stated)
        if limit == PEAK.limit and record.screening:  # an accelerator's server may show no peak, but it was predicted
            return self._problem.backend.memory_profile(config) is None
        if LIMITED[limit] in LATENCIES and measurement.report.attainment is not None:  # each request was held to it
            return False
        if limit == EACH_TOKEN.limit and knows_its_knobs(self._problem):
            return any(request.output_tokens > 1 for request in record.definition.workload.requests)
        return limit in self._stated

    def _why_unchecked(self, config: Config, measurement: Measurement, limit: str) -> str:
        if not (check := self._checks.get(limit)):
            return f"{limit} could not be checked: the run gave no figure for it"
        losses = describe_losses(self._problem, config)
        return f"{limit} could not be checked{f' for {losses}' if losses else ''}: {check.why_missing(measurement)}"
