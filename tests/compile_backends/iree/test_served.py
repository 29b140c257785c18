"""The server's engine on compiled modules, and the knobs and memory of a served study."""

import random
from dataclasses import replace

import numpy as np
import pytest

from compile_backends.iree import plans
from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.runtime.served import ContinuousBatcher
from compile_backends.iree.runtime.settings import SchedulerSettings
from search_spaces.study_file.space_parser import parse_space
from tests.support.iree import backend_for, config_for, load_engine
from tests.support.jobs import Job, Queue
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
