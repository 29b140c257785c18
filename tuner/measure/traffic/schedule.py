"""Chooses which requests a load sends, and when.

A few hundred random arrivals can be far calmer or burstier than the traffic is, which is most of the error of a short
run. So we draw many stretches of the traffic, simulate a simple queue on each, and send the most typical.
"""

import functools
import math
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence

from search_spaces.traffic import Arrival

Stretch = list[tuple[float, Arrival]]  # each request, after its pause as a multiple of the mean pause
_LONG_RUN = 30_000  # requests that stand for the traffic as a whole
_MOST_DRAWN = 40_000  # the requests that are drawn in all to choose one stretch
_MOST_DRAWS = 400
_BUSIEST = 0.93  # no short stretch has the long queues of a higher utilization
_WEIGHT_OF_LENGTHS = 4
_NEARBY = ((0.7, 1), (1, 3), (2, 1))  # powers of the utilization at which queues are compared, with their weights


class Schedule:
    def __init__(self, arrivals: Sequence[Arrival], attainment: float, seed: int) -> None:
        self._arrivals = arrivals
        self._attainment = attainment
        self._random = random.Random(seed)
        self._mean_input = statistics.fmean(arrival.input_tokens for arrival in arrivals)
        self.mean_output = statistics.fmean(arrival.output_tokens for arrival in arrivals)

    def typical(self, lead: int, count: int, utilization: float) -> Stretch:
        """`lead` requests, and then `count` whose lengths and queueing at this utilization are like the traffic's."""
        nearby = {min(utilization, _BUSIEST) ** power: weight for power, weight in _NEARBY}
        return self._most_typical(lead, count, nearby)

    def endless(self) -> Iterator[Arrival]:
        """Requests whose lengths are typical wherever one stops. Stretches grow, to keep conversations together."""
        count = 8
        while True:
            yield from (arrival for _, arrival in self._most_typical(0, count, {}))
            count = min(count * 3 // 2, _MOST_DRAWN)

    def draw(self, count: int) -> Stretch:
        """Any stretch of the traffic. Its pauses are scaled to a mean of 1, so that it has exactly the wanted rate."""
        start = self._random.randrange(len(self._arrivals))
        arrivals = [self._arrivals[(start + step) % len(self._arrivals)] for step in range(count)]
        gaps = [self._random.expovariate(1) if arrival.gap is None else arrival.gap for arrival in arrivals]
        mean = sum(gaps) / count or 1
        return [(gap / mean, arrival) for gap, arrival in zip(gaps, arrivals, strict=True)]

    @functools.cached_property
    def _long_run(self) -> Stretch:
        return self.draw(max(_LONG_RUN, len(self._arrivals)))

    def _most_typical(self, lead: int, count: int, utilizations: Mapping[float, int]) -> Stretch:
        whole = self._long_run if utilizations else [(1.0, arrival) for arrival in self._arrivals]
        wanted = self._traits(whole, 0, utilizations)
        draws = min(_MOST_DRAWS if utilizations else 30, _MOST_DRAWN // (lead + count) + 1)
        stretches = (self.draw(lead + count) for _ in range(draws))
        return min(stretches, key=lambda stretch: math.dist(self._traits(stretch, lead, utilizations), wanted))

    def _traits(self, stretch: Stretch, lead: int, utilizations: Mapping[float, int]) -> list[float]:
        """The mean lengths, and at each utilization the tail of the time spent in a queue with one server."""
        inputs = [arrival.input_tokens / self._mean_input for _, arrival in stretch]
        outputs = [arrival.output_tokens / self.mean_output for _, arrival in stretch]
        traits = [_WEIGHT_OF_LENGTHS * sum(lengths) / len(stretch) for lengths in (inputs, outputs)]
        for utilization, weight in utilizations.items():
            backlog = 0.0
            stays = []
            for (gap, _), given, wanted in zip(stretch, inputs, outputs, strict=True):
                backlog = (backlog - gap if backlog > gap else 0) + utilization * (given + wanted) / 2
                stays.append(backlog)
            traits.append(weight * math.log(percentile(stays[lead:], self._attainment)))
        return traits


def percentile(values: Sequence[float], share: float) -> float:
    """The smallest value that at least this share of the values do not exceed."""
    return sorted(values)[max(1, math.ceil(share * len(values) - 1e-9)) - 1]
