"""From timings to a proved count, on a server of slots. benchmarks/sizing has harder ones."""

import json
import random
from dataclasses import asdict, replace

import numpy as np
import pytest

from search_spaces.errors import InputError
from search_spaces.timings import BusySpan, Replayed, Reply, Timings
from search_spaces.workload import Workload
from tests.support.slots import Slots, burst
from tuner.fleet.demand import NO_RATE, Demand, PrefixTree
from tuner.fleet.fit import fit
from tuner.fleet.proof import prove, turns_of
from tuner.fleet.simulation import LatencyGoal
from tuner.traces.arrival_times import peak_rate
from tuner.traces.served import read_demand

GOAL = LatencyGoal(2)


def demand_at(times, rate=None):
    ones = np.ones(len(times), np.int32)
    return Demand.of(np.array(times, float), 20 * ones, 41 * ones, peak_rate(np.array(times)) if rate is None else rate)


def read(tmp_path, rows, trace=None, **workload):
    (tmp_path / "trace").write_text(
        "".join(json.dumps({"input_tokens": 9, "output_tokens": 5} | r) + "\n" for r in rows)
    )
    return read_demand(Workload(trace={"file": "trace", **(trace or {})}, **workload), tmp_path, None, 0)


@pytest.mark.parametrize(("noise", "errors"), [(0, (0.02, 0.02)), (0.15, (0.03, 0.15))])
def test_the_fit_finds_the_prices_and_says_how_well(noise, errors):
    random = np.random.default_rng(0)

    def step(batch, context, prompt):
        return 0.01 + 0.0005 * max(batch - 8, 0) + 1e-6 * context + 2e-4 * prompt

    spans = []
    for batch, length, prompts in random.integers((1, 50, 0), (33, 2000, 4), (40, 3)).tolist():
        seconds = 50 * step(batch, batch * length, prompts * length / 50) * random.lognormal(0, noise)
        spans.append(BusySpan(seconds, 50, 50 * batch, 50 * batch * length, prompts, prompts * length))
    replica = fit(Timings(tuple(spans), 32))
    assert errors[0] <= replica.error <= errors[1]
    for load in ((4, 4000, 0), (32, 30_000, 0), (16, 16_000, 50)):
        assert replica.step.seconds(*load) == pytest.approx(step(*load), rel=0.02 + noise)


def test_a_burst_sets_the_count():
    times, server = burst(), Slots(4)
    fleet = prove(demand_at(times), server.timings(), GOAL, replay=server.replay)
    assert 9 <= fleet.replicas <= 12
    assert server.attainment(times, fleet.replicas) >= 0.95 > server.attainment(times, 7)
    assert (fleet.is_proved, len(fleet.replays)) == (True, 1)
    assert fleet.attainment >= fleet.attainment_low >= 0.95 > fleet.alternatives[0].attainment
    assert max(period.rate for period in fleet.periods) > 90


def test_one_bad_five_minutes_count_however_long_the_trace():
    times = np.sort(np.concatenate([np.arange(0, 9000, 3.0), 4000 + np.arange(0, 5, 0.05)]))
    assert Slots(4).attainment(times, 1) > 0.95
    fleet = prove(demand_at(times), Slots(4).timings(), GOAL, "least_loaded")
    assert fleet.replicas == 2
    assert 3700 < fleet.hardest <= 4000


def test_a_replay_that_misses_raises_the_count_until_one_holds():
    demand, server = demand_at(np.arange(0, 120, 0.15)), Slots(4, pace=3)
    fleet = prove(demand, Slots(4).timings(), GOAL, replay=server.replay)
    assert (fleet.replays[0].replicas, fleet.replays[0].held, fleet.is_proved) == (1, False, True)
    assert server.attainment(demand.times, fleet.replicas) >= 0.95 > server.attainment(demand.times, fleet.replicas - 2)


def test_a_server_that_slows_is_seen_although_its_replay_holds():
    server = Slots(4, pace=1.6, slows_at=60)
    fleet = prove(demand_at(np.arange(0, 120, 0.5)), Slots(4).timings(), GOAL, replay=server.replay)
    assert fleet.replays[0].held
    assert fleet.replays[0].slowdown == pytest.approx(1.6, rel=0.05)
    assert len(fleet.replays) == 2
    assert "slowed as it ran" in fleet.notes[-1]


def test_a_count_that_no_replay_bears_out_is_not_called_proved():
    def fail(turns):
        replayed = Slots(4).replay(turns)
        return replace(replayed, replies=tuple(replace(reply, good=False) for reply in replayed.replies))

    fleet = prove(demand_at(np.arange(0, 60, 0.5)), Slots(4).timings(), GOAL, replay=fail)
    assert fleet.replicas > fleet.replays[-1].replicas > fleet.replays[0].replicas
    assert not fleet.is_proved
    assert "not proved" in fleet.notes[-1]


def test_a_limit_that_an_idle_replica_breaks_is_named():
    fleet = prove(demand_at(burst()), Slots(4).timings(), LatencyGoal(2, 0.005), replay=pytest.fail)
    assert (fleet.replicas, fleet.broken_limit) == (None, "time_per_output_token")
    assert "No number of replicas" in fleet.obstacle


def test_without_times_the_answer_is_one_replicas_capacity():
    fleet = prove(demand_at([0] * 5, rate=0), Slots(4).timings(), GOAL)
    assert (fleet.rate, fleet.replicas, fleet.notes) == (None, 1, (NO_RATE,))
    assert 6 < fleet.capacity < 7.6  # it is saturated at 8


@pytest.mark.parametrize("rate", [0.5, 30])
def test_a_rate_is_that_of_the_busiest_minute(tmp_path, rate):
    demand = read(tmp_path, [{"timestamp_ms": round(1000 * time)} for time in burst(600)], rate=f"{rate}/s")
    assert peak_rate(demand.times) == pytest.approx(rate, rel=0.04)


def test_a_rate_does_not_hurry_a_conversation(tmp_path):
    rows = [{"timestamp_ms": 2000 * chat + 7001 * turn, "chat": chat} for chat in range(200) for turn in range(3)]
    turns = turns_of(read(tmp_path, rows, {"session": "chat"}, rate="3/s"))
    pauses = [turn.at - turns[turn.after].at for turn in turns if turn.after is not None]
    assert pauses == pytest.approx([7.001] * 400)


def test_a_replay_shares_the_prefixes_that_the_trace_does(tmp_path):
    ids = ([1, 2, 3], [1, 2, 4], [1, 5], [6])
    rows = [{"timestamp_ms": 500 * n, "input_tokens": 512 * len(each), "hash_ids": each} for n, each in enumerate(ids)]
    first, second, third, fourth = (turn.arrival.prefix for turn in turns_of(read(tmp_path, rows))[:4])
    assert [tokens for _, tokens in first] == [512, 512]
    assert (second, third, fourth) == (first, first[:1], ())


def test_a_rate_past_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="up to 6,666/s, and multiply"):
        read(tmp_path, [{}], rate="7000/s")


def test_sessions_whose_requests_overlap_are_pointed_out():
    demand = replace(demand_at(np.arange(0, 60, 0.1)), sessions=np.zeros(600, np.int32))
    assert "names users or tenants" in prove(demand, Slots(4).timings(), GOAL).notes[0]


@pytest.mark.parametrize("seed", [*range(10), 38, 131])
def test_any_small_trace_gets_a_count_that_holds_or_a_reason(seed):
    draw = random.Random(seed)
    count = draw.choice((1, 2, 7, 40))
    times = np.sort([draw.choice((0, 0, 1, 30, 4000)) * draw.random() for _ in range(count)])
    inputs, outputs, sessions, prefixes = (
        np.array(draw.choices(values, k=count), np.int32)
        for values in ((40, 41, 900), (1, 2, 300), draw.choice(((-1,), (-1, 0, 1))), (-1, 0, 1))
    )
    tree = PrefixTree(np.array([-1, 0], np.int32), np.array([30, 10], np.int32))
    demand = replace(Demand.of(times, inputs, outputs, rate=1), sessions=sessions, prefixes=prefixes, tree=tree)
    timings = replace(
        Slots(draw.choice((1, 4))).timings(),
        prompts_in_parallel=draw.random() < 0.5,
        pool_tokens=draw.choice((None, 500, 1300)),
        preempts=draw.random() < 0.5,
        prompt_chunk=draw.choice((None, 1, 64)),
        cached_tokens=draw.choice((0, 2000)),
    )
    goal = LatencyGoal(draw.choice((None, 0.5, 5)), draw.choice((None, 0.02)), draw.choice((0.5, 0.95, 1)))
    routing = draw.choice(("random", "least_loaded", "sticky"))
    fleet = prove(demand, timings, goal, routing, Slots(4).replay, seconds=draw.choice((1, 300)))
    assert bool(fleet.replicas) != bool(fleet.obstacle)
    assert not fleet.replicas or fleet.attainment_low >= goal.attainment
    json.dumps(asdict(fleet), allow_nan=False)


@pytest.mark.parametrize(("reused_share", "is_believed"), [(0.45, True), (0.1, False)])
def test_more_cache_than_the_probe_saw_counts_only_if_a_replay_finds_its_prefixes(reused_share, is_believed):
    prompts = [BusySpan(size / 2000, 1, prompts=1, prompt_tokens=size) for size in (100, 1000)]
    timings = Timings((*prompts, BusySpan(0.4, 40, 40), BusySpan(0.4, 40, 160)), 4, cached_tokens=2000)
    chats = np.arange(480, dtype=np.int32) // 40 * 20 + np.arange(480, dtype=np.int32) % 20  # each comes twice
    tree = PrefixTree(np.full(240, -1, np.int32), np.full(240, 900, np.int32))
    ones = np.ones(480, np.int32)
    demand = replace(Demand.of(np.arange(480) / 8, 1000 * ones, 2 * ones, rate=8), prefixes=chats, tree=tree)

    def replay(turns):
        replies = tuple(Reply(turn.at, 0.1, good=True) for turn in turns)
        return Replayed(replies, replace(timings, reused_share=reused_share))

    cautious = prove(demand, timings, GOAL, "sticky").replicas
    fleet = prove(demand, timings, GOAL, "sticky", replay)
    assert fleet.replays[0].replicas < cautious
    assert fleet.replicas == (fleet.replays[0].replicas if is_believed else cautious)
