"""Simulates counts of replicas on some windows of a trace, and searches for the fewest that hold."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from search_spaces.fleet import Fleet, Latency, Limit
from search_spaces.workload import Routing
from tuner.fleet.demand import WINDOW_SECONDS, Seconds
from tuner.fleet.idle import alone, work
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal, SimulatedRun, simulate
from tuner.fleet.windows import LEAD_SECONDS, Windows

MOST_REPLICAS = 20_000
SEARCHED_REQUESTS = 25_000  # the size of the hardest windows
_LEAST_BALANCED = 4  # fewer replicas than this do not show what a balancer gains


class CountTrials:
    """Tries counts of replicas on some windows."""

    def __init__(self, windows: Windows, goal: LatencyGoal, routing: Routing, requests: int, draws: int = 1) -> None:
        """Of a fleet that gets more than `requests`, only some replicas are simulated."""
        self.windows = windows
        self._goal = goal
        self._routing: Routing = routing
        self._requests = requests
        self._draws = draws

    def is_possible(self, replica: Replica) -> bool:
        return self._goal.is_met_by(self._worst(self.windows, alone(self.windows.demand, replica), replica))

    def attainment(self, replica: Replica, count: int, seed: int = 0) -> float:
        return self._worst(*self._run(replica, count, seed), replica)

    def holds(self, replica: Replica, count: int, seed: int = 0) -> bool:
        return self._goal.is_met_by(self.attainment(replica, count, seed))

    def busy(self, replica: Replica) -> float:
        """How many replicas the requests would keep busy all the time."""
        demand = self.windows.demand
        return float(work(demand, replica).sum() / max(1.0, np.diff(demand.times).clip(max=LEAD_SECONDS).sum()))

    def fewest(self, replica: Replica, least: int, most: int) -> int | None:
        """Each further draw of the balancer's luck may raise the count."""
        guess = max(least, min(math.ceil(self.busy(replica)), most))
        count = fewest_that_holds(functools.partial(self.holds, replica), least, guess, most)
        for seed in range(1, 1 if self._routing == "least_loaded" else self._draws):
            if count and count > 1:
                count = fewest_that_holds(functools.partial(self.holds, replica, seed=seed), count, count, most)
        return count

    def blank(self, replica: Replica) -> Fleet:
        demand = self.windows.demand
        return Fleet(self._routing, demand.rate, demand.output_rate, None, 0, 0, replica.error, len(demand))

    def fleet(self, replica: Replica, count: int) -> Fleet:
        windows, run = self._run(replica, count)
        demand = windows.demand
        attainment = self._worst(windows, run, replica)
        stays = run.time_to_first_token + run.time_per_output_token * (demand.output_tokens - 1)
        seconds = min(WINDOW_SECONDS, max(1.0, demand.times[-1] - demand.times[0]))
        simulated_share = len(demand) / len(self.windows.demand)
        return replace(
            self.blank(replica),
            replicas=count,
            attainment=attainment,
            attainment_low=min(attainment, self.attainment(replica.at_worst(), count)) if replica.error else attainment,
            time_to_first_token=self._latency(run.time_to_first_token),
            time_per_output_token=self._latency(run.time_per_output_token[demand.output_tokens > 1]),
            in_flight=float(windows.sums(stays).max() / seconds / simulated_share / count),
        )

    def no_fleet(self, replica: Replica) -> Fleet:
        """Says which limit the requests break even when each has a replica to itself."""
        goal = self._goal
        run = alone(self.windows.demand, replica)
        late = ~run.good(replace(goal, time_per_output_token=None))
        slow = ~run.good(replace(goal, time_to_first_token=None))
        limit: Limit = "time_to_first_token" if late.sum() >= slow.sum() else "time_per_output_token"
        reached = self._worst(self.windows, run, replica)
        if goal.is_met_by(reached):
            reached = self.attainment(replica, MOST_REPLICAS)
            obstacle = f"Not even {MOST_REPLICAS:,} replicas keep the limits with {self._routing} routing."
        else:
            obstacle = (
                f"No number of replicas keeps `{limit}`. Even with a replica for each request, only {reached:.1%} of"
                f" the worst five minutes would keep the limits, where {goal.attainment * 100:g}% must."
            )
        blank = self.blank(replica)
        return replace(blank, attainment=reached, attainment_low=reached, broken_limit=limit, obstacle=obstacle)

    def _run(self, replica: Replica, count: int, seed: int = 0) -> tuple[Windows, SimulatedRun]:
        windows = self.windows
        least = _LEAST_BALANCED if self._routing == "least_loaded" else 1
        simulated = min(count, max(least, count * self._requests // len(windows.demand)))
        if (share := simulated / count) < 1:
            is_kept = (self._lots + seed * share) % 1 < share
            if share / 2 < is_kept.mean() < 2 * share:  # a few huge conversations cannot be split evenly
                windows, count = windows.thinned(is_kept), simulated
        return windows, simulate(windows.demand, replica, count, self._routing, seed)

    @functools.cached_property
    def _lots(self) -> Seconds:
        """A random number for each request, which decides whether it goes to the replicas that are simulated."""
        demand = self.windows.demand
        lots = np.random.default_rng(MOST_REPLICAS).random(len(demand))  # a seed that no balancer has
        return lots[demand.conversations] if self._routing == "sticky" else lots

    def _worst(self, windows: Windows, run: SimulatedRun, replica: Replica) -> float:
        return float(window_attainments(windows, run, replica, self._goal).min())

    def _latency(self, seconds: Seconds) -> Latency | None:
        return Latency(*np.quantile(seconds, (0.5, self._goal.attainment)).tolist()) if len(seconds) else None


def window_attainments(windows: Windows, run: SimulatedRun, replica: Replica, goal: LatencyGoal) -> Seconds:
    """That of each window. One too quiet to allow a single miss is excused those that no fleet avoids."""
    good = run.good(goal)
    attainments = windows.attainments(good)
    is_quiet = (windows.ends - windows.starts) * (1 - goal.attainment) < 1
    if is_quiet.any() and not good.all():
        hopeless = ~alone(windows.demand, replica).good(goal)
        if hopeless.mean() <= 1 - goal.attainment:
            return np.where(is_quiet, windows.attainments(good | hopeless), attainments)
    return attainments


def fewest_that_holds(holds: Callable[[int], bool], least: int, guess: int, most: int, stride: int = 0) -> int | None:
    """Strides away from the guess until the answer is enclosed, and then halves."""
    too_few = least - 1
    enough = most + 1
    count = guess
    stride = stride or max(1, guess // (4 if guess > least else 16))
    while enough - too_few > 1:
        if holds(count):
            enough = count
        else:
            too_few = count
        count = min(most, too_few + stride) if enough > most else max((too_few + enough) // 2, enough - stride)
        stride *= 2
    return enough if enough <= most else None
