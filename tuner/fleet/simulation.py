"""Sends every request through a balancer to simulated replicas."""

import math
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

from search_spaces.workload import Routing
from tuner.fleet.batching import Logbook
from tuner.fleet.demand import NONE, Demand, Indices, Seconds
from tuner.fleet.replica import Replica

_MOMENT = 1e-5  # seconds


@dataclass(frozen=True)
class LatencyGoal:
    """The latency limits in seconds, and the share of requests that must keep them."""

    time_to_first_token: float | None = None
    time_per_output_token: float | None = None
    attainment: float = 0.95

    def is_met_by(self, attainment: float) -> bool:
        return bool(attainment >= self.attainment - 1e-9)  # so that 19 of 20 are 95%


@dataclass(frozen=True)
class SimulatedRun:
    """Each array has an entry for each request."""

    sent: Seconds  # later than in the trace, if the turn before had not ended
    replica: Indices
    time_to_first_token: Seconds
    time_per_output_token: Seconds  # 0 for a reply of one token

    def good(self, goal: LatencyGoal) -> NDArray[np.bool_]:
        starts_in_time = self.time_to_first_token <= (goal.time_to_first_token or math.inf)
        return starts_in_time & (self.time_per_output_token <= (goal.time_per_output_token or math.inf))


def simulate(
    demand: Demand, replica: Replica, replicas: int = 1, routing: Routing = "random", seed: int = 0
) -> SimulatedRun:
    """`seed` draws the balancer's luck."""
    logbook = Logbook(demand, replica, replicas)
    draws = np.random.default_rng(seed).random(len(demand))
    routes = ((draws[demand.conversations] if routing == "sticky" else draws) * replicas).astype(np.intp)
    sent = demand.times.copy()
    is_balanced = routing == "least_loaded" and replicas > 1
    if is_balanced or (demand.next_turns != NONE).any():
        _Balancer(logbook, routes, sent, is_balanced).run()
    else:
        _serve_apart(logbook, routes)
    first, last = np.frombuffer(logbook.first), np.frombuffer(logbook.last)
    return SimulatedRun(
        sent, routes, first - sent + replica.latency, (last - first) / np.maximum(demand.output_tokens - 1, 1)
    )


def _serve_apart(logbook: Logbook, routes: Indices) -> None:
    """No replica affects another, so each serves its requests in one go."""
    order = np.argsort(routes, kind="stable")
    for requests in np.split(order, np.flatnonzero(np.diff(routes[order])) + 1):
        scheduler = logbook.scheduler(0)
        for request, time in zip(requests.tolist(), logbook.demand.times[requests].tolist(), strict=True):
            scheduler.receive(request, time)
        scheduler.run_until(math.inf)


class _Balancer:
    """Runs all replicas on one clock, for requests whose time or route depends on when others end.

    A turn keeps its pause after the turn before was sent, and also waits for that one's end. This fills in `sent`,
    and `routes` too if each request goes to the replica that has the fewest.
    """

    def __init__(self, logbook: Logbook, routes: Indices, sent: Seconds, is_balanced: bool) -> None:
        self._logbook = logbook
        self._routes = routes.data
        self._sent = sent.data
        self._is_balanced = is_balanced
        self._schedulers = [logbook.scheduler(number) for number in range(len(logbook.in_flight))]
        self._due: list[tuple[float, int, int]] = []  # a heap: a time, the request, and the turn before it or NONE
        self._blocked: dict[int, int] = {}  # the turn that waits for the end of each running request
        self._wakes: list[tuple[float, int]] = []  # a heap of when a request may end on each replica
        self._wake_at = [math.inf] * len(self._schedulers)  # other entries in that heap are out of date
        logbook.on_end = self._release_next_turn

    def run(self) -> None:
        demand, due = self._logbook.demand, self._due
        times, next_turns = demand.times.data, demand.next_turns.data
        openings = iter(np.flatnonzero(demand.previous_turns == NONE).data)
        opening = next(openings)
        due.append((times[opening], opening, NONE))
        while due or self._blocked:
            if self._wakes and (not due or self._wakes[0][0] < due[0][0]):
                self._wake()
                continue
            now, request, before = heappop(due)
            if before == NONE and (opening := next(openings, NONE)) != NONE:
                heappush(due, (times[opening], opening, NONE))
            if before == NONE or self._has_ended(before, now, request):
                self._send(request, now)
                if (following := next_turns[request]) != NONE:
                    heappush(due, (now + times[following] - times[request], following, request))
        for scheduler in self._schedulers:
            scheduler.run_until(math.inf)

    def _send(self, request: int, now: float) -> None:
        if self._is_balanced:
            in_flight = self._logbook.in_flight
            fewest = min(in_flight)
            try:  # a tie goes to the next replica after a random one
                self._routes[request] = in_flight.index(fewest, self._routes[request])
            except ValueError:
                self._routes[request] = in_flight.index(fewest)
        self._sent[request] = now  # type: ignore[call-overload]
        self._schedulers[self._routes[request]].receive(request, now)
        self._watch(self._routes[request])

    def _has_ended(self, request: int, now: float, next_turn: int) -> bool:
        """If it has not, its next turn is put off until it does."""
        self._schedulers[self._routes[request]].run_until(now)
        end = self._logbook.last[request]
        if end > now:
            self._blocked[request] = next_turn
            if end < math.inf:
                self._release_next_turn(request)
            self._watch(self._routes[request])
        return end <= now

    def _release_next_turn(self, request: int) -> None:
        if request in self._blocked:
            heappush(self._due, (self._logbook.last[request], self._blocked.pop(request), request))

    def _watch(self, number: int) -> None:
        """A replica is run only when it gets a request, unless something depends on its next end."""
        if self._is_balanced or self._blocked:
            self._wake_at[number] = time = self._schedulers[number].next_end()
            if time < math.inf:
                heappush(self._wakes, (time, number))

    def _wake(self) -> None:
        time, number = heappop(self._wakes)
        if time == self._wake_at[number]:
            # While a turn is blocked, any end may bring a request that is not yet in `_due`.
            self._schedulers[number].run_until(time + _MOMENT if self._blocked else self._due[0][0] + _MOMENT)
            self._watch(number)
