"""Estimates, from the loads so far, the rate at which the limits are only just kept.

In a queue, what a latency gains over that of a lone request grows in proportion to `rate / (saturation - rate)`,
which we call the pressure. Each load thus gives its own estimate, and those that were near the limits count most.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from tuner.measure.traffic.reading import Reading
from tuner.measure.traffic.request import TrafficRequest

_LARGEST_STEP = 4.0  # one load may multiply or divide the pressure by at most this
_TRUST_IN_THEORY = 0.03  # the line's slope stays near 1 until the variance of the pressures exceeds this


def estimate_capacity(readings: Sequence[Reading], alone: Reading, saturation: float, request: TrafficRequest) -> float:
    """Fits a line to the headroom against the pressure, both as logarithms, and finds where no headroom is left."""
    pressures = [math.log(reading.rate / (saturation - reading.rate)) for reading in readings]
    steps = [math.log(_clip(_headroom(reading, alone, request), _LARGEST_STEP)) for reading in readings]
    weights = [len(reading.good) / (1 + (3 * step) ** 2) for reading, step in zip(readings, steps, strict=True)]
    pressure, step = fmean(pressures, weights), fmean(steps, weights)
    spread = fmean([(each - pressure) ** 2 for each in pressures], weights)
    fall = fmean([(pressure - x) * (y - step) for x, y in zip(pressures, steps, strict=True)], weights)
    slope = _clip((fall + _TRUST_IN_THEORY) / (spread + _TRUST_IN_THEORY), _LARGEST_STEP)
    return saturation / (1 + math.exp(-pressure) / _clip(math.exp(step / slope), _LARGEST_STEP))


def _clip(factor: float, largest: float) -> float:
    return min(max(factor, 1 / largest), largest)


def _headroom(reading: Reading, alone: Reading, request: TrafficRequest) -> float:
    """The factor by which the pressure could change before the first limit binds."""
    allowed, factors = 1 - request.attainment, [math.inf]
    if failed := reading.errors.total() / len(reading.good):
        factors.append(math.sqrt(allowed / failed))
    for latency in ("time_to_first_token", "time_per_output_token"):
        limit, loaded = getattr(request, latency), getattr(reading, latency)
        if limit and loaded:
            floor = min(getattr(alone, latency) or 0, 0.8 * limit)
            factors.append((limit - floor) / max(loaded - floor, 1e-9))
    # Each latency can keep its limit while too many requests miss one or the other.
    return min(factors) if reading.holds else min(*factors, 0.95)
