"""Finds the fewest replicas on which every five minutes of a trace keep the attainment.

The search runs on the hardest windows. Its answer is then tried on every request, and any window that misses joins
them. To allow for the fit's error, both use a replica whose steps are that much slower.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from search_spaces.fleet import Alternative, Fleet, Period
from search_spaces.workload import Routing
from tuner.fleet.count_trials import (
    MOST_REPLICAS,
    SEARCHED_REQUESTS,
    CountTrials,
    fewest_that_holds,
    window_attainments,
)
from tuner.fleet.demand import NO_RATE, Demand
from tuner.fleet.idle import with_patience, work
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal, SimulatedRun, simulate
from tuner.fleet.windows import Flags, Windows

_LONG_TRACE = 250_000  # requests
_DRAWN_REQUESTS = 60_000  # the balancer's luck is drawn again until a count has served this many
_DRAWS = (2, 12)  # the fewest and the most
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
    whole = CountTrials(Windows.over(timed), goal, routing, SEARCHED_REQUESTS)
    slow = replica.at_worst()
    if whole.is_possible(replica) and not whole.is_possible(slow):
        slow = replica
        notes.append("A limit is within the fit's error of an idle replica's latency, so no count allows for it.")

    if not whole.is_possible(replica):
        fleet = whole.no_fleet(replica)
    elif demand.rate:
        fleet = _fewest_over_all(whole.windows, replica, slow, goal, routing, at_least)
    elif rate := capacity(demand, slow, goal):
        one = CountTrials(Windows.over(_slowed(timed, rate)), goal, routing, SEARCHED_REQUESTS)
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
        return CountTrials(Windows.over(_slowed(arrivals, rate)), goal, "random", len(arrivals)).holds(replica, 1)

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


def _fewest_over_all(
    whole: Windows, replica: Replica, slow: Replica, goal: LatencyGoal, routing: Routing, at_least: int
) -> Fleet:
    demand = whole.demand
    hardness = whole.hardness(work(demand, replica))
    is_hard = whole.hardest_requests(hardness, SEARCHED_REQUESTS) | (len(demand) <= SEARCHED_REQUESTS)
    while True:
        hard = whole.within(is_hard)
        draws = int(np.clip(_DRAWN_REQUESTS // len(hard.demand), *_DRAWS))
        trials = CountTrials(hard, goal, routing, 2 * SEARCHED_REQUESTS, draws)
        if not (count := trials.fewest(slow, at_least, MOST_REPLICAS)):
            return trials.no_fleet(replica)
        if len(demand) > _LONG_TRACE:  # it has more chances of bad luck, and a miss over all of it takes long to find
            busier = whole.within(whole.hardest_requests(hardness, len(demand) // 4))
            holds = functools.partial(CountTrials(busier, goal, routing, len(demand)).holds, slow)
            count = fewest_that_holds(holds, count, count, MOST_REPLICAS) or count
        run = simulate(demand, slow, count, routing)
        attainments = window_attainments(whole, run, slow, goal)
        if goal.is_met_by(attainments.min()):
            break
        is_hard |= whole.hardest_requests(-attainments, SEARCHED_REQUESTS // 2)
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
        alternatives=_alternatives(CountTrials(hard, goal, routing, SEARCHED_REQUESTS // 2), replica, fleet),
    )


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


def _alternatives(trials: CountTrials, replica: Replica, fleet: Fleet) -> tuple[Alternative, ...]:
    assert fleet.replicas
    counts = {round(fleet.replicas * share) for share in _ALTERNATIVES} | {fleet.replicas - 1, fleet.replicas + 1}
    found = [Alternative(fleet.replicas, fleet.attainment, fleet.attainment_low)]
    for count in counts - {0, fleet.replicas}:
        attainment = trials.attainment(replica, count)
        found.append(Alternative(count, attainment, min(attainment, trials.attainment(replica.at_worst(), count))))
    return tuple(sorted(found, key=lambda each: each.replicas))
