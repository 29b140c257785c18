"""The probe and the replay, against servers in simulated time that share no code with them."""

import random
from dataclasses import replace

import pytest

from benchmarks.sizing.outside import Outside
from benchmarks.sizing.truth import Engine, Threads
from search_spaces.timings import Turn
from search_spaces.traffic import Arrival
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.probe import probe
from tuner.measure.traffic.replay import replay
from tuner.measure.traffic.request import TrafficRequest

DRAW = random.Random(0)
CHATS = tuple(Arrival(DRAW.randint(100, 600), DRAW.randint(20, 60)) for _ in range(40))
REQUEST = TrafficRequest(CHATS, confirm=0, longest=Arrival(4000, 100))
ENGINE = Engine(24, 0.015, 2e-7, 1.2e-4, 1e-8, 5e-5, pool=400_000, chunk=512, preempts=True, caches=True)


def probed(server, request=REQUEST):
    return probe(Outside(server, CHATS), request)


def test_slots_chunks_and_a_cache_are_seen_and_a_large_pool_is_not_taken_for_full():
    timings = probed(ENGINE)
    assert (timings.slots, timings.pool_tokens, timings.prompts_in_parallel) == (24, None, False)
    assert timings.prompt_chunk == pytest.approx(512, rel=0.15)
    assert timings.cached_tokens > 0


def test_the_spans_cover_the_largest_batch_and_the_longest_context_at_their_true_times():
    steps = [span for span in probed(ENGINE).spans if not span.prompts]
    assert max(span.decoded / span.steps for span in steps) == 24
    assert max(span.context / span.decoded for span in steps) > 4000
    true = sum(span.steps * ENGINE.step(round(span.decoded / span.steps), span.context / span.steps) for span in steps)
    assert sum(span.seconds for span in steps) == pytest.approx(true, rel=0.05)


@pytest.mark.parametrize("longest", [Arrival(4000, 100), Arrival(600, 3000), Arrival(20_000, 100)])
def test_a_pool_is_filled_whether_prompts_or_replies_are_long(longest):
    server = replace(ENGINE, pool=30_000, chunk=None, preempts=False, caches=False)
    timings = probed(server, replace(REQUEST, longest=longest))
    assert 24_000 < timings.pool_tokens <= 30_000
    assert (timings.prompt_chunk, timings.cached_tokens) == (None, 0)


def test_requests_with_threads_of_their_own_share_no_steps():
    timings = probed(Threads(6, 0.05, 1e-4, 0.01))
    assert (timings.slots, timings.prompts_in_parallel, timings.prompt_chunk) == (6, True, None)


def replayed(server, turns, **changes):
    return replay(Outside(server, CHATS), replace(REQUEST, replay=tuple(turns), **changes))


def test_a_turn_waits_for_its_time_and_for_the_pause_after_the_reply_before_it():
    reply = Arrival(10, 101)  # takes 1.1 s
    turns = [Turn(0, reply), Turn(0.2, reply, after=0, pause=2), Turn(0.5, reply), Turn(9, reply, after=1)]
    first, second, unrelated, third = replayed(Threads(4, 0.1, 0, 0.01), turns).replies
    assert second.due == pytest.approx(first.ended + 2, abs=0.01)
    assert (unrelated.due, third.due) == pytest.approx((0.5, 9))


def test_a_queue_counts_from_when_a_request_was_due():
    result = replayed(Threads(1, 1, 0, 0), [Turn(0, Arrival(10, 1))] * 4, time_to_first_token=2.5)
    assert [reply.good for reply in result.replies] == [True, True, False, False]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_server_that_slows_as_it_runs_is_seen(factor):
    server = Threads(4, 0.1, 0, 0.01, slows=(60, factor))
    result = replayed(server, (Turn(at, Arrival(64, 16)) for at in range(120)), time_per_output_token=0.015)
    assert result.slowdown == pytest.approx(factor, rel=0.1)
    assert result.attainment == pytest.approx(1 / factor, abs=0.03)


def test_a_pool_that_reserves_nothing_for_replies_is_not_counted_with_them():
    arrivals = tuple(Arrival(400, reply) for reply in (20, 40, 400))
    request = TrafficRequest(arrivals, confirm=0, run_timeout=100)
    timings = measure(Outside(replace(ENGINE, pool=6000, caches=False), arrivals), request).timings
    assert timings["preempts"]
    assert timings["pool_tokens"] == pytest.approx(6000, rel=0.1)
