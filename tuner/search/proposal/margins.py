"""How far a config lies from each limit, as the logarithm of a ratio: measured, and guessed beforehand."""

import math
from collections.abc import Sequence

from search_spaces.knobs import Config, is_quantized
from search_spaces.memory.layout import WEIGHT_FORMATS
from search_spaces.metrics import LATENCIES
from tuner.search.proposal.facts import Facts
from tuner.study.failures import has_failed
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem

QUALITY = "perplexity_increase"
_LATENCIES = tuple(metric.name for metric in LATENCIES)
_FAR = 1.5  # margins of quality are clipped to this, since they have no natural bound
_UNSEEN_PEAK = 0.05  # a stopped run is assumed to need this much more than it was seen to hold
_LEAST_MEMORY_ERROR = 0.02
_RISKY_BITS = 4  # until it is scored, such a format is as likely to fail the quality gate as to pass
Formats = tuple[str | None, str | None]  # the quantized formats of the weights and the KV cache


class Margins:
    def __init__(self, problem: Problem, facts: Facts) -> None:
        self._problem, self._facts, limits = problem, facts, problem.definition.limits
        self._latency_limits = {name: limit for name in _LATENCIES if (limit := getattr(limits, name))}
        if problem.record.traffic:  # the roofline's latencies are those of full batches
            self._latency_limits = {}
        self._quality: dict[Formats, float] = {}  # the best margin seen with each; a worse one is a miscompile

    def learn(self, trials: Sequence[JudgedTrial]) -> None:
        self._quality = {}
        for trial in trials:
            if QUALITY in trial.constraints and not trial.unchecked:
                formats, seen = self._formats(trial.config), margin(QUALITY, 1 + trial.constraints[QUALITY])
                self._quality[formats] = min(seen, self._quality.get(formats, seen))
        self._quality.pop((None, None), None)

    def measured(self, trial: JudgedTrial, ran_out_at_capacity: bool) -> dict[str, float]:
        margins = {name: margin(name, 1 + over) for name, over in trial.constraints.items() if name != "failure"}
        if trial.capacity:  # the load was raised up to a latency limit, so being near one is no risk
            margins |= dict.fromkeys(margins.keys() & {*_LATENCIES, "attainment"}, -_FAR)
        if not trial.is_whole and "memory" in margins:  # it did not reach its peak
            at_least = margins.pop("memory")
            if at_least > 0 and (ran_out_at_capacity or not has_failed(trial)):
                margins["memory"] = max(at_least + _UNSEEN_PEAK, self.guessed(trial.config).get("memory", 0))
        return margins

    def guessed(self, config: Config) -> dict[str, float]:
        margins = {}
        if need := self._facts.need(config):
            margins["memory"] = margin("memory", need / self._problem.record.memory_limit)
        if self._latency_limits and (speed := self._facts.roofline(config)):
            margins |= {n: margin(n, getattr(speed, n) / limit) for n, limit in self._latency_limits.items()}
        if self._problem.definition.limits.perplexity_increase is not None:
            weights, cache = self._formats(config)
            is_risky = weights in WEIGHT_FORMATS and WEIGHT_FORMATS[weights].bits <= _RISKY_BITS
            at_best = self._quality.get((weights, None), 0 if is_risky else -_FAR)
            margins[QUALITY] = self._quality.get((weights, cache), at_best)
        return margins

    def errors(self) -> dict[str, float]:
        """A memory estimate's range is taken as two standard deviations to each side."""
        profile = self._facts.profile(self._problem.record.baseline)
        if not profile or not profile.total.low:
            return {}
        return {"memory": max(math.log(profile.total.high / profile.total.low) / 4, _LEAST_MEMORY_ERROR)}

    def _formats(self, config: Config) -> Formats:
        knobs = self._problem.backend.standard_knobs(config)
        weights, cache = (knobs[n] if is_quantized({n: knobs.get(n)}) else None for n in ("dtype", "kv_dtype"))
        return weights, cache


def margin(limit: str, ratio: float) -> float:
    if limit in ("memory", *_LATENCIES) and 0 < ratio < math.inf:
        return math.log(ratio)
    return min(math.log(max(ratio, math.exp(-_FAR))), _FAR)
