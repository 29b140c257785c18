"""Judges the calls of one load against the limits."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.measure.traffic.call import Call
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.schedule import percentile

_Z_95 = 1.96
_SECTIONS = 8  # a load is cut into this many parts, which are nearly independent of each other


@dataclass(frozen=True)
class Reading:
    rate: float  # requests a second
    good: Sequence[bool]  # whether each request kept every limit, in the order of sending
    holds: bool  # whether the wanted share of them did
    time_to_first_token: float | None  # both latencies are the attainment's percentile
    time_per_output_token: float | None
    errors: Counter[str]
    lateness: float  # how late the client sent requests, at the same percentile

    @staticmethod
    def of(calls: Sequence[Call], rate: float, request: TrafficRequest, now: float) -> "Reading":
        """A call that is still in flight counts as a miss, with the latencies that it has reached."""
        if 2 * sum(bool(call.doubt) for call in calls) > sum(bool(call.tokens) for call in calls):
            calls = [replace(call, error=call.error or call.doubt) for call in calls]
        firsts = [(now if call.first is None else call.first) - call.due for call in calls if not call.error]
        eaches = [each for call in calls if not call.error and (each := call.time_per_output_token) is not None]
        good = [call.is_good(request) for call in calls]
        return Reading(
            rate,
            good,
            sum(good) >= request.attainment * len(good) - 1e-9,
            percentile(firsts, request.attainment) if firsts else None,
            percentile(eaches, request.attainment) if eaches else None,
            Counter(call.error for call in calls if call.error),
            percentile([call.sent - call.due for call in calls], request.attainment),
        )

    @property
    def attainment(self) -> float:
        return sum(self.good) / len(self.good)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the attainment, widened as far as the misses came in clusters."""
        share, count = self.attainment, float(len(self.good))
        if 0 < share < 1 and (size := len(self.good) // _SECTIONS):
            shares = [sum(self.good[n * size : (n + 1) * size]) / size for n in range(_SECTIONS)]
            variance = sum((each - share) ** 2 for each in shares) / (_SECTIONS - 1) / _SECTIONS
            count = min(count, share * (1 - share) / variance) if variance else count
        spread = _Z_95 * math.sqrt(share * (1 - share) * count + _Z_95**2 / 4)
        low, high = ((share * count + _Z_95**2 / 2 + side) / (count + _Z_95**2) for side in (-spread, spread))
        return max(0.0, min(low, share)), min(1.0, max(high, share))

    def row(self) -> dict[str, float | None]:
        """An entry of the report's `loads`."""
        return {
            "rate": self.rate,
            "attainment": self.attainment,
            "time_to_first_token": self.time_to_first_token,
            "time_per_output_token": self.time_per_output_token,
            "requests": len(self.good),
        }
