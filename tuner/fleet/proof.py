"""Sizes a fleet for a real server, and tries the answer on it. Where the two disagree, the server wins."""

import math
from collections.abc import Callable, Sequence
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
_CACHE_TOLERANCE = 0.05

Send = Callable[[tuple[Turn, ...]], Replayed | None]


def prove(
    demand: Demand,
    timings: Timings,
    goal: LatencyGoal,
    routing: Routing = "random",
    replay: Send | None = None,
    seconds: float = WINDOW_SECONDS,
    most_rate: float | None = None,
    at_least: int = 1,
) -> Fleet:
    """`replay` sends turns to the server: for about `seconds`, and never at more than `most_rate` for ten.

    It returns None if there is no time left.
    """
    proof = _Proof(demand, fit(timings), goal, routing, at_least)
    if replay:
        proof.try_on(replay, seconds, most_rate)
    return proof.result()


class _Proof:
    """The model of a replica and its fleet, as each replay corrects them."""

    def __init__(self, demand: Demand, replica: Replica, goal: LatencyGoal, routing: Routing, at_least: int) -> None:
        self._demand = demand
        self._goal = goal
        self._patient_goal = with_patience(goal, demand, replica)
        self._replica = replica
        self._at_least = at_least
        self._fleet = size_fleet(demand, replica, goal, routing, at_least)
        self._replays: list[Replay] = []
        self._notes: list[str] = []
        self._is_slowing = False
        self._slowed_by = 1.0

    def try_on(self, send: Send, seconds: float, most_rate: float | None) -> None:
        hoped_for = self._with_larger_cache(seconds)
        while self._fleet.replicas and len(self._replays) < MOST_REPLAYS:
            replica, fleet = hoped_for or (self._replica, self._fleet)
            share = hardest_share(self._demand, replica, self._patient_goal, fleet, seconds)
            if most_rate and (rate := _busiest_rate(share)) > most_rate:
                self._notes.append(f"A replay would take {rate:.3g} requests a second, which is over the rate allowed.")
                return
            turns = turns_of(share, first_block=_FRESH_BLOCKS * (len(self._replays) + 1))
            if not (replayed := send(turns)):
                what = f"one replica's share of {fleet.replicas}" if fleet.rate else f"{fleet.capacity:.3g} a second"
                self._notes.append(f"There was no time left to replay {what}.")
                return
            replay = _compare(share, replica, self._patient_goal, fleet.replicas or 1, replayed)
            self._replays.append(replay)
            was_too_hopeful = hoped_for and not _found_every_prefix(turns, replayed, replay)
            hoped_for = None
            if was_too_hopeful:
                continue
            self._replica, self._fleet = replica, fleet
            self._learn(share, replayed, replay)
            if replay.held and not self._is_slowing:
                return

    def result(self) -> Fleet:
        fleet, notes = self._fleet, list(dict.fromkeys(self._notes))
        if self._is_slowing:
            notes.append("It was still slowing in the last replay. If that goes on, no count holds: find the cause.")
        if fleet.replicas and self._replays and not self._replays[-1].held:
            correction = f"count was raised, and {fleet.replicas}" if fleet.rate else "rate was lowered, and"
            notes.append(f"No replay kept the attainment. The {correction} is not proved.")
        return replace(fleet, replays=tuple(self._replays), slowed_by=self._slowed_by, notes=(*fleet.notes, *notes))

    def _with_larger_cache(self, seconds: float) -> tuple[Replica, Fleet] | None:
        """A probe is too short to fill a large prefix cache. If more would save replicas, a replay can show it."""
        demand, replica, fleet = self._demand, self._replica, self._fleet
        if (fleet.replicas or 0) < 2 or not (demand.tree and replica.cache_tokens) or replica.pool_tokens:
            return None
        turns = turns_of(hardest_share(demand, replica, self._patient_goal, fleet, seconds))
        sent = sum(turn.arrival.input_tokens + turn.arrival.output_tokens for turn in turns) - _repeated_tokens(turns)
        if sent // 2 <= replica.cache_tokens:  # a replay has few prefixes that return later than half its length
            return None
        larger = replace(replica, cache_tokens=sent // 2)
        smaller = size_fleet(demand, larger, self._goal, fleet.routing, self._at_least)
        return (larger, smaller) if (smaller.replicas or math.inf) < (fleet.replicas or 0) else None

    def _learn(self, share: Demand, replayed: Replayed, replay: Replay) -> None:
        replica, seen = self._replica, replayed.timings
        # A server that is started anew slows again. That is no news if the model has its final speed already.
        self._is_slowing = _is_slowing(replica, replayed) and (not seen or replay.slowdown > 1 + replica.error)
        if self._is_slowing or replay.slowdown > _SLOWING + replica.error:
            self._notes.append("The server slowed as it ran. The count is for its last speed, and no slower one.")
        if seen and seen.pool_tokens and not replica.pool_tokens:
            replica = replace(replica, pool_tokens=seen.pool_tokens, preempts=seen.preempts)
        as_timed = replica.slower(max(1, replay.slowdown))
        if not replay.held or replay.slowdown > _SLOWING:
            self._slowed_by *= max(1, replay.slowdown)
        if not replay.held:
            self._raise_count(share, as_timed, replay)
        elif replica != self._replica or replay.slowdown > 1 + replica.error / 2:
            self._size(as_timed, at_least=replay.replicas)

    def _raise_count(self, share: Demand, as_timed: Replica, replay: Replay) -> None:
        """Slows the replica until it does no better than the server did."""
        for slower in map(as_timed.slower, _FACTORS):
            if _attainment(share, slower, self._patient_goal) <= replay.attainment:
                if self._size(slower, at_least=replay.replicas + 1):
                    return
                break
        self._size(as_timed, at_least=math.ceil(replay.replicas * _UNEXPLAINED_GROWTH))

    def _size(self, replica: Replica, at_least: int) -> int | None:
        self._replica = replica
        self._fleet = size_fleet(self._demand, replica, self._goal, self._fleet.routing, at_least)
        return self._fleet.replicas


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


def _repeated_tokens(turns: Sequence[Turn]) -> int:
    """The prompt tokens that a cache without a limit would have."""
    blocks = [block for turn in turns for block in turn.arrival.prefix]
    return sum(tokens for _, tokens in blocks) - sum(dict(blocks).values())


def _found_every_prefix(turns: Sequence[Turn], replayed: Replayed, replay: Replay) -> bool:
    """A server either counts its hits, or shows its misses by taking longer."""
    repeated_share = _repeated_tokens(turns) / sum(turn.arrival.input_tokens for turn in turns)
    found_share = replayed.timings.reused_share if replayed.timings else 0
    return replay.held and replay.slowdown < 1 + _CACHE_TOLERANCE and found_share > repeated_share - _CACHE_TOLERANCE
