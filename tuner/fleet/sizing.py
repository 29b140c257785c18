"""Finds the fewest replicas on which every five minutes of a trace keep the attainment.

The search runs on the hardest windows. Its answer is then tried on every request, and any window that misses joins
them. To allow for the fit's error, both use a replica whose steps are that much slower.
"""

import functools
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from search_spaces.fleet import Alternative, Fleet, Latency, Limit, Period
from search_spaces.workload import Routing
from tuner.fleet.demand import NO_RATE, WINDOW_SECONDS, Demand, Seconds
from tuner.fleet.idle import alone, with_patience, work
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal, SimulatedRun, simulate
from tuner.fleet.windows import LEAD_SECONDS, Flags, Windows

MOST_REPLICAS = 20_000
_SEARCHED_REQUESTS = 25_000  # the size of the hardest windows
_LONG_TRACE = 250_000  # requests
_SKETCHED_REQUESTS = 1500
_SKETCHED_COUNTS = sorted({round(1.08**n) for n in range(129)})  # so few requests cannot tell closer ones apart
_DRAWN_REQUESTS = 60_000  # the balancer's luck is drawn again until a count has served this many
_DRAWS = (2, 12)  # the fewest and the most
_LEAST_BALANCED = 4  # fewer replicas than this do not show what a balancer gains
_CAPACITY_SECONDS = 3 * 3600  # a capacity must hold for so long, within these numbers of requests
_CAPACITY_REQUESTS = (1000, 12_000)
_CAPACITY_TOLERANCE = 0.02
_LEAST_LOAD = 0.002  # a replica that must be idler than this has no capacity to speak of
_LATE_SECONDS = 60
_LATE_SHARE = 0.1
_PERIODS = 240
_ALTERNATIVES = (0.5, 0.7, 0.85, 1.15, 1.4)  # shares of the advised count


def size_fleet(
    demand: Demand, replica: Replica, goal: LatencyGoal, routing: Routing = "random", at_least: int = 1
) -> Fleet:
    """Without a rate, it describes one replica at its capacity."""
    notes = list(demand.notes)
    if not goal.time_to_first_token:
        goal = with_patience(goal, demand, replica)
        notes.append(f"Without a limit on the first token, one after {goal.time_to_first_token:.0f} s is a miss.")
    timed = demand if demand.rate else steady(demand, 1 / float(work(demand, replica).mean()))
    whole = _Trials(Windows.over(timed), goal, routing, _SEARCHED_REQUESTS)
    slow = replica.at_worst()
    if whole.is_possible(replica) and not whole.is_possible(slow):
        slow = replica
        notes.append("A limit is within the fit's error of an idle replica's latency, so no count allows for it.")

    if not whole.is_possible(replica):
        fleet = whole.no_fleet(replica)
    elif demand.rate:
        fleet = _fewest_over_all(whole.windows, replica, slow, goal, routing, at_least)
    elif rate := capacity(demand, slow, goal):
        one = _Trials(Windows.over(_slowed(timed, rate)), goal, routing, _SEARCHED_REQUESTS)
        fleet = replace(one.fleet(replica, 1), capacity=rate)
        notes.append(NO_RATE)
    else:
        fleet = replace(whole.no_fleet(replica), obstacle="One replica keeps the limits only while it is idle.")
    return replace(fleet, rate=demand.rate or None, notes=(*notes, *fleet.notes))


def capacity(demand: Demand, replica: Replica, goal: LatencyGoal) -> float | None:
    """The most requests a second that one replica holds, if they arrive at random."""
    busy = 1 / float(work(demand, replica).mean())
    arrivals = steady(demand, busy)

    def holds(rate: float) -> bool:
        return _Trials(Windows.over(_slowed(arrivals, rate)), goal, "random", len(arrivals)).holds(replica, 1)

    holding, missing = 0.0, 1.25 * busy
    while missing - holding > _CAPACITY_TOLERANCE * missing and missing > _LEAST_LOAD * busy:
        rate = (holding + missing) / 2
        holding, missing = (rate, missing) if holds(rate) else (holding, rate)
    return holding or None


def steady(demand: Demand, rate: float) -> Demand:
    """The requests at which a capacity is found."""
    return demand.at_random(rate, _CAPACITY_REQUESTS[1])


def _slowed(arrivals: Demand, rate: float) -> Demand:
    """Every rate gets the same luck, so that a lower one never does worse."""
    count = min(len(arrivals), max(_CAPACITY_REQUESTS[0], round(rate * _CAPACITY_SECONDS)))
    return replace(arrivals, times=arrivals.times * arrivals.rate / rate, rate=rate).take(np.arange(count))


class Sketch:
    """Sizes many kinds of replica quickly, on a part of the requests in the few hardest stretches."""

    def __init__(self, demand: Demand, goal: LatencyGoal, routing: Routing = "random") -> None:
        whole = Windows.over(demand)
        stretches: list[Flags] = []
        # Prompts, replies and bursts may peak at different times.
        inputs, outputs = demand.input_tokens.astype(float), demand.output_tokens.astype(float)
        for hardness in (whole.hardness(inputs), whole.hardness(outputs), whole.share_in_burst(inputs)):
            marked = whole.hardest_requests(hardness, _SKETCHED_REQUESTS)
            if near := [each for each in stretches if (each & marked).sum() > marked.sum() / 2]:
                near[0] |= marked
            else:
                stretches.append(marked)
        self._stretches = [whole.within(each) for each in stretches]
        # What needs no simulation is judged on every so many of their requests.
        hardest = whole.within(np.logical_or.reduce(stretches))
        self._stride = math.ceil(len(hardest.demand) / _SEARCHED_REQUESTS)
        self._sample = hardest.thinned(np.arange(len(hardest.demand)) % self._stride == 0)
        self._goal = goal
        self._routing: Routing = routing
        self._attainment_low = functools.cache(self._simulate_slow)

    def size(self, replica: Replica, at_most: int | None = None) -> Fleet:
        """If more than `at_most` are needed, the answer has neither `replicas` nor a `broken_limit`."""
        if count := self.fewest(replica, at_most):
            return self.fleet(replica, count)
        trials, slow = self._trials(self._sample, replica), replica.at_worst()
        return trials.blank(replica) if at_most and trials.is_possible(slow) else trials.no_fleet(slow)

    def fleet(self, replica: Replica, count: int) -> Fleet:
        worst = min(range(len(self._stretches)), key=lambda stretch: self._attainment_low(replica, count, stretch))
        return self._trials(self._stretches[worst], replica).fleet(replica, count)

    def fewest(self, replica: Replica, at_most: int | None = None) -> int | None:
        """Each further stretch may raise the count."""
        if not self._trials(self._sample, replica).is_possible(replica.at_worst()):
            return None
        counts = [count for count in _SKETCHED_COUNTS if count <= (at_most or MOST_REPLICAS)]

        def holds(stretches: int, index: int) -> bool:
            attainments = (self._attainment_low(replica, counts[index], each) for each in reversed(range(stretches)))
            return all(map(self._goal.is_met_by, attainments))

        least, most = 0, len(counts) - 1
        guess = min(bisect_left(counts, self.guess(replica)), most)
        for stretches in range(1, len(self._stretches) + 1):
            if (found := _fewest(functools.partial(holds, stretches), least, guess, most, stride=1)) is None:
                return None
            least = guess = found
        return counts[least]

    def guess(self, replica: Replica) -> float:
        """Without simulating: the nearer an idle replica is to a limit, the less of its time it can be busy."""
        demand, slow = self._sample.demand, replica.at_worst()
        goal, idle = with_patience(self._goal, demand, replica), alone(demand, slow)
        shares = (
            idle.time_to_first_token / (goal.time_to_first_token or math.inf),
            idle.time_per_output_token / (goal.time_per_output_token or math.inf),
        )
        room = 1 - float(np.quantile(np.maximum(*shares), goal.attainment))
        busy = self._stride * self._trials(self._sample, replica).busy(slow)
        return busy / max(room, 0.2) ** 2  # the square is what simulations show

    def _simulate_slow(self, replica: Replica, count: int, stretch: int) -> float:
        return self._trials(self._stretches[stretch], replica).attainment(replica.at_worst(), count)

    def _trials(self, windows: Windows, replica: Replica) -> "_Trials":
        goal = with_patience(self._goal, self._sample.demand, replica)
        return _Trials(windows, goal, self._routing, _SKETCHED_REQUESTS)


def _fewest_over_all(
    whole: Windows, replica: Replica, slow: Replica, goal: LatencyGoal, routing: Routing, at_least: int
) -> Fleet:
    demand = whole.demand
    hardness = whole.hardness(work(demand, replica))
    is_hard = whole.hardest_requests(hardness, _SEARCHED_REQUESTS) | (len(demand) <= _SEARCHED_REQUESTS)
    while True:
        hard = whole.within(is_hard)
        draws = int(np.clip(_DRAWN_REQUESTS // len(hard.demand), *_DRAWS))
        trials = _Trials(hard, goal, routing, 2 * _SEARCHED_REQUESTS, draws)
        if not (count := trials.fewest(slow, at_least, MOST_REPLICAS)):
            return trials.no_fleet(replica)
        if len(demand) > _LONG_TRACE:  # it has more chances of bad luck, and a miss over all of it takes long to find
            busier = whole.within(whole.hardest_requests(hardness, len(demand) // 4))
            holds = functools.partial(_Trials(busier, goal, routing, len(demand)).holds, slow)
            count = _fewest(holds, count, count, MOST_REPLICAS) or count
        run = simulate(demand, slow, count, routing)
        attainments = _attainments(whole, run, slow, goal)
        if goal.is_met_by(attainments.min()):
            break
        is_hard |= whole.hardest_requests(-attainments, _SEARCHED_REQUESTS // 2)
        at_least = count + 1

    fleet = trials.fleet(replica, count)
    hardest = (hardness / 2 + (1 - attainments) / max(1 - goal.attainment, 1e-3)).argmax()
    return replace(
        fleet,
        attainment_low=min(fleet.attainment_low, float(attainments.min())),
        requests=len(demand),
        hardest=float(demand.times[whole.starts[hardest]]),
        notes=_overlap_notes(demand, run),
        periods=_periods(demand, run.good(goal)),
        alternatives=_alternatives(_Trials(hard, goal, routing, _SEARCHED_REQUESTS // 2), replica, fleet),
    )


class _Trials:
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
        count = _fewest(functools.partial(self.holds, replica), least, guess, most)
        for seed in range(1, 1 if self._routing == "least_loaded" else self._draws):
            if count and count > 1:
                count = _fewest(functools.partial(self.holds, replica, seed=seed), count, count, most)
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
        return float(_attainments(windows, run, replica, self._goal).min())

    def _latency(self, seconds: Seconds) -> Latency | None:
        return Latency(*np.quantile(seconds, (0.5, self._goal.attainment)).tolist()) if len(seconds) else None


def _attainments(windows: Windows, run: SimulatedRun, replica: Replica, goal: LatencyGoal) -> Seconds:
    """That of each window. One too quiet to allow a single miss is excused those that no fleet avoids."""
    good = run.good(goal)
    attainments = windows.attainments(good)
    is_quiet = (windows.ends - windows.starts) * (1 - goal.attainment) < 1
    if is_quiet.any() and not good.all():
        hopeless = ~alone(windows.demand, replica).good(goal)
        if hopeless.mean() <= 1 - goal.attainment:
            return np.where(is_quiet, windows.attainments(good | hopeless), attainments)
    return attainments


def _fewest(holds: Callable[[int], bool], least: int, guess: int, most: int, stride: int = 0) -> int | None:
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


def _overlap_notes(demand: Demand, run: SimulatedRun) -> tuple[str, ...]:
    late = np.mean(run.sent - demand.times > _LATE_SECONDS)
    note = (
        f"{late:.0%} of the requests came over a minute later than in the trace, since each turn waits for the reply"
        " before it. If `session` names users or tenants, whose requests overlap, the count is too low: leave it out."
    )
    return (note,) if late > _LATE_SHARE else ()


def _periods(demand: Demand, good: Flags) -> tuple[Period, ...]:
    elapsed = demand.times - demand.times[0]
    wanted = elapsed[-1] / _PERIODS
    seconds = next((each for each in (5, 10, 30, 60) if each >= wanted), math.ceil(wanted / 300) * 300)
    numbers = (elapsed // seconds).astype(int)
    counts = zip(np.bincount(numbers).tolist(), np.bincount(numbers, good).tolist(), strict=True)
    return tuple(
        Period(number * seconds, round(requests / seconds, 4), round(kept / requests, 4) if requests else None)
        for number, (requests, kept) in enumerate(counts)
    )


def _alternatives(trials: _Trials, replica: Replica, fleet: Fleet) -> tuple[Alternative, ...]:
    assert fleet.replicas
    counts = {round(fleet.replicas * share) for share in _ALTERNATIVES} | {fleet.replicas - 1, fleet.replicas + 1}
    found = [Alternative(fleet.replicas, fleet.attainment, fleet.attainment_low)]
    for count in counts - {0, fleet.replicas}:
        attainment = trials.attainment(replica, count)
        found.append(Alternative(count, attainment, min(attainment, trials.attainment(replica.at_worst(), count))))
    return tuple(sorted(found, key=lambda each: each.replicas))
