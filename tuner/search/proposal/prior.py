"""What a config is expected to reach before it is tried, from a model of its steps.

The model is fitted to public measurements where those cover the device, and otherwise to the study's own trials.
"""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, KnobValue, config_key
from search_spaces.memory.estimate import estimate
from search_spaces.timings import Timings
from tuner.fleet.fit import fit
from tuner.fleet.replica import Replica
from tuner.fleet.steady import MeanRequest, steady_rate
from tuner.planning.speed import Prediction, typical_request, why_unpredictable
from tuner.planning.what_if import FitVerdict
from tuner.search.proposal.facts import Facts
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.problem import Problem

# These decide what goes into a step, and not what its parts cost.
_SCHEDULING = ("batch_size", "prefill_chunk", "max_num_batched_tokens")
_PER_CHANGE = 0.95


class _Timed:
    """A trial whose steps were timed. It predicts the same kernels under any scheduling."""

    def __init__(self, problem: Problem, trial: JudgedTrial) -> None:
        self._problem = problem
        self.trial = trial
        self._timings = Timings.from_json(trial.measurement.report.timings or {})

    @functools.cached_property
    def _replica(self) -> Replica:
        return fit(self._timings)

    @functools.cached_property
    def _request(self) -> MeanRequest:
        return _mean_request(self._problem, self._timings.reused_share)

    def rate(self, config: Config, time_per_output_token: float | None = None) -> float:
        chunk = config.get("max_num_batched_tokens") or config.get("prefill_chunk") or None
        replica = replace(self._replica, slots=config.get("batch_size", self._replica.slots), prompt_chunk=chunk)
        if replica.slots > self._timings.slots:  # a pool is often sized for the batch
            replica = replace(replica, pool_tokens=None)
        return steady_rate(replica, self._request, time_per_output_token)


class StepPrior:
    def __init__(self, problem: Problem, facts: Facts) -> None:
        self._problem = problem
        self._facts = facts
        # A user's own server has the user's own knobs, whose names may mean anything.
        self._has_steps = bool(problem.record.traffic) and problem.backend.needs_model
        self._is_public = self._has_steps and not why_unpredictable(problem.backend, problem.record.baseline)
        self._others = [name for name in problem.space.varying if name not in _SCHEDULING]
        self._timed: dict[tuple[int, int], _Timed] = {}  # by trial and measurement
        self._siblings: dict[str, list[JudgedTrial]] = {}  # by all but their scheduling
        self._fastest: _Timed | None = None
        self._best = 0.0

    def learn(self, trials: Sequence[JudgedTrial]) -> bool:
        """Takes all the trials so far. Returns whether `objective` now gives other answers."""
        space, earlier = self._problem.space, self._fastest
        ran = [trial for trial in trials if self._has_steps and trial.has_run and not trial.disturbed]
        self._siblings = defaultdict(list)
        for trial in ran:
            if space.complete(space.choice_like(trial.config)) == trial.config:
                self._siblings[self._kernels(trial.config)].append(trial)
        timed = filter(None, map(self._timed_of, ran))
        self._fastest = max(timed, key=lambda each: each.trial.value, default=None)
        self._best = best.value if (best := best_of(trials)) else 0
        return self._fastest is not earlier and not self._is_public

    def objective(self, config: Config) -> float:
        """Only its ratios mean anything."""
        speedup = self._problem.backend.expected_speedup(config) * self._for_changes(config)
        if self._is_public:
            return speedup * self._from_public_fit(config)
        if not self._fastest:
            return speedup * self._roofline(config)
        known, limit = self._fastest.trial.config, self._problem.definition.limits.time_per_output_token
        scheduled_alike = {**config, **{name: known[name] for name in _SCHEDULING if name in known}}
        return speedup * self._roofline(scheduled_alike) * self._fastest.rate(config, limit)

    def _for_changes(self, config: Config) -> float:
        """An engine's defaults are good ones, and its trials dear, so a change needs a reason."""
        problem = self._problem
        if not self._has_steps:
            return 1
        known = self._fastest.trial.config if self._fastest and not self._is_public else problem.record.baseline
        return math.pow(_PER_CHANGE, sum(config.get(name) != known.get(name) for name in problem.space.varying))

    def may_win(self, config: Config) -> bool:
        """False if trials that differ from it only in their scheduling show that it would be cut short, or fail."""
        siblings = self._siblings.get(self._kernels(config), []) if self._siblings else []
        if any(self._is_too_slow_alone(sibling, config) for sibling in siblings):
            return False
        bounds = [bound for sibling in siblings if (bound := self._at_most(config, sibling))]
        return not bounds or max(bounds) >= self._problem.hopeless_share * self._best

    def _at_most(self, config: Config, sibling: JudgedTrial) -> float | None:
        """The objective at saturation, which no latency limit can raise."""
        if timed := self._timed_of(sibling):
            per_request = self._problem.replicas(config) * _mean_request(self._problem).output_tokens
            return timed.rate(config) * max(per_request, sibling.value / timed.rate(sibling.config))
        if self._fastest and sibling.outcome == Outcome.CUT_SHORT and not sibling.loads:  # it has its saturation
            return sibling.value * self._fastest.rate(config) / self._fastest.rate(sibling.config)
        return None

    def _is_too_slow_alone(self, sibling: JudgedTrial, config: Config) -> bool:
        """No scheduling speeds up a lone request, except that larger chunks bring its first token sooner."""
        if sibling.capacity or not any(load["rate"] == 0 for load in sibling.loads):
            return False
        has_same_chunks = all(sibling.config.get(name) == config.get(name) for name in _SCHEDULING[1:])
        misses = {name for name, excess in sibling.constraints.items() if excess > 0}
        return "time_per_output_token" in misses or (has_same_chunks and "time_to_first_token" in misses)

    def _from_public_fit(self, config: Config) -> float:
        problem, limit = self._problem, self._problem.record.run_memory_limit
        if not (profile := self._facts.profile(config)):
            return 1.0
        request = typical_request(problem.definition.workload.requests)
        replica = Prediction.of(problem.backend, FitVerdict(config, estimate(profile, limit), []), request).replica
        mean = MeanRequest(request.input_tokens, request.output_tokens)
        rate = steady_rate(replica, mean, problem.definition.limits.time_per_output_token)
        return rate * problem.replicas(config) * request.output_tokens

    def _roofline(self, config: Config) -> float:
        return speed.objective if (speed := self._facts.roofline(config)) else 1.0

    def _timed_of(self, trial: JudgedTrial) -> _Timed | None:
        if not trial.capacity or not trial.measurement.report.timings:
            return None
        if (key := (trial.number, trial.index)) not in self._timed:
            self._timed[key] = _Timed(self._problem, trial)
        return self._timed[key]

    def _kernels(self, config: Config) -> str:
        values: dict[str, KnobValue] = {name: config.get(name) for name in self._others}
        return config_key(values)


def _mean_request(problem: Problem, reused_share: float = 0) -> MeanRequest:
    assert problem.record.traffic
    arrivals = problem.record.traffic.arrivals
    inputs = statistics.fmean(arrival.input_tokens for arrival in arrivals)
    return MeanRequest(inputs, statistics.fmean(arrival.output_tokens for arrival in arrivals), reused_share)
