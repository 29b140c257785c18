"""Sizes a fleet for a real server, and tries the answer on it. Where the two disagree, the server wins."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from search_spaces.fleet import Fleet, Replay
from search_spaces.timings import Replayed, Timings, Turn
from search_spaces.traffic import Arrival
from search_spaces.workload import Routing
from tuner.fleet.demand import NONE, WINDOW_SECONDS, Demand
from tuner.fleet.fit import fit, slowdown
from tuner.fleet.idle import with_patience, work
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal, simulate
from tuner.fleet.sizing import size_fleet, steady
from tuner.fleet.windows import LEAD_SECONDS, Windows

MOST_REPLAYS = 3
_SLOWING = 1.2  # a server slows as it runs if the end of a replay is this many times slower than its start
_LEAST_SPANS = 9  # from which the thirds of a replay can be told apart
_UNEXPLAINED_GROWTH = 1.25  # of the count, after misses that slower steps do not explain
_FACTORS = np.geomspace(1, 8, 72).tolist()
_FRESH_BLOCKS = 1 << 32  # each replay has its own blocks, so that it finds nothing cached by an earlier load


def prove(
    demand: Demand,
    timings: Timings,
    goal: LatencyGoal,
    routing: Routing = "random",
    replay: Callable[[tuple[Turn, ...]], Replayed | None] | None = None,
    seconds: float = WINDOW_SECONDS,
    most_rate: float | None = None,
) -> Fleet:
    """`replay` sends turns to the server: for about `seconds`, and never at more than `most_rate` for ten.

    It returns None if there is no time left.
    """
    replica = fit(timings)
    fleet = size_fleet(demand, replica, goal, routing)
    patient = with_patience(goal, demand, replica)
    replays: list[Replay] = []
    notes: list[str] = []
    is_settled = False
    is_slowing = False
    while replay and fleet.replicas and not is_settled and len(replays) < MOST_REPLAYS:
        share = hardest_share(demand, replica, patient, fleet, seconds)
        if most_rate and (rate := _busiest_rate(share)) > most_rate:
            notes.append(f"Nothing was replayed on {fleet.replicas}: it takes {rate:.3g}/s, over the rate allowed.")
            break
        replayed = replay(turns_of(share, first_block=_FRESH_BLOCKS * (len(replays) + 1)))
        if not replayed:
            notes.append(f"There was no time left to replay one replica's share of {fleet.replicas}.")
            break
        replays.append(result := _compare(share, replica, patient, fleet.replicas, replayed))
        is_slowing = _is_slowing(replica, replayed)
        if is_slowing or result.slowdown > _SLOWING + replica.error:
            notes.append("The server slowed as it ran, so the count is for its speed at the end.")
        is_settled = result.held and not is_slowing
        pool = replayed.timings.pool_tokens if replayed.timings and not replica.pool_tokens else None
        if pool and replayed.timings:
            replica = replace(replica, pool_tokens=pool, preempts=replayed.timings.preempts)
        if pool or not result.held or result.slowdown > 1 + replica.error / 2:
            replica, fleet = _corrected(demand, share, replica, goal, fleet, result)
    if is_slowing:
        notes.append("It was still slowing in the last replay. If that goes on, no count holds: find the cause.")
    if fleet.replicas and replays and not replays[-1].held:
        notes.append(f"No replay kept the attainment. The count was raised again, and {fleet.replicas} is not proved.")
    return replace(fleet, replays=tuple(replays), notes=(*fleet.notes, *dict.fromkeys(notes)))


def hardest_share(demand: Demand, replica: Replica, goal: LatencyGoal, fleet: Fleet, seconds: float) -> Demand:
    """What one replica gets in the hardest `seconds` of the hardest five minutes, at the times when it gets it."""
    assert fleet.replicas
    if not demand.rate:
        assert fleet.capacity
        demand = steady(demand, fleet.capacity)
    first, start, end = demand.times.searchsorted(fleet.hardest + np.array([-LEAD_SECONDS, 0, WINDOW_SECONDS]))
    run = simulate(demand.take(np.arange(first, end)), replica.at_worst(), fleet.replicas, fleet.routing)
    stretch = demand.take(np.arange(start, end))
    works = work(stretch, replica)
    windows = Windows.over(stretch, seconds)
    hardest = windows.hardness(works).argmax()
    chosen = np.arange(windows.starts[hardest], windows.ends[hardest])
    routes, sent, good = (each[start - first :][chosen] for each in (run.replica, run.sent, run.good(goal)))

    # A random balancer gives some replicas more than others. We take a typical one that held in the simulation.
    requests, loads, kept = (np.bincount(routes, weights) for weights in (None, works[chosen], good))
    shortfalls = (goal.attainment - kept / np.maximum(requests, 1)).clip(min=0)
    if not goal.is_met_by(good.mean()):
        shortfalls[:] = 0
    typical = loads[requests > 0].mean()
    number = min(np.flatnonzero(requests), key=lambda each: (shortfalls[each], abs(loads[each] - typical)))
    own = np.flatnonzero(routes == number)
    own = own[np.argsort(sent[own], kind="stable")]
    own = own[sent[own] <= sent[own[0]] + seconds]
    return replace(stretch.take(chosen[own]), times=sent[own] - sent[own[0]])


def turns_of(demand: Demand, first_block: int = 0) -> tuple[Turn, ...]:
    _, tokens = demand.tree.as_lists
    columns = (demand.times, demand.input_tokens, demand.output_tokens, demand.prefixes, demand.previous_turns)
    turns = []
    for at, prompt, reply, prefix, *indices in zip(
        *(each.tolist() for each in (*columns, demand.origins)), strict=True
    ):
        before, origin = (None if index == NONE else index for index in indices)
        blocks = tuple((first_block + block, tokens[block]) for block in reversed(demand.tree.path(prefix)))
        turns.append(Turn(at, Arrival(prompt, reply, prefix=blocks), before, origin=origin))
    return tuple(turns)


def _busiest_rate(share: Demand) -> float:
    """Requests a second, in the busiest ten seconds."""
    return float((share.times.searchsorted(share.times + 10) - np.arange(len(share))).max() / 10)


def _attainment(share: Demand, replica: Replica, goal: LatencyGoal) -> float:
    return float(simulate(share, replica).good(goal).mean())


def _compare(share: Demand, replica: Replica, goal: LatencyGoal, replicas: int, replayed: Replayed) -> Replay:
    limit = goal.time_to_first_token or math.inf
    measured = float(np.mean([each.good and (each.time_to_first_token or 0) <= limit for each in replayed.replies]))
    # A part of five minutes may miss by itself, as in a burst. It must then do as well as it did in the simulation.
    at_worst = _attainment(share, replica.at_worst(), goal)
    held = goal.is_met_by(measured) or (not goal.is_met_by(at_worst) and measured >= at_worst - 1.5 / len(share))
    spans = replayed.timings.spans if replayed.timings else ()
    if _is_slowing(replica, replayed):
        spans = spans[-max(1, len(spans) // 3) :]
    simulated = _attainment(share, replica, goal)
    return Replay(replicas, len(share), float(share.times[-1]), measured, simulated, slowdown(replica, spans), held)


def _is_slowing(replica: Replica, replayed: Replayed) -> bool:
    spans = replayed.timings.spans if replayed.timings else ()
    if len(spans) < _LEAST_SPANS:
        return replayed.slowdown > _SLOWING**2
    third = len(spans) // 3
    first, last = slowdown(replica, spans[:third]), slowdown(replica, spans[-third:])
    # The load may have changed in between, so a lone request must have slowed too.
    return replayed.slowdown > _SLOWING and (last > first * math.sqrt(_SLOWING) or last > _SLOWING)


def _corrected(
    demand: Demand, share: Demand, replica: Replica, goal: LatencyGoal, fleet: Fleet, replay: Replay
) -> tuple[Replica, Fleet]:
    """Slows the replica until it does no better than the server did, and sizes the fleet again."""
    as_timed = replica.slower(max(1, replay.slowdown))
    if replay.held:
        return as_timed, size_fleet(demand, as_timed, goal, fleet.routing, replay.replicas)
    patient = with_patience(goal, demand, replica)
    slower = (as_timed.slower(factor) for factor in _FACTORS)
    as_replayed = next((each for each in slower if _attainment(share, each, patient) <= replay.attainment), None)
    if as_replayed:
        fleet = size_fleet(demand, as_replayed, goal, fleet.routing, replay.replicas + 1)
        if fleet.replicas:
            return as_replayed, fleet
    at_least = math.ceil(replay.replicas * _UNEXPLAINED_GROWTH)
    return as_timed, size_fleet(demand, as_timed, goal, fleet.routing, at_least)
