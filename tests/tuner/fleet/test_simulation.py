"""The simulation, against queueing theory, sums done by hand, and a scheduler that takes one step at a time."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from tuner.fleet.demand import NONE, Demand, PrefixTree
from tuner.fleet.replica import Replica, StepTime
from tuner.fleet.simulation import simulate

STEP = StepTime(((1, 0.01),), ((0, 0), (1, 0.001)), ((0, 0), (1, 0.0002)), context_token=2e-6, prompt=0.001)
STEADY = StepTime(((1, 0.01),))


def requests(times, inputs, outputs, **more):
    inputs, outputs = (np.resize(each, len(times)).astype(np.int32) for each in (inputs, outputs))
    more = {name: np.array(value, np.int32) if isinstance(value, list) else value for name, value in more.items()}
    return replace(Demand.of(np.array(times, float), inputs, outputs, 1), **more)


def heavy_tailed(seed, count, rate):
    random = np.random.default_rng(seed)
    lengths = random.lognormal((4.5, 3), 1, (count, 2)).clip(1, 900)
    return requests(np.cumsum(random.exponential(1 / rate, count)), *lengths.T)


def step_by_step(demand, replica):
    """Returns when each request gets its first token and its last."""
    arriving, waiting, running, clock = deque(range(len(demand))), deque(), {}, 0.0
    first, last = np.zeros((2, len(demand)))
    inputs, outputs = demand.input_tokens, demand.output_tokens
    while arriving or waiting or running:
        if not waiting and not running:
            clock = max(clock, demand.times[arriving[0]])
        while arriving and demand.times[arriving[0]] <= clock:
            waiting.append(arriving.popleft())
        decoding = [each for each in running if running[each] > inputs[each]]
        context = sum(running[each] for each in decoding)
        room = budget = (replica.prompt_chunk or 10**9) - len(decoding)
        prompts = [each for each in running if each not in decoding]
        while True:
            for each in prompts:
                tokens = min(room, inputs[each] - running[each])
                room -= tokens
                running[each] += tokens
            held = sum(inputs[each] + outputs[each] for each in [*running, *list(waiting)[:1]])
            is_unfinished = any(running[each] < inputs[each] for each in running)
            if (
                is_unfinished
                or not waiting
                or len(running) == replica.slots
                or (running and held > replica.pool_tokens)
            ):
                break
            prompts = [waiting.popleft()]
            running[prompts[0]] = 0
            clock += replica.step.prompt
        clock += replica.step.seconds(len(decoding), context, budget - room)
        for each in [each for each in running if running[each] >= inputs[each]]:
            running[each] += 1
            first[each] = first[each] or clock
            if running[each] == inputs[each] + outputs[each]:
                last[each] = clock
                del running[each]
    return first, last


@pytest.mark.parametrize(("chunk", "pool"), [(None, 10**6), (32, 10**6), (None, 1000), (64, 1000)])
def test_jumping_over_steps_changes_nothing(chunk, pool):
    demand, replica = heavy_tailed(1, 150, 7), Replica(STEP, 6, chunk, pool)
    first, last = step_by_step(demand, replica)
    run = simulate(demand, replica)
    assert run.time_to_first_token == pytest.approx(first - demand.times, abs=0.02)
    assert run.time_per_output_token * np.maximum(demand.output_tokens - 1, 1) == pytest.approx(last - first, abs=0.02)


def test_a_server_of_slots_waits_as_erlang_says():
    random = np.random.default_rng(0)
    demand = requests(np.cumsum(random.exponential(1 / 3, 12_000)), 1, random.geometric(0.01, 12_000))
    run = simulate(demand, Replica(STEADY, 4, prompts_in_parallel=True))
    assert np.mean(run.time_to_first_token > 0.0101) == pytest.approx(0.509, abs=0.04)  # Erlang's C(4, 3)


def test_a_full_pool_pauses_the_newest_request():
    run = simulate(requests([0, 0.005], 10, 101), Replica(STEADY, 4, pool_tokens=140, preempts=True))
    assert run.time_to_first_token == pytest.approx([0.01, 0.015])
    assert run.time_per_output_token == pytest.approx([0.01, 0.014], abs=3e-4)


@pytest.mark.parametrize("in_parallel", [False, True])
@pytest.mark.parametrize("routing", ["random", "least_loaded", "sticky"])
def test_a_turn_keeps_its_pause_and_waits_for_the_reply_before_it(routing, in_parallel):
    demand = requests([0, 0.1, 5.1], 1, 100, sessions=[0, 0, 0])
    run = simulate(demand, Replica(STEADY, 4, prompts_in_parallel=in_parallel), 3, routing)
    assert run.sent == pytest.approx([0, 1, 6], abs=1e-3)


@pytest.mark.parametrize("in_parallel", [False, True])
def test_clients_in_a_closed_loop_never_rest(in_parallel):
    run = simulate(Demand.closed_loop(4, 5, 1, 10), Replica(STEADY, 2, prompts_in_parallel=in_parallel))
    assert run.time_to_first_token[4:] == pytest.approx(0.11, abs=1e-3)


def test_the_least_loaded_replica_is_idle_if_any_is():
    demand = requests(np.arange(60) * 0.26, 1, [100, 20])
    replica = Replica(STEADY, 1)
    assert simulate(demand, replica, 3, "least_loaded").time_to_first_token == pytest.approx(0.01)
    assert simulate(demand, replica, 3, "random").time_to_first_token.max() > 0.5


def test_only_sticky_routing_finds_each_conversation_in_a_cache():
    tree = PrefixTree(np.full(100, NONE, np.int32), np.full(100, 900, np.int32))
    demand = requests(np.arange(200), 1000, 2, prefixes=[*range(100)] * 2, tree=tree)
    replica = Replica(STEP, 4, cache_tokens=10**6)

    def hits(*arguments):
        return np.sum(simulate(demand, *arguments).time_to_first_token < 0.1)

    assert hits(replica, 4, "sticky") == 100
    assert math.isclose(hits(replica, 4, "random"), 25, abs_tol=12)
    assert hits(replace(replica, cache_tokens=50_000)) == 0  # each is dropped before it is used again
