"""Whether one config is faster than another: the ratio of their speeds, with its interval.

There is one formula. Its callers differ only in which readings they estimate the noise from.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from storage.records import Gain

Readings = Sequence[float]
# For normal noise, in standard deviations: the median gap between two readings, and the error of a median of many.
_MEDIAN_GAP, _MEDIAN_ERROR = 0.954, 1.25
_GAP_EFFICIENCY = 0.7  # the median gap is as steady as a standard deviation with this share of its degrees of freedom
_LARGEST_MARGIN = 100  # keeps the ends of an interval finite


@dataclass(frozen=True)
class Noise:
    """An estimate of how much one reading varies. For a speed, it is about the logarithm."""

    deviation: float
    degrees_of_freedom: float
    is_robust: bool = False  # outliers hardly move it, so it goes with medians and not with means

    @staticmethod
    def paired(speeds: Readings, reference: Readings) -> Noise:
        """From readings that were taken in turns. Pairing them by round cancels drift."""
        logs = [math.log(speed / other) for speed, other in zip(speeds, reference, strict=True)]
        return Noise(statistics.stdev(logs) / math.sqrt(2), len(logs) - 1)

    @staticmethod
    def pooled(groups: Sequence[Readings]) -> Noise:
        """From the repeats of several configs, where one config has too few to show its own."""
        logs = [list(map(math.log, group)) for group in groups if len(group) > 1]
        freedom = sum(len(group) - 1 for group in logs)
        squares = sum(statistics.variance(group) * (len(group) - 1) for group in logs)
        return Noise(math.sqrt(squares / freedom), freedom)

    @staticmethod
    def robust(groups: Sequence[Readings], scale: Callable[[float], float] = math.log) -> Noise:
        """From the median gap between two readings of one group. Infinite if no group has two."""
        gaps = [abs(scale(a) - scale(b)) for group in groups for a, b in itertools.combinations(group, 2)]
        if not gaps:
            return Noise(math.inf, 1, is_robust=True)
        freedom = _GAP_EFFICIENCY * sum(len(group) - 1 for group in groups if group)
        return Noise(statistics.median(gaps) / _MEDIAN_GAP, freedom, is_robust=True)

    def standard_error(self, *counts: int) -> float:
        """Of the difference between two averages, of so many readings each."""
        variances = [(_MEDIAN_ERROR**2 if self.is_robust and count > 2 else 1) / count for count in counts]
        return self.deviation * math.sqrt(sum(variances))

    def margin(self, *counts: int, error: float = 0.05) -> float:
        """Half the interval of that difference, which misses the truth with the chance `error`."""
        from scipy.special import stdtrit  # slow to import, and only a study's end needs it

        return float(stdtrit(self.degrees_of_freedom, 1 - error / 2)) * self.standard_error(*counts)


def speed_ratio(speeds: Readings, reference: Readings, noise: Noise, error: float = 0.05) -> Gain:
    if noise.is_robust:
        ratio = statistics.median(speeds) / statistics.median(reference)
    else:
        ratio = statistics.geometric_mean(speed / other for speed, other in itertools.product(speeds, reference))
    factor = math.exp(min(noise.margin(len(speeds), len(reference), error=error), _LARGEST_MARGIN))
    return Gain(ratio=ratio, low=ratio / factor, high=ratio * factor, rounds=len(speeds))
