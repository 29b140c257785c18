"""The server's engine on compiled modules, and the knobs and memory of a served study."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.jobs import Job, Queue
from compile_backends.iree import plans
from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.runtime.scheduler import PagePool, StepScheduler
from compile_backends.iree.runtime.served import ContinuousBatcher
from compile_backends.iree.runtime.settings import SchedulerSettings
from search_spaces.study_file.space_parser import parse_space
from tests.support.iree import backend_for, config_for, load_engine
from tests.support.oracle import Oracle

WORKLOAD = {"input_tokens": 24, "output_tokens": 8}


def served(model, **fields):
    return IreeBackend(replace(backend_for(model, **fields).subject, served=True))


@pytest.mark.parametrize("knobs", [{"weight_layout": "panels", "tile_rows": 2}, {"attention": "plain"}], ids=str)
def test_chunks_reuse_and_preemption_change_no_logit(tiny_llama, tmp_path, knobs):
    backend = served(tiny_llama, workload=WORKLOAD)
    config = config_for(backend, dtype="fp32", batch_size=3, block_seq_stride=16, prefill_chunk=40, **knobs)
    batcher = ContinuousBatcher(
        load_engine(backend, config, tmp_path), plans.scheduler_settings(backend.subject, config)
    )
    tokens, seen = random.Random(0).choices(range(256), k=100), {}

    def job(prompt, wanted):
        rows = []
        seen[made := Job(prompt, wanted, lambda logits: rows.append(logits.copy()) or int(logits.argmax()))] = rows
        return made

    jobs = [job(tokens[:17], 30), job(tokens[:20], 30), job(tokens[50:55], 40), job(tokens[:80], 16), job([7], 2)]
    batcher.run(Queue(jobs))
    assert batcher.longest_sequence == 96
    assert jobs[1].reused_tokens == 16
    assert batcher.cache_use().preemptions > 0
    assert batcher.cache_use().fraction == 0
    oracle = Oracle(tiny_llama)
    for done, rows in seen.items():
        expected = oracle.logits(done.prompt + done.tokens[:-1])[len(done.prompt) - 1 :]
        np.testing.assert_allclose(rows, expected, atol=2e-3)


def test_only_a_served_study_has_the_new_knob_and_its_space_is_legal(tiny_llama):
    assert "prefix_caching" not in config_for(backend_for(tiny_llama))
    backend = served(tiny_llama)
    space = parse_space(backend.knobs(), backend.recommended_space())
    assert space.dimensions["prefill_chunk"] == (32, 64, 128, 256)
    assert not [reason for choice in space.choices() for reason in backend.why_illegal(space.complete(choice))]


@pytest.mark.parametrize(
    ("knobs", "expected"),
    [
        ({"batch_size": 32, "weight_layout": "panels"}, SchedulerSettings(128, None, True)),
        ({"batch_size": 4, "prefill_chunk": 8}, SchedulerSettings(16, 32 * 24, True)),
        ({"batch_size": 1}, SchedulerSettings(24, 24 * 24, True)),
    ],
)
def test_the_export_of_a_plain_study_stays_within_its_trial(tiny_llama, knobs, expected):
    backend = backend_for(tiny_llama, workload=WORKLOAD)
    assert plans.scheduler_settings(backend.subject, config_for(backend, **knobs)) == expected


def test_a_served_study_predicts_the_activations_of_one_step(tiny_llama):
    backend = served(tiny_llama, workload={"input_tokens": 1000, "output_tokens": 8})
    config = config_for(backend, batch_size=16, prefill_chunk=100, prefix_caching=False)
    assert plans.scheduler_settings(backend.subject, config).step_prompt_tokens == 100
    assert not plans.scheduler_settings(backend.subject, config).prefix_caching
    assert 100 + 16 <= 16 * backend.settings(config).prefill_chunk < 100 + 2 * 16


# The server's scheduler and page pool, with a stand-in for the model that checks every slot that it reads.

PAGE = 4


class Simulation:
    """A slot of its cache holds the whole prefix that it was computed from."""

    def __init__(self, pages=100, batch=4, chunk=8, pairs=None, reuse=True):
        self.pool, self.cache, self.steps = PagePool(range(pages), PAGE, prefix_caching=reuse), {}, []
        runtime = SimpleNamespace(batch_size=batch, prompt_multiple=1)
        self.scheduler = StepScheduler(self.pool, runtime, SchedulerSettings(chunk, pairs, reuse))

    def run(self, *jobs):
        queue = Queue(jobs)
        while step := self.scheduler.next_step(queue):
            self.steps.append({jobs.index(stream.job): count for stream, count in step.items()})
            for stream, count in step.items():
                self._compute(stream, count)
        assert all(job.finished for job in jobs)
        assert self.pool.available == self.pool.size
        return [job.reused_tokens for job in jobs]

    def _compute(self, stream, count):
        start, stream.cached = stream.cached, stream.cached + count
        for position in range(stream.cached):
            slot = stream.pages[position // PAGE], position % PAGE
            if position >= start:
                self.cache[slot] = stream.tokens[: position + 1]
            assert self.cache[slot] == stream.tokens[: position + 1]
        if not stream.pending:
            stream.tokens.append(0)
            stream.job.add(0)


def test_a_long_prompt_goes_in_chunks_while_others_decode():
    (simulation := Simulation()).run(Job([1, 1], 5), Job([2] * 20, 1), Job([3] * 3, 1))
    assert simulation.steps == [{0: 2, 1: 6}, {0: 1, 1: 8}, {0: 1, 1: 6, 2: 2}, {0: 1, 2: 1}, {0: 1}]


def test_chunks_shrink_as_the_context_grows_if_attention_needs_memory():
    (simulation := Simulation(pairs=60)).run(Job([1] * 20, 1))
    assert max(step[0] for step in simulation.steps) == 3


def test_a_shared_prefix_is_computed_once_even_by_requests_that_arrive_together():
    def jobs():
        return [Job([1] * 9 + [n], 2) for n in range(3)]

    assert Simulation(chunk=100).run(*jobs()) == [0, 8, 8]
    assert Simulation(reuse=False).run(*jobs()) == [0, 0, 0]


def test_a_prefix_is_shared_only_within_its_scope():
    jobs = [Job([1] * 9, 1, prefix_scope=scope) for scope in (b"a", b"b", b"", b"a", b"b")]
    assert Simulation(chunk=100).run(*jobs) == [0, 0, 0, 8, 8]


def test_the_next_turn_of_a_chat_reuses_the_reply():
    (simulation := Simulation()).run(Job([1] * 5, 8))
    assert simulation.run(Job([1] * 5 + [0] * 8 + [2], 1)) == [12]


def test_the_least_recently_used_prefix_is_evicted_from_its_end():
    simulation = Simulation(pages=6, batch=1)
    assert simulation.run(*(Job([n] * 9, 1) for n in (1, 2, 1, 3, 1, 2))) == [0, 0, 8, 0, 8, 4]
    assert Simulation(pages=4, batch=1).run(*(Job([n] * 9, 1) for n in (1, 2, 1))) == [0, 0, 4]


def test_when_pages_run_out_the_youngest_waits():
    (simulation := Simulation(pages=4)).run(Job([1], 14), Job([2], 14))
    assert simulation.scheduler.preemptions == 1
    assert [0 in step for step in simulation.steps] == [True] * 14 + [False] * 7


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    requests=st.lists(
        st.tuples(st.integers(0, 12), st.lists(st.integers(0, 1), min_size=1, max_size=6), st.integers(1, 10))
    ),
    pages=st.integers(7, 12),
    batch=st.integers(1, 5),
    chunk=st.integers(1, 20),
    pairs=st.sampled_from([None, 30]),
    reuse=st.booleans(),
)
def test_every_request_finishes_and_reads_only_its_own_prefix(requests, pages, batch, chunk, pairs, reuse):
    simulation = Simulation(pages, batch, chunk, pairs, reuse)
    simulation.run(*(Job([1] * shared + own, wanted) for shared, own, wanted in requests))
    assert all(len(step) <= batch and sum(step.values()) < chunk + batch for step in simulation.steps)
