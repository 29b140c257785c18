"""Speculation saves steps, and changes no reply."""

import random
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.jobs import Job, Queue
from compile_backends.iree import plans
from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.runtime.guessers import continuation
from compile_backends.iree.runtime.served import ContinuousBatcher
from compile_backends.runtime.serving.sampling import sampler_for
from compile_backends.runtime.serving.schema import Parameters
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, config_for, load_engine
from tests.support.oracle import Oracle

KNOBS = {"dtype": "fp32", "weight_layout": "panels", "tile_rows": 2, "block_seq_stride": 16, "batch_size": 3}
TOKENS = random.Random(0).choices(range(256), k=100)


def served(model, **changes):
    subject = backend_for(model, workload={"input_tokens": 24, "output_tokens": 8}).subject
    return IreeBackend(replace(subject, served=True, **changes))


def batcher_for(model, folder, draft=None, **knobs):
    """Also returns the names of the model's calls, as they are made."""
    backend, calls = served(model), []
    config = config_for(backend, **KNOBS | knobs)
    engine = load_engine(backend, config, folder)
    call = engine.model.call
    engine.model.call = lambda name, *arguments: calls.append(name) or call(name, *arguments)
    drafter = draft and load_engine(served(draft), config, folder)
    return ContinuousBatcher(engine, plans.scheduler_settings(backend.subject, config), drafter), calls


def crowd(sampler=lambda _: None):
    """They share a prefix, repeat themselves, and need more pages than there are."""
    shapes = [(TOKENS[:17], 30), (TOKENS[:20], 30), (TOKENS[50:53] * 4, 40), (TOKENS[:80], 16), ([7], 2), ([9], 1)]
    return [Job(prompt, wanted, sampler(number)) for number, (prompt, wanted) in enumerate(shapes)]


@pytest.fixture(params=["ngram", "the model itself", "another model"])
def speculating(request, tiny_llama, tmp_path):
    draft = {"ngram": None, "the model itself": tiny_llama}.get(request.param, tmp_path / "draft")
    if request.param == "another model":
        write_checkpoint(draft, num_hidden_layers=1)
    return batcher_for(tiny_llama, tmp_path, draft, speculation="ngram", prefill_chunk=7)[0]


def test_greedy_replies_are_those_of_transformers(speculating, tiny_llama):
    speculating.run(Queue(jobs := crowd()))
    assert speculating.cache_use().preemptions > 0
    assert speculating.cache_use().fraction == 0
    oracle = Oracle(tiny_llama)
    for job in jobs:
        assert len(job.tokens) == job.max_tokens
        assert job.tokens == oracle.logits(job.prompt + job.tokens[:-1])[len(job.prompt) - 1 :].argmax(axis=1).tolist()


def test_sampled_replies_are_those_without_speculation(speculating, tiny_llama, tmp_path):
    def replies(batcher):
        jobs = crowd(lambda seed: sampler_for(Parameters(temperature=0.7, seed=seed, frequency_penalty=0.1), 0))
        batcher.run(Queue(jobs))
        return [job.tokens for job in jobs]

    assert replies(speculating) == replies(batcher_for(tiny_llama, tmp_path)[0])


def test_right_guesses_save_steps_also_behind_a_reused_prefix(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr("compile_backends.iree.runtime.guessers._LEAST_CHANCE", 0)
    batcher, calls = batcher_for(tiny_llama, tmp_path, tiny_llama, speculation="ngram", num_speculative_tokens=4)
    for reused in (0, 16):
        calls.clear()
        batcher.run(Queue([job := Job(TOKENS[:20], 41)]))
        assert job.reused_tokens == reused
        assert calls.count("prefill") + calls.count("decode") == 1 + 40 / 5


def test_a_reply_that_ends_among_right_guesses_asks_its_sampler_no_more(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr("compile_backends.iree.runtime.guessers._LEAST_CHANCE", 0)
    rows = []

    def until_the_third(logits):
        rows.append(logits)
        if len(rows) == 3:
            job.max_tokens = 3
        return int(np.argmax(logits))

    job = Job(TOKENS[:20], 40, until_the_third)
    batcher_for(tiny_llama, tmp_path, tiny_llama, speculation="ngram")[0].run(Queue([job]))
    assert len(rows) == len(job.tokens) == 3


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([1], []),
        ([1, 2, 3], []),
        ([1, 1], [1]),
        ([1, 2, 3, 1], [2]),
        ([1, 2, 3, 4, 5, 9, 2, 8, 1, 2], [3, 4, 5]),  # the longer match, although the other is later
        ([1, 5, 1, 6, 1], [6]),
        ([1, 2] * 4, [1, 2, 1, 2, 1, 2, 1, 2]),
    ],
)
def test_an_ngram_guess_is_what_followed_the_longest_match(tokens, expected):
    assert continuation(tokens, 8) == expected


def test_a_draft_is_built_and_counted_in_the_memory(tiny_llama, tmp_path):
    backend, draft = served(tiny_llama), write_checkpoint(tmp_path / "draft", num_hidden_layers=1)
    config = config_for(backend, **KNOBS, speculation="draft", draft_model=str(draft))
    assert backend.why_illegal(config) == []
    assert [step.name for step in backend.build_steps(config, backend.probe())][2:] == ["draft_module", "draft_weights"]
    alone = served(draft).memory_profile(config_for(backend, **KNOBS | {"dtype": "int8", "kv_dtype": "fp32"}))
    plain, both = backend.memory_profile(config_for(backend, **KNOBS)), backend.memory_profile(config)
    assert (both.weights, both.kv_cache) == (plain.weights + alone.weights, plain.kv_cache + alone.kv_cache)


@pytest.mark.parametrize(
    ("knobs", "draft", "reason"),
    [
        ({"speculation": "ngram", "weight_layout": "rows"}, None, "needs weight_layout: panels"),
        ({"speculation": "draft"}, None, "needs a draft_model"),
        ({"speculation": "draft"}, {"vocab_size": 1000}, "its vocabulary is not the model's"),
    ],
)
def test_what_cannot_speculate_is_refused(tiny_llama, tmp_path, knobs, draft, reason):
    backend = served(tiny_llama)
    named = {"draft_model": str(write_checkpoint(tmp_path, **draft))} if draft else {}
    (found,) = backend.why_illegal(config_for(backend, **{"weight_layout": "panels"} | knobs | named))
    assert reason in found


def test_only_real_text_brings_speculation_into_the_recommended_space(tiny_llama):
    assert "speculation" not in config_for(backend_for(tiny_llama))
    assert "speculation" not in served(tiny_llama).recommended_space()
    assert served(tiny_llama, has_real_text=True).recommended_space()["speculation"] == ["none", "ngram"]
