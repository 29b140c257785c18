"""Sends each real prompt of the sample once before any is sent again. Some speculation learns from earlier requests."""

import math
from collections import Counter
from collections.abc import Sequence

from search_spaces.traffic import Arrival


class Unsent:
    def __init__(self, arrivals: Sequence[Arrival]) -> None:
        self._sample = Counter(arrival for arrival in arrivals if arrival.text is not None)
        self._left = self._sample.copy()

    def like(self, wanted: Arrival) -> Arrival:
        """The wanted request, or else the one nearest in its lengths that has not been sent."""
        if wanted not in self._sample:
            return wanted
        self._left = self._left or self._sample.copy()
        chosen = wanted if wanted in self._left else min(self._left, key=lambda each: _distance(each, wanted))
        self._left[chosen] -= 1
        if not self._left[chosen]:
            del self._left[chosen]
        return chosen


def _distance(first: Arrival, second: Arrival) -> float:
    ratios = (first.input_tokens / second.input_tokens, first.output_tokens / second.output_tokens)
    return sum(abs(math.log(ratio)) for ratio in ratios)
