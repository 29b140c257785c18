"""What needs no simulation: each request's latency on an idle replica, and its share of a busy one."""

import math
from dataclasses import replace

import numpy as np

from tuner.fleet.demand import Demand, Seconds
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal, SimulatedRun

_PATIENCE_SECONDS = 10
_KNOTS = 24


def alone(demand: Demand, replica: Replica) -> SimulatedRun:
    """As if each request had a replica to itself, with all its shared blocks in the cache."""
    context = demand.input_tokens + demand.output_tokens / 2
    per_token = (replica.step.seconds(1) + replica.step.context_token * context) * (demand.output_tokens > 1)
    return SimulatedRun(
        demand.times, np.arange(len(demand)), replica.latency + _prompt_seconds(demand, replica), per_token
    )


def work(demand: Demand, replica: Replica) -> Seconds:
    """Roughly the seconds of a busy replica that each request takes."""
    tokens = demand.input_tokens + demand.output_tokens / 2
    batch = max(1, min(replica.slots, (replica.pool_tokens or math.inf) / tokens.mean()))
    per_token = replica.step.seconds(batch) / batch + replica.step.context_token * tokens
    prompts = _prompt_seconds(demand, replica) / (replica.slots if replica.prompts_in_parallel else 1)
    return np.asarray(prompts + per_token * (demand.output_tokens - 1))


def with_patience(goal: LatencyGoal, demand: Demand, replica: Replica) -> LatencyGoal:
    """Without a limit on the first token, a queue could grow for ever. This sets one that only such a queue breaks."""
    if goal.time_to_first_token:
        return goal
    run = alone(demand, replica)
    wait = max(_PATIENCE_SECONDS, 2 * float(np.mean(run.time_per_output_token * demand.output_tokens)))
    return replace(goal, time_to_first_token=wait + 2 * float(run.time_to_first_token.max()))


def _prompt_seconds(demand: Demand, replica: Replica) -> Seconds:
    lengths = np.quantile(demand.input_tokens, np.linspace(0, 1, _KNOTS)).round().astype(int)
    lengths = np.union1d(lengths, np.geomspace(1, lengths[-1], _KNOTS).astype(int))
    whole = np.array([replica.prompt_seconds(length) for length in lengths.tolist()])
    if not replica.cache_tokens:
        return np.asarray(np.interp(demand.input_tokens, lengths, whole))
    shared = demand.shared_tokens.clip(max=demand.input_tokens - 1).astype(float)
    fresh = demand.input_tokens - shared
    return np.asarray(np.interp(fresh, lengths, whole) + replica.step.prompt_pair * shared * fresh)
