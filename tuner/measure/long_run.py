"""Lowers a measured capacity to what also holds in a long run.

A load of some seconds rarely meets several long replies at once, a full KV pool, or one miss in a thousand. So the
server's timings drive a simulation of many thousand requests, and the capacity is the lower of the two answers.
A replay that goes worse than the loads did lowers it again.
"""

import math
from dataclasses import replace

import numpy as np

from compile_backends.harness import Report
from search_spaces.fleet import Fleet
from search_spaces.timings import Timings
from tuner.fleet.demand import Demand
from tuner.fleet.fit import fit, slowdown
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal, simulate
from tuner.measure.traffic.request import TrafficRequest

_REQUESTS = (16_000, 40_000)  # the fewest and the most that are simulated
_MISSES = 40  # enough requests are simulated to allow this many
_RUN_REQUESTS = 1000  # they are cut into runs of at least this many
_RUN_MISSES = 5  # and each run allows at least this many misses
_DEVIATIONS = 1.3  # of a run's attainment, so that nine runs in ten hold
_SLOWER = 1.02  # no machine repeats itself more exactly
_POOR_FIT = 0.2  # a simulation with this error does not overrule a measurement
_WAVES = 4  # a load shows a queue only if each slot is used this many times
_TOLERANCE = 0.02
_NOTABLE = 0.95
_STRIDES = (1, 0.85, 0.6, 0.3, 0.1, 0.02)  # shares of the measured capacity


def for_long_run(report: Report, request: TrafficRequest) -> Report:
    if not (report.capacity and report.throughput and report.timings):
        return report
    timings = Timings.from_json(report.timings)
    if _loads_suffice(report, request, timings) or (fitted := fit(timings)).error > _POOR_FIT:
        return report
    timings = replace(timings, pool_tokens=timings.pool_tokens or round(report.kv_pool_tokens or 0) or None)
    rate = _simulated_capacity(report.capacity, request, timings, fitted)
    note = (
        f"Short loads passed at {report.capacity:.3g} requests a second. The capacity is lower, because in a"
        f" simulation of {_long_run_length(request):,} requests, fitted to this server's steps, only {rate:.3g} held."
    )
    return lowered(report, rate / report.capacity, note)


def share_after_replays(capacity: float, request: TrafficRequest, timings: Timings, fleet: Fleet) -> float:
    """What the fleet's replays leave of a capacity that was found, with these timings, before them."""
    rate = capacity
    if fleet.slowed_by > 1:
        rate = _simulated_capacity(capacity, request, timings, fit(timings), fleet.slowed_by)
    # A trace's burst may miss at any capacity. Without a rate, a replay has the random arrivals that a capacity is for.
    if fleet.capacity and not all(replay.held for replay in fleet.replays):
        rate = min(rate, fleet.capacity)
    return rate / capacity


def lowered(report: Report, share: float, note: str) -> Report:
    """The note is added if the capacity falls by more than a little."""
    if not (report.capacity and report.throughput):
        return report
    throughput = share * report.throughput
    notes = [*report.notes, note] if share < _NOTABLE else report.notes
    return replace(report, capacity=share * report.capacity, throughput=throughput, rounds=[throughput], notes=notes)


def _simulated_capacity(
    rate: float, request: TrafficRequest, timings: Timings, fitted: Replica, slowed_by: float = 1
) -> float:
    """At most `rate`, with steps that take `slowed_by` times as long as those that were timed."""
    # Sizing errs on the safe side. Here only what the server has shown may lower its capacity.
    replica = replace(fitted, pool_tokens=timings.pool_tokens).slower(slowed_by * slowdown(fitted, timings.spans))
    demand = _long_run(request, timings.reused_share)
    # Under a limit on the first token, a queue that grows shows as misses.
    if not request.time_to_first_token and (saturation := _saturation(demand, replica)) < _NOTABLE * rate:
        rate = saturation
    if request.has_limits:
        goal = LatencyGoal(request.time_to_first_token, request.time_per_output_token, request.attainment)
        rate = _highest_rate(demand, replica.slower(_SLOWER), goal, rate)
    return rate


def _loads_suffice(report: Report, request: TrafficRequest, timings: Timings) -> bool:
    """Equal requests at random times hold no surprise, once there have been enough of them."""
    requests = max(load["requests"] or 0 for load in report.loads)
    is_uniform = len({(arrival.input_tokens, arrival.output_tokens, arrival.gap) for arrival in request.arrivals}) == 1
    return is_uniform and requests >= _WAVES * timings.slots and requests * (1 - request.attainment) >= 1


def _long_run_length(request: TrafficRequest) -> int:
    return int(np.clip(_MISSES / max(1 - request.attainment, 1e-9), *_REQUESTS))


def _long_run(request: TrafficRequest, reused_share: float) -> Demand:
    """The sample many times over, at one request a second. Its prompts lack the share that the prefix cache had."""
    random = np.random.default_rng(0)
    arrivals = request.arrivals
    count = _long_run_length(request)
    drawn = random.permutation(np.resize(np.arange(len(arrivals)), count))
    prompts = np.array([math.ceil(arrival.input_tokens * (1 - reused_share)) for arrival in arrivals], np.int32)
    replies = np.array([arrival.output_tokens for arrival in arrivals], np.int32)
    gaps = np.resize(np.array([arrival.gap for arrival in arrivals], float), count)
    times = np.where(np.isnan(gaps), random.exponential(size=count), gaps).cumsum()
    return Demand.of(times * count / (times[-1] or 1), prompts[drawn], replies[drawn], rate=1)


def _saturation(demand: Demand, replica: Replica) -> float:
    """The rate at which a queue that is never empty moves."""
    starts = simulate(replace(demand, times=0 * demand.times), replica).time_to_first_token
    return len(demand) / float(starts.max())


def _highest_rate(demand: Demand, replica: Replica, goal: LatencyGoal, measured: float) -> float:
    """If no rate holds although the loads passed, the simulation is wrong about this server, and is ignored."""
    runs = max(2, min(len(demand) // _RUN_REQUESTS, round(len(demand) * (1 - goal.attainment) / _RUN_MISSES)))

    def holds(rate: float) -> bool:
        good = simulate(replace(demand, times=demand.times / rate), replica).good(goal)
        attainments = [run.mean() for run in np.array_split(good, runs)]
        return goal.is_met_by(float(np.mean(attainments) - _DEVIATIONS * np.std(attainments, ddof=1)))

    missing = measured
    for share in _STRIDES:
        if holds(holding := share * measured):
            break
        missing = holding
    else:
        return measured
    while missing > (1 + _TOLERANCE) * holding:
        if holds(rate := (holding + missing) / 2):
            holding = rate
        else:
            missing = rate
    return holding
