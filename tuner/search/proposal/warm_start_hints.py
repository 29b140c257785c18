"""What a warm start tells the search, in the terms of the new study's space and limits."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, KnobValue, config_key
from search_spaces.metrics import LIMITED
from storage.records import EarlierResult, WarmStart
from tuner.sampler.hooks import Observation
from tuner.search.proposal.facts import Facts
from tuner.search.proposal.margins import margin
from tuner.study.failures import has_failed
from tuner.study.judged import JudgedTrial
from tuner.study.limits import limit_on
from tuner.study.problem import Problem

_FIRST = 3  # at most so many of the earlier study's best configs are tried before the sampler is asked
_SAME_SPEED = 1.5  # a config whose speed has changed by more than this factor shows that the set-up has changed


class WarmStartHints:
    def __init__(self, problem: Problem, facts: Facts, start: WarmStart) -> None:
        self._problem = problem
        self._facts = facts
        self._start = start
        self._knobs = {knob.name: knob for knob in problem.space.knobs}
        self.observations: list[Observation] = []
        self.best: list[Config] = []  # those that should keep the limits, fastest first
        for config, result in self._in_space():
            self.observations.append(seen := self._observation(config, result))
            still_broken = (name for name in result.broken if self._limit(name) is not None)
            if seen.is_feasible and not result.is_bound and not any(still_broken):
                self.best.append(config)
        failures = start.failures
        self._is_as_tight = problem.record.screening and problem.record.run_memory_limit <= failures.memory_limit
        self._failed = set(map(config_key, failures.configs + failures.out_of_memory * self._is_as_tight))
        self.learn([])

    def learn(self, trials: Sequence[JudgedTrial]) -> None:
        """The earlier failures count only until the set-up changes, or a trial contradicts the earlier study."""
        self._trusts_failures = not self._problem.record.changes and not any(map(self._contradicts, trials))

    def first(self, trials: Sequence[JudgedTrial]) -> Sequence[Config]:
        """The configs to choose the next trial from. Empty once it is the sampler's turn."""
        tried = [trial for trial in trials if trial.spends_budget and trial.config != self._problem.record.baseline]
        # On another set-up the ranking is rough, and a sampler that has the results weighs the runners-up better.
        one_will_do = self._start.differences and self._problem.definition.sampler.is_frugal
        has_one = any(trial.outcome in (Outcome.OK, Outcome.RUNNING) for trial in tried)
        return () if len(tried) >= _FIRST or (one_will_do and has_one) else self.best

    def rules_out(self, config: Config) -> bool:
        return self._trusts_failures and self._failed_before(config)

    def count_failures(self) -> int:
        return len(self._failed) + len(self._start.failures.builds)

    def _failed_before(self, config: Config) -> bool:
        failures = self._start.failures
        if self._failed and config_key(config) in self._failed:
            return True
        if any(config.get(name) in values for name, values in failures.dropped.items()):
            return True
        if not (failures.builds or failures.too_much_bytes) or self._problem.backend.why_illegal(config):
            return False
        if failures.too_much_bytes and self._is_as_tight and self._facts.need(config) > failures.too_much_bytes:
            return True
        return not self._facts.entries(config).isdisjoint(failures.builds)

    def _contradicts(self, trial: JudgedTrial) -> bool:
        if trial.outcome == Outcome.OK and self._failed_before(trial.config):
            return True
        if self._start.differences:  # then other results are to be expected
            return False
        then = next((r.objective for r in self._start.results if r.config == trial.config and not r.is_bound), None)
        if then and trial.objective:
            return abs(math.log(trial.objective / then)) > math.log(_SAME_SPEED)
        return bool(then) and has_failed(trial)

    def _in_space(self) -> Iterator[tuple[Config, EarlierResult]]:
        """Each result at the nearest config of the space. Where several meet, the one that has moved least counts."""
        space, results = self._problem.space, self._start.results
        if not any(name in result.config for name in space.varying for result in results):
            return
        nearest: dict[str, tuple[int, int, Config]] = {}
        for rank, result in enumerate(results):
            choice = {name: self._nearest(name, result.config) for name in space.dimensions}
            if self._is_legal(config := space.complete(choice)):
                moves = sum(result.config.get(name) != value for name, value in choice.items())
                if (key := config_key(config)) not in nearest or moves < nearest[key][0]:
                    nearest[key] = moves, rank, config
        yield from ((config, results[rank]) for _, rank, config in sorted(nearest.values(), key=lambda each: each[1]))

    def _nearest(self, name: str, config: Config) -> KnobValue:
        """A number that the space lacks becomes the closest one, and any other such value becomes the baseline's."""
        values, value = self._problem.space.dimensions[name], config.get(name)
        if name in self._knobs and value is not None:
            with contextlib.suppress(ValueError):
                value = self._knobs[name].parse(value)
        if _is_number(value):
            if isinstance(values, range):
                return values[min(max(round((value - values.start) / values.step), 0), len(values) - 1)]
            if numbers := [each for each in values if _is_number(each)]:
                return min(numbers, key=lambda each: abs(each - value) / (abs(each) + abs(value) or 1))
        wanted = [value, self._problem.record.baseline.get(name)]
        if isinstance(values, range):
            return next((each for each in wanted if isinstance(each, int) and each in values), values[0])
        return next((values[values.index(each)] for each in wanted if each in values), values[0])

    def _is_legal(self, config: Config) -> bool:
        return not self._problem.space.broken_rule(config) and not self._problem.backend.why_illegal(config)

    def _observation(self, config: Config, result: EarlierResult) -> Observation:
        """The speed is scaled by how the roofline has changed, such as with another model or workload."""
        score = math.log(result.objective) if result.objective else None
        if score is not None and result.roofline and (speed := self._facts.roofline(config)):
            score += math.log(speed.objective / result.roofline)
        limits = {name: limit for name in result.figures if (limit := self._limit(name)) is not None}
        margins = {n: margin(n, 1 + LIMITED[n].excess(result.figures[n], limit)) for n, limit in limits.items()}
        if result.is_bound and margins.get("memory", 0) <= 0:  # it may not have reached its peak
            margins.pop("memory", None)
        return Observation(config, score, margins)

    def _limit(self, name: str) -> float | None:
        return limit_on(self._problem.record, LIMITED[name])


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)
