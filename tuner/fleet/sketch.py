"""A quick and rough sizing, for ranking devices and configs."""

import functools
import math
from bisect import bisect_left

import numpy as np

from search_spaces.fleet import Fleet
from search_spaces.workload import Routing
from tuner.fleet.count_trials import (
    MOST_REPLICAS,
    SEARCHED_REQUESTS,
    CountTrials,
    fewest_that_holds,
)
from tuner.fleet.demand import Demand
from tuner.fleet.idle import alone, with_patience
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal
from tuner.fleet.windows import Flags, Windows

_SKETCHED_REQUESTS = 1500
_SKETCHED_COUNTS = sorted({round(1.08**n) for n in range(129)})  # so few requests cannot tell closer ones apart


class Sketch:
    """Sizes many kinds of replica quickly, on a part of the requests in the few hardest stretches."""

    def __init__(self, demand: Demand, goal: LatencyGoal, routing: Routing = "random") -> None:
        whole = Windows.over(demand)
        stretches: list[Flags] = []
        # Prompts, replies and bursts may peak at different times.
        inputs, outputs = demand.input_tokens.astype(float), demand.output_tokens.astype(float)
        for hardness in (whole.hardness(inputs), whole.hardness(outputs), whole.share_in_burst(inputs)):
            marked = whole.hardest_requests(hardness, _SKETCHED_REQUESTS)
            if near := [each for each in stretches if (each & marked).sum() > marked.sum() / 2]:
                near[0] |= marked
            else:
                stretches.append(marked)
        self._stretches = [whole.within(each) for each in stretches]
        # What needs no simulation is judged on every so many of their requests.
        hardest = whole.within(np.logical_or.reduce(stretches))
        self._stride = math.ceil(len(hardest.demand) / SEARCHED_REQUESTS)
        self._sample = hardest.thinned(np.arange(len(hardest.demand)) % self._stride == 0)
        self._goal = goal
        self._routing: Routing = routing
        self._attainment_low = functools.cache(self._simulate_slow)

    def size(self, replica: Replica, at_most: int | None = None) -> Fleet:
        """If more than `at_most` are needed, the answer has neither `replicas` nor a `broken_limit`."""
        if count := self.fewest(replica, at_most):
            return self.fleet(replica, count)
        trials, slow = self._trials(self._sample, replica), replica.at_worst()
        return trials.blank(replica) if at_most and trials.is_possible(slow) else trials.no_fleet(slow)

    def fleet(self, replica: Replica, count: int) -> Fleet:
        worst = min(range(len(self._stretches)), key=lambda stretch: self._attainment_low(replica, count, stretch))
        return self._trials(self._stretches[worst], replica).fleet(replica, count)

    def fewest(self, replica: Replica, at_most: int | None = None) -> int | None:
        """Each further stretch may raise the count."""
        if not self._trials(self._sample, replica).is_possible(replica.at_worst()):
            return None
        counts = [count for count in _SKETCHED_COUNTS if count <= (at_most or MOST_REPLICAS)]

        def holds(stretches: int, index: int) -> bool:
            attainments = (self._attainment_low(replica, counts[index], each) for each in reversed(range(stretches)))
            return all(map(self._goal.is_met_by, attainments))

        least, most = 0, len(counts) - 1
        guess = min(bisect_left(counts, self.guess(replica)), most)
        for stretches in range(1, len(self._stretches) + 1):
            if (found := fewest_that_holds(functools.partial(holds, stretches), least, guess, most, stride=1)) is None:
                return None
            least = guess = found
        return counts[least]

    def guess(self, replica: Replica) -> float:
        """Without simulating: the nearer an idle replica is to a limit, the less of its time it can be busy."""
        demand, slow = self._sample.demand, replica.at_worst()
        goal, idle = with_patience(self._goal, demand, replica), alone(demand, slow)
        shares = (
            idle.time_to_first_token / (goal.time_to_first_token or math.inf),
            idle.time_per_output_token / (goal.time_per_output_token or math.inf),
        )
        room = 1 - float(np.quantile(np.maximum(*shares), goal.attainment))
        busy = self._stride * self._trials(self._sample, replica).busy(slow)
        return busy / max(room, 0.2) ** 2  # the square is what simulations show

    def _simulate_slow(self, replica: Replica, count: int, stretch: int) -> float:
        return self._trials(self._stretches[stretch], replica).attainment(replica.at_worst(), count)

    def _trials(self, windows: Windows, replica: Replica) -> CountTrials:
        goal = with_patience(self._goal, self._sample.demand, replica)
        return CountTrials(windows, goal, self._routing, _SKETCHED_REQUESTS)
