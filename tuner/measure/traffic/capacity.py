"""Finds or confirms a server's capacity. docs/traffic.md explains the method."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from compile_backends.harness import Report
from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import Client, complete
from tuner.measure.traffic.effort import plan_effort
from tuner.measure.traffic.loads import one_at_a_time, open_loop
from tuner.measure.traffic.next_rate import estimate_capacity
from tuner.measure.traffic.reading import Reading
from tuner.measure.traffic.request import RunError, TrafficRequest
from tuner.measure.traffic.saturation import MOST_IN_FLIGHT, saturate
from tuner.measure.traffic.schedule import Schedule

_STABLE = 0.97  # above this share of the saturation rate, a short run cannot show that the queue stays bounded
_NEARLY_SATURATED = 0.9  # above this share, the saturation rate decides the capacity, and must be known better
_CLOSE = 0.04  # a rate that held is the answer if it is this near the estimate; in overtime, less near will do
_FIRST_GUESS = 0.75  # a search starts at this share of the saturation rate
_MOST_LOADS, _FEW_REQUESTS = 10, 20
_BUSY_CLIENT = 0.6  # the share of a core above which the client holds the load back


def measure(client: Client, request: TrafficRequest, after_load: Callable[[], None]) -> Report:
    return _Run(client, request, after_load).report()


class _Run:
    def __init__(self, client: Client, request: TrafficRequest, after_load: Callable[[], None]) -> None:
        self._client, self._request, self._after_load = client, request, after_load
        self._schedule = Schedule(request.arrivals, request.attainment, request.seed)
        self._deadline, self._effort = client.now() + request.run_timeout / 2, plan_effort(client, request)
        self._loads: list[Reading] = []
        self._notes: list[str] = []
        self._alone = self._one_at_a_time(self._effort.load / 10, most=8)

    def report(self) -> Report:
        request, effort = self._request, self._effort
        if not self._alone.holds:
            self._alone = self._one_at_a_time(effort.all_loads / 2, most=40)
            if self._alone.attainment < request.attainment - 0.15:  # so few requests cannot show a smaller shortfall
                return self._no_capacity(self._alone)
        full = self._saturate(effort.saturation if request.has_limits else effort.exact_saturation)
        if request.has_limits and (request.confirm or 0) > _NEARLY_SATURATED * full.rate:
            full = self._saturate(effort.exact_saturation / 2)
        if (bound := full.rate * self._schedule.mean_output) < (request.give_up_below or 0):
            return Report(throughput_bound=bound, notes=self._notes)
        if request.has_limits or not full.holds:
            return self._within_limits(full.rate)
        if not request.confirm:
            self._loads.append(full)
            return self._found(full.rate, full)
        self._notes.append("At saturation a queue has no bound, so the latencies are those at 90% of the capacity.")
        if (reading := self._load(0.9 * full.rate, full.rate, effort.saturation * 2)).holds:
            return self._found(full.rate, reading)
        return self._within_limits(full.rate)

    def _within_limits(self, saturation: float) -> Report:
        """Moves the rate of an open loop until the limits are only just kept."""
        request, highest = self._request, _STABLE * saturation
        rate, started = min(request.confirm or _FIRST_GUESS * saturation, highest), self._client.now()
        while True:
            self._load(rate, saturation, self._effort.load)
            estimate = min(estimate_capacity(self._loads, self._alone, saturation, request), highest)
            spent, rates = (self._client.now() - started) / self._effort.all_loads, [load.rate for load in self._loads]
            is_last = len(rates) >= _MOST_LOADS or self._client.now() > self._deadline or estimate < saturation / 50
            if held := [load for load in self._loads if load.holds]:
                nearest = min(held, key=lambda load: abs(load.rate - estimate))
                # A search may interpolate between its loads. A confirmation reports only a rate that it has sent.
                capacity = estimate if not request.confirm and nearest.rate < estimate < max(rates) else nearest.rate
                is_settled = spent >= 1 and abs(capacity / estimate - 1) <= _CLOSE * spent**2
                if is_settled or is_last or capacity == highest:
                    return self._found(capacity, nearest)
            elif (bound := min(rates) * self._schedule.mean_output) < (request.give_up_below or 0):
                return Report(throughput_bound=bound, notes=self._notes)
            elif is_last:
                self._alone = self._one_at_a_time(self._effort.all_loads / 2, most=40)
                lightest = min(self._loads, key=lambda load: load.rate)
                return self._no_capacity(lightest if self._alone.holds else self._alone)
            # Aiming a little low makes it likely that the load holds, and more so once time is up.
            rate = estimate if estimate == highest else estimate * (1 - _CLOSE / 4)
            if spent >= 1 and not held:
                rate = min(rate, min(rates) / (1 + _CLOSE * spent))

    def _one_at_a_time(self, seconds: float, most: int) -> Reading:
        reading = one_at_a_time(self._client, self._schedule, self._request, seconds, most)
        self._after_load()
        return reading

    def _saturate(self, seconds: float) -> Reading:
        started, used = self._client.now(), time.process_time()
        full = saturate(self._client, self._schedule, self._request, self._alone, seconds)
        if time.process_time() - used > _BUSY_CLIENT * (self._client.now() - started):
            self._notes[:] = ["The load's client used most of a core and was a bottleneck. The server may do more."]
        elif len(self._client.in_flight) > 0.9 * MOST_IN_FLIGHT:
            self._notes[:] = [f"The load's client was the bottleneck, at {MOST_IN_FLIGHT:,} requests in flight."]
        self._client.abandon()
        self._after_load()
        print(f"At saturation: {full.rate:.3g} requests a second.", flush=True)
        if not full.rate:
            raise RunError(f"under load every request failed: {_listed(full.errors)}")
        return full

    def _load(self, rate: float, saturation: float, seconds: float) -> Reading:
        request, effort, schedule = self._request, self._effort, self._schedule
        busy = 1 if request.confirm else min(1, rate / min(saturation, self._alone.rate))  # a search skips idle time
        count = max(effort.least_requests, round(rate * seconds / busy))
        count = max(4, min(count, round(rate * request.run_timeout / 6 / busy)))
        lead = math.ceil(rate / self._alone.rate)  # the requests in flight if none slowed another
        stretch = schedule.typical(lead, count, rate / saturation)
        parts = [stretch[:lead], stretch[lead:], schedule.draw(count)]
        complete(self._client, Arrival(1, 1))  # some servers first finish the requests that we have hung up on
        self._loads.append(load := open_loop(self._client, request, rate, parts, skip_idle=not request.confirm))
        self._after_load()
        print(f"At {rate:.3g} a second: {sum(load.good)} of {len(load.good)} requests were good.", flush=True)
        return load

    def _found(self, capacity: float, reading: Reading) -> Report:
        throughput = capacity * self._schedule.mean_output
        return replace(self._described(reading), capacity=capacity, throughput=throughput, rounds=[throughput])

    def _no_capacity(self, lightest: Reading) -> Report:
        if lightest.errors.total() > (1 - self._request.attainment) * len(lightest.good):
            raise RunError(f"even at the lightest load, of {len(lightest.good)} requests {_listed(lightest.errors)}")
        if lightest is self._alone:
            self._loads.append(replace(lightest, rate=0))  # no request met another, as at a rate near zero
        return self._described(lightest)

    def _described(self, reading: Reading) -> Report:
        notes = list(self._notes)
        if reading.errors:
            notes.append(f"Of {len(reading.good)} requests, {_listed(reading.errors)}. They count as misses.")
        if reading.lateness > max(0.02, 0.1 * (reading.time_to_first_token or 0)):
            notes.append(
                f"The load's client was the bottleneck: it sent requests up to {reading.lateness:.2f} s late, "
                "and the latencies include that. The server may do more."
            )
        if reading.holds and len(reading.good) < _FEW_REQUESTS and self._request.has_limits:
            notes.append(f"Only {len(reading.good)} requests fitted in the time. Raise `timeouts.run` to send more.")
        low, high = reading.interval
        return Report(
            time_to_first_token=reading.time_to_first_token,
            time_per_output_token=reading.time_per_output_token,
            attainment=reading.attainment,
            attainment_low=low,
            attainment_high=high,
            loads=[load.row() for load in sorted(self._loads, key=lambda load: load.rate)],
            notes=notes,
        )


def _listed(errors: Counter[str]) -> str:
    return ", and ".join(f"{count} got {error}" for error, count in errors.most_common())
