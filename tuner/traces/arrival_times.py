"""The rates and the bursts of a trace. Every function takes its times in seconds, sorted."""

import numpy as np
from numpy.typing import NDArray

from tuner.traces.rows import AmbiguousError

MINUTE = 60.0
_LEAST_FOR_BURSTS = 10  # fewer requests in the busiest minute say nothing about bursts
_TOLERANCE = 1e-4  # a request exactly a minute later belongs to the next minute, whatever the rounding

Times = NDArray[np.float64]


def duration(times: Times) -> float | None:
    return float(times[-1] - times[0]) if len(times) and times[-1] - times[0] > _TOLERANCE else None


def mean_rate(times: Times) -> float | None:
    return (len(times) - 1) / seconds if (seconds := duration(times)) else None


def peak_rate(times: Times) -> float | None:
    """Returns the requests a second in the busiest 60 seconds. For a shorter trace, that is its mean rate."""
    mean = mean_rate(times)
    return max(mean, len(_busiest_minute(times)) / MINUTE) if mean and times[-1] - times[0] >= MINUTE else mean


def _busiest_minute(times: Times) -> Times:
    counts = times.searchsorted(times + (MINUTE - _TOLERANCE))
    counts -= np.arange(len(times))
    start = int(counts.argmax())
    return times[start : start + counts[start]]


def are_whole_minutes(times: Times) -> bool:
    """True if several requests have the same time because the log has no seconds. Coarser times are refused."""
    if np.any(times[:100].round(3) % 1) or np.any((rounded := times.round(3)) % 1):
        return False
    distinct = np.unique(rounded).astype(np.int64)
    if len(distinct) in (1, len(times)):
        return False
    step = int(np.gcd.reduce(distinct))
    # Two or three minutes may be multiples of five by chance.
    if step >= (300 if len(distinct) > 3 else 1000) and 2 * len(distinct) <= len(times):
        raise AmbiguousError(
            f"its times are rounded to {step:,} seconds, so they do not show the busiest minute; use a log with finer"
            " times, or leave them out with `time: none` under `workload.trace` (--time none) and give a `rate`"
        )
    return step % MINUTE == 0


def spread_over_minutes(times: Times) -> Times:
    """Spaces the requests of each whole minute evenly, which leaves every minute its own rate."""
    minutes, firsts, counts = np.unique(times.round(), return_index=True, return_counts=True)
    places = np.arange(len(times)) - np.repeat(firsts, counts)
    return np.asarray(np.repeat(minutes, counts) + MINUTE * places / np.repeat(counts, counts))


def busy_gaps(times: Times, count: int, random: np.random.Generator) -> list[float] | None:
    """Returns `count` successive pauses from the busiest minute, repeated if need be, and scaled to a mean of 1.

    Quieter minutes are left out: scaling them up to the peak rate would push the busy minute above it.
    """
    seconds = duration(times)
    if not seconds or len(busy := _busiest_minute(times)) < _LEAST_FOR_BURSTS:
        return None
    if np.all(times % 1 == 0) and len(np.unique(busy)) < len(busy):
        # A log in whole seconds makes requests seem simultaneous, so they are spread over their second.
        busy = np.sort(busy + random.random(len(busy)))
    pauses = np.diff(busy)
    rest_of_minute = max(0.0, MINUTE - pauses.sum()) if seconds >= MINUTE else pauses.mean()
    gaps = np.resize(np.append(pauses, rest_of_minute), count)
    return [round(float(gap), 4) for gap in gaps / gaps.mean()] if gaps.any() else None
