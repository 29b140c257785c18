"""Finds or confirms a server's capacity. docs/measurement.md explains the method."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from compile_backends.harness import Report
from search_spaces.traffic import Arrival
from tuner.measure.stage import announce
from tuner.measure.traffic.call import ApiCall, Client, complete, exit_code_of
from tuner.measure.traffic.loads import MOST_IN_FLIGHT, LoadResult, hang_up, listed, one_at_a_time, open_loop, saturate
from tuner.measure.traffic.probe import Probe
from tuner.measure.traffic.request import RunError, TrafficRequest
from tuner.measure.traffic.schedule import Schedule, percentile
from tuner.measure.traffic.top_up import ToppedUp
from tuner.measure.traffic.unsent import Unsent

_STABLE = 0.97  # above this share of the saturation rate, a short run cannot show that the queue stays bounded
_NEARLY_SATURATED = 0.9  # above this share, the saturation rate decides the capacity, and must be known better
_MARGIN = 0.04  # accept a passing rate this near the estimate. The margin widens once time is up
_WIDEST_MARGIN = 0.2
_FIRST_GUESS = 0.75  # a search starts at this share of the saturation rate
_CLEARLY_AHEAD = 1.2
_MOST_LOADS = 10
_PATIENCE = 3  # a search may give up after this many failed loads, once they have taken this many times their time
_USUAL_RUN = 0.5  # the share of `run_timeout` after which no further load starts
_LONGEST_RUN = 0.85
_FEW_REQUESTS = 20
_BUSY_CLIENT = 0.6  # the share of a core above which the client is a bottleneck
_LARGEST_STEP = 4.0  # one load may multiply or divide the pressure by at most this
_TRUST_IN_THEORY = 0.03  # the line's slope stays near 1 until the variance of the pressures exceeds this
_PROBE = Arrival(4, 2)
_PROBES = 12
_PROBE_SECONDS = 3.0
_ERRATIC = 2.0  # a server's speed is erratic if the quartiles of the probe's time differ by more than this factor
_LONGER_IF_ERRATIC = 3


@dataclass(frozen=True)
class _TimeBudget:
    """The seconds for each part of a run. A slow server gets longer, until there have been enough requests."""

    saturation: float
    exact_saturation: float  # when the saturation rate is the answer
    load: float  # one open loop
    all_loads: float
    least_requests: int  # in one open loop


_SEARCH = _TimeBudget(saturation=4, exact_saturation=10, load=5, all_loads=12, least_requests=20)
_CONFIRM = _TimeBudget(saturation=5, exact_saturation=20, load=12, all_loads=24, least_requests=40)


def measure(
    client: Client,
    request: TrafficRequest,
    after_load: Callable[[], None] = lambda: None,
    *,
    say: Callable[[str], None] = lambda _: None,
    longest_call: ApiCall | None = None,
    latency: float = 0,
) -> Report:
    """`longest_call` and `latency` are for the `Probe`, which adds the server's timings to the report."""
    probe = Probe(client, request, longest_call, latency)
    topped_up = ToppedUp(probe.client, Unsent(request.arrivals if request.speculates else ()).like)
    run = _Run(topped_up, request, after_load, say)
    report = run.report()
    report = replace(report, notes=[*report.notes, *topped_up.notes()])
    # A burst may be too much for one replica at any rate, and yet not for a fleet.
    if not report.capacity and (report.throughput_bound or not run.alone.passed):
        return report
    announce("timing its steps")
    timings = probe.timings()
    after_load()
    return replace(report, timings=timings.as_json() if timings else None)


def _plan_time(client: Client, request: TrafficRequest) -> _TimeBudget:
    """An erratic server is measured for longer, to average out its noise. Everything must fit the timeout."""
    usual = _SEARCH if request.is_search else _CONFIRM
    longest = request.run_timeout / (3 * usual.all_loads)
    scale = min(_LONGER_IF_ERRATIC if longest > 1 and _is_erratic(client) else 1, longest)
    seconds = (usual.saturation, usual.exact_saturation, usual.load, usual.all_loads)
    saturation, exact_saturation, load, all_loads = (scale * each for each in seconds)
    # All else rests on the saturation rate, so a short confirmation saves on it last.
    saturation = max(saturation, 0 if request.is_search else min(_SEARCH.saturation, request.run_timeout / 5))
    return _TimeBudget(saturation, exact_saturation, load, all_loads, usual.least_requests)


def _is_erratic(client: Client) -> bool:
    durations = list[float]()
    while len(durations) < _PROBES and sum(durations) < _PROBE_SECONDS:
        call = complete(client, _PROBE)
        durations.append(client.now() - call.sent)
    return percentile(durations, 0.75) > _ERRATIC * percentile(durations, 0.25) + 0.005  # timers jitter by this much


class _Run:
    def __init__(
        self, client: Client, request: TrafficRequest, after_load: Callable[[], None], say: Callable[[str], None]
    ) -> None:
        self._client = client
        self._request = request
        self._after_load = after_load
        self._say = say
        self._schedule = Schedule(request.arrivals, request.attainment, request.seed)
        self._started = client.now()
        self._budget = _plan_time(client, request)
        self._loads: list[LoadResult] = []
        self._notes: list[str] = []
        self.alone = self._one_at_a_time(self._budget.load / 10, most=8)

    def report(self) -> Report:
        request, budget = self._request, self._budget
        if not self.alone.passed:
            self.alone = self._one_at_a_time(budget.all_loads / 2, most=40)
            if self.alone.attainment < request.attainment - 0.15:  # so few requests cannot show a smaller shortfall
                return self._no_capacity(self.alone)
        started = self._client.now()
        full = self._saturate(budget.saturation if request.has_limits else budget.exact_saturation)
        was_brief = self._client.now() - started < budget.exact_saturation / 2
        if request.has_limits and was_brief and (request.confirm or 0) > _NEARLY_SATURATED * full.rate:
            full = self._saturate(budget.exact_saturation / 2)
        if (bound := full.rate * self._schedule.mean_output) < (request.give_up_below or 0):
            return Report(throughput_bound=bound, notes=self._notes)
        if request.has_limits or not full.passed:
            return self._within_limits(full.rate)
        if request.is_search:
            self._loads.append(full)
            return self._found(full.rate, full)
        self._notes.append("At saturation a queue has no bound, so the latencies are those at 90% of the capacity.")
        if (result := self._load(0.9 * full.rate, full.rate, budget.saturation * 2)).passed:
            return self._found(full.rate, result)
        return self._within_limits(full.rate)

    def _within_limits(self, saturation: float) -> Report:
        """Moves the rate of an open loop until the limits are only just kept."""
        request = self._request
        highest = _STABLE * saturation
        to_beat = (request.leader or 0) / self._schedule.mean_output
        rate = min(request.confirm or self._first_rate(saturation, to_beat), highest)
        started = self._client.now()
        while True:
            self._load(rate, saturation, self._budget.load)
            estimate = min(_estimate_capacity(self._loads, self.alone, saturation, request), highest)
            spent = (self._client.now() - started) / self._budget.all_loads
            rates = [load.rate for load in self._loads]
            # One load that passes easily shows only that the capacity is higher, so a second follows in any case.
            is_overdue = self._is_out_of_time() and (len(rates) > 1 or estimate < (1 + _WIDEST_MARGIN) * rate)
            is_last = len(rates) >= _MOST_LOADS or is_overdue or estimate < saturation / 50
            if passing := [load for load in self._loads if load.passed]:
                nearest = min(passing, key=lambda load: abs(load.rate - estimate))
                # A search may interpolate between its loads. A confirmation reports only a rate that it has sent.
                capacity = estimate if request.is_search and nearest.rate < estimate < max(rates) else nearest.rate
                is_settled = spent >= 1 and abs(capacity / estimate - 1) <= min(_MARGIN * spent**2, _WIDEST_MARGIN)
                if is_settled or is_last or capacity == highest:
                    return self._found(capacity, nearest)
            elif self._gives_up(bound := min(rates) * self._schedule.mean_output, spent):
                return Report(throughput_bound=bound, loads=self._rows(), notes=self._notes)
            elif is_last and 0 < to_beat < min(rates) and len(rates) <= _MOST_LOADS:
                rate = to_beat  # it may still be the best, which is worth one more load
                continue
            elif is_last and to_beat and request.give_up_below and not any(load.errors for load in self._loads):
                return Report(throughput_bound=bound, loads=self._rows(), notes=self._notes)
            elif is_last:
                self.alone = self._one_at_a_time(self._budget.all_loads / 2, most=40)
                lightest = min(self._loads, key=lambda load: load.rate)
                if self.alone.passed and self._is_out_of_time():
                    untried = f"Time ran out before a rate under {lightest.rate:.3g} a second was tried."
                    self._notes.append(f"{untried} Raise {request.timeout_name}.")
                return self._no_capacity(lightest if self.alone.passed else self.alone)
            # Aim a little low, so that the load is likely to pass. Aim lower once time is up.
            rate = estimate if estimate == highest else estimate * (1 - _MARGIN / 4)
            if spent >= 1 and not passing:
                rate = min(rate, min(rates) / (1 + min(_MARGIN * spent, _WIDEST_MARGIN)))

    def _gives_up(self, bound: float, spent: float) -> bool:
        """For when no load has passed. If no other config does better, the study comes back to this one."""
        if (needed := self._request.give_up_below) is None:
            return False
        is_overdue = self._is_out_of_time() or (len(self._loads) >= _PATIENCE and spent >= _PATIENCE)
        return bound < needed if needed else is_overdue and not any(load.errors for load in self._loads)

    def _first_rate(self, saturation: float, to_beat: float) -> float:
        """A slow server gets only two or three loads, so the first asks whether it is clearly ahead of the best."""
        usual = _FIRST_GUESS * saturation
        is_slow = self._budget.least_requests / usual > self._request.run_timeout / 6
        return min(usual, max(_CLEARLY_AHEAD * to_beat, saturation / 2)) if is_slow else usual

    def _is_out_of_time(self) -> bool:
        """With long replies one load takes minutes. A run that has no answer yet gets longer, and a second load."""
        spent = (self._client.now() - self._started) / self._request.run_timeout
        if not any(load.passed for load in self._loads):
            return spent > _LONGEST_RUN and len(self._loads) > 1
        return spent > (_USUAL_RUN if self._request.is_search else _LONGEST_RUN)

    def _one_at_a_time(self, seconds: float, most: int) -> LoadResult:
        announce("one request at a time")
        result = one_at_a_time(self._client, self._schedule, self._request, seconds, most)
        self._after_load()
        return result

    def _saturate(self, seconds: float) -> LoadResult:
        started = self._client.now()
        used = time.process_time()
        announce("saturating the server")
        full = saturate(self._client, self._schedule, self._request, self.alone, seconds)
        if time.process_time() - used > _BUSY_CLIENT * (self._client.now() - started):
            self._notes[:] = ["The load's client used most of a core and was a bottleneck. The server may do more."]
        elif len(self._client.in_flight) > 0.9 * MOST_IN_FLIGHT:
            self._notes[:] = [f"The load's client was the bottleneck, at {MOST_IN_FLIGHT:,} requests in flight."]
        self._client.abandon()
        self._after_load()
        self._say(f"At saturation: {full.rate:.3g} requests a second.")
        if not full.rate:
            raise _failure("under load", full)
        return full

    def _load(self, rate: float, saturation: float, seconds: float) -> LoadResult:
        request, budget, schedule = self._request, self._budget, self._schedule
        busy = min(1, rate / min(saturation, self.alone.rate)) if request.is_search else 1  # a search skips idle time
        count = max(budget.least_requests, round(rate * seconds / busy))
        count = max(4, min(count, round(rate * request.run_timeout / 6 / busy)))
        lead = math.ceil(rate / self.alone.rate)  # the requests in flight if none slowed another
        stretch = schedule.typical(lead, count, rate / saturation)
        parts = [stretch[:lead], stretch[lead:], schedule.draw(count)]
        announce(f"trying {rate:.3g} requests/s; it saturates at {saturation:.3g}")
        hang_up(self._client)
        self._loads.append(load := open_loop(self._client, request, rate, parts, skip_idle=request.is_search))
        self._after_load()
        self._say(f"At {rate:.3g} a second: {sum(load.good)} of {len(load.good)} requests were good.")
        return load

    def _found(self, capacity: float, result: LoadResult) -> Report:
        throughput = capacity * self._schedule.mean_output
        return replace(self._described(result), capacity=capacity, throughput=throughput, rounds=[throughput])

    def _no_capacity(self, lightest: LoadResult) -> Report:
        if lightest.errors.total() > (1 - self._request.attainment) * len(lightest.good):
            raise _failure("even at the lightest load", lightest)
        if lightest is self.alone:
            self._loads.append(replace(lightest, rate=0))  # no request met another, as at a rate near zero
        return self._described(lightest)

    def _described(self, result: LoadResult) -> Report:
        notes = [*self._notes, *result.notes()]
        if result.passed and len(result.good) < _FEW_REQUESTS and self._request.has_limits:
            more = f"Raise {self._request.timeout_name} to send more."
            notes.append(f"Only {len(result.good)} requests fitted in the time. {more}")
        return replace(result.report(), loads=self._rows(), notes=notes)

    def _rows(self) -> list[dict[str, float | None]]:
        return [load.row() for load in sorted(self._loads, key=lambda load: load.rate)]


def _failure(where: str, result: LoadResult) -> RunError:
    message = f"{where}, of {len(result.good)} requests {listed(result.errors)}"
    return RunError(message, exit_code_of(result.errors.most_common(1)[0][0]))


def _estimate_capacity(
    results: Sequence[LoadResult], alone: LoadResult, saturation: float, request: TrafficRequest
) -> float:
    """Estimates, from the loads so far, the rate at which the limits are only just kept.

    In a queue, what a latency gains over that of a lone request grows in proportion to `rate / (saturation - rate)`,
    which we call the pressure. We fit a line to the headroom against the pressure, both as logarithms, and find where
    no headroom is left. Loads near the limits weigh most.
    """
    pressures = [math.log(result.rate / (saturation - result.rate)) for result in results]
    steps = [math.log(_clip(_headroom(result, alone, request), _LARGEST_STEP)) for result in results]
    weights = [len(result.good) / (1 + (3 * step) ** 2) for result, step in zip(results, steps, strict=True)]
    pressure, step = fmean(pressures, weights), fmean(steps, weights)
    spread = fmean([(each - pressure) ** 2 for each in pressures], weights)
    fall = fmean([(pressure - x) * (y - step) for x, y in zip(pressures, steps, strict=True)], weights)
    slope = _clip((fall + _TRUST_IN_THEORY) / (spread + _TRUST_IN_THEORY), _LARGEST_STEP)
    return saturation / (1 + math.exp(-pressure) / _clip(math.exp(step / slope), _LARGEST_STEP))


def _clip(factor: float, largest: float) -> float:
    return min(max(factor, 1 / largest), largest)


def _headroom(result: LoadResult, alone: LoadResult, request: TrafficRequest) -> float:
    """The factor by which the pressure could change before a limit is reached."""
    allowed = 1 - request.attainment
    factors = [math.inf]
    if failed := result.errors.total() / len(result.good):
        factors.append(math.sqrt(allowed / failed))
    for latency in ("time_to_first_token", "time_per_output_token"):
        limit = getattr(request, latency)
        loaded = getattr(result, latency)
        if limit and loaded:
            floor = min(getattr(alone, latency) or 0, 0.8 * limit)
            factors.append((limit - floor) / max(loaded - floor, 1e-9))
    # Each latency can keep its limit while too many requests miss one or the other.
    return min(factors) if result.passed else min(*factors, 0.95)
