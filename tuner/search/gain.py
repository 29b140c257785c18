"""The ratio of two speeds, and how sure it is."""

import itertools
import math
import statistics
from collections.abc import Sequence

from storage.records import Gain

Speeds = Sequence[float]
# For normal noise, in standard deviations: the median gap between two readings, and the error of a median of many.
_MEDIAN_GAP, _MEDIAN_ERROR = 0.954, 1.25
_GAP_EFFICIENCY = 0.7  # the median gap is as steady as a standard deviation with this share of its degrees of freedom


def paired_gain(speeds: Speeds, reference: Speeds, error: float) -> Gain:
    """The gain, with an interval that misses it with the chance `error`. Pairing by round cancels drift."""
    logs = [math.log(speed / other) for speed, other in zip(speeds, reference, strict=True)]
    return _gain(statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs)), len(logs) - 1, error, len(logs))


def gain_by_pooled_noise(speeds: Speeds, reference: Speeds, groups: Sequence[Speeds]) -> Gain:
    """The gain over a reference with too few readings to show its noise, which is taken from `groups` instead."""
    noise, freedom = pooled_noise(groups)
    mean = math.log(statistics.geometric_mean(speeds) / statistics.geometric_mean(reference))
    return _gain(mean, noise * math.sqrt(1 / len(speeds) + 1 / len(reference)), freedom, 0.05, len(reference))


def pooled_noise(groups: Sequence[Speeds]) -> tuple[float, int]:
    """The standard deviation of the logarithm of one reading, and its degrees of freedom."""
    logs = [list(map(math.log, group)) for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in logs)
    return math.sqrt(sum(statistics.variance(group) * (len(group) - 1) for group in logs) / freedom), freedom


def median_ratio(speeds: Speeds, reference: Speeds, groups: Sequence[Speeds]) -> Gain:
    """The ratio of the medians of readings that were taken at different times. `groups` show the noise."""
    now, then, *others = ([math.log(speed) for speed in each] for each in (speeds, reference, *groups))
    ratio, margin = statistics.median(speeds) / statistics.median(reference), min(median_margin(now, then, others), 100)
    return Gain(ratio=ratio, low=ratio / math.exp(margin), high=ratio * math.exp(margin), rounds=len(speeds))


def median_margin(first: Sequence[float], second: Sequence[float], groups: Sequence[Sequence[float]]) -> float:
    """Half the 95% interval of the difference between two medians. Infinite if no group has two readings.

    The noise is taken from the median gap between two readings of one group, which an outlier hardly moves.
    """
    from scipy.special import stdtrit

    if not (gaps := [abs(a - b) for group in groups for a, b in itertools.combinations(group, 2)]):
        return math.inf
    freedom = _GAP_EFFICIENCY * sum(len(group) - 1 for group in groups if group)
    variance = sum((_MEDIAN_ERROR**2 if len(each) > 2 else 1) / len(each) for each in (first, second))
    return float(stdtrit(freedom, 0.975)) * statistics.median(gaps) / _MEDIAN_GAP * math.sqrt(variance)


def _gain(log_ratio: float, standard_error: float, freedom: int, error: float, rounds: int) -> Gain:
    from scipy.special import stdtrit  # slow to import, and only a study's end needs it

    margin = min(float(stdtrit(freedom, 1 - error / 2)) * standard_error, 100)  # the cap keeps the ends finite
    ratio, low, high = (math.exp(log_ratio + side) for side in (0, -margin, margin))
    return Gain(ratio=ratio, low=low, high=high, rounds=rounds)
