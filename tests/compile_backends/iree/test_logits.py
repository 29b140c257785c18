"""The compiled model against transformers."""

import random

import numpy as np
import pytest

from compile_backends.iree.runtime.engine import Generation
from search_spaces.machine import Machine
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, build, config_for, load_engine
from tests.support.oracle import Oracle

LLAMA_3 = {
    "rope_theta": 500.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
BIASED = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False, "hidden_size": 84}
MISTRAL = {"model_type": "mistral", "sliding_window": 21, "shards": 3}
QWEN_2 = {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 19, "max_window_layers": 1}
QWEN_3 = {"model_type": "qwen3", "head_dim": 24, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}
ONE_KV_HEAD = {"num_attention_heads": 4, "num_key_value_heads": 1}
PANELS = {"weight_layout": "panels"}

# Each compile takes seconds, so each case varies several things. The tolerance is that of the KV cache's format,
# or of nf4's levels in fp16: the oracle's weights are rounded as ours are.
CASES = {
    "baseline": ({}, {"batch_size": 4}, 0.02),
    "llama 3, plain": (
        LLAMA_3,
        {"dtype": "fp32", "attention": "plain", "block_seq_stride": 48, "prefill_chunk": 20},
        2e-4,
    ),
    "mistral, fused, tp 3": (MISTRAL, {"dtype": "fp32", "tp_degree": 3, "block_seq_stride": 16}, 2e-4),
    "qwen 2, mx6 rows": (
        QWEN_2,
        {"dtype": "mx6", "weight_layout": "rows", "kv_dtype": "fp32", "attention": "plain"},
        2e-4,
    ),
    "qwen 3, nf4 rows": (
        QWEN_3,
        {"dtype": "nf4", "weight_layout": "rows", "kv_dtype": "int8", "projections": "fused"},
        0.2,
    ),
    "biased, tp 2": (
        BIASED,
        {**PANELS, "dtype": "fp32", "tp_degree": 2, "prefill_chunk": 7, "sampling": "device"},
        2e-4,
    ),
    "copied KV head, tp 3": (ONE_KV_HEAD, {**PANELS, "dtype": "fp32", "tp_degree": 3, "layers": "unrolled"}, 2e-4),
    "mistral, bf16": (
        MISTRAL,
        {**PANELS, "dtype": "bf16", "block_seq_stride": 48, "panel_width": 32, "tile_rows": 3},
        0.15,
    ),
    "qwen 2, int8": (QWEN_2, {"dtype": "int8", "kv_dtype": "int8", "prefill_logits": "all", "tile_rows": 2}, 0.2),
    "qwen 3, mx6": (QWEN_3, {"dtype": "mx6", "kv_dtype": "fp32", "block_seq_stride": 16, "tile_rows": 3}, 2e-4),
    "biased, nf4": (BIASED, {"dtype": "nf4", "kv_dtype": "fp32", "allocator": "caching", "tile_rows": 3}, 0.01),
    "qwen 2, mx6 × int16, tp 2": pytest.param(
        QWEN_2,
        {"dtype": "mx6", "activations": "int16", "kv_dtype": "fp32", "tp_degree": 2, "tile_rows": 2},
        0.01,
        marks=pytest.mark.skipif(not Machine.here().has_avx2, reason="needs AVX2"),
    ),
}


@pytest.mark.parametrize(("model", "knobs", "tolerance"), CASES.values(), ids=CASES)
def test_logits_agree_with_transformers(tmp_path, model, knobs, tolerance):
    folder = write_checkpoint(tmp_path / "model", **model)
    backend = backend_for(folder, workload={"input_tokens": 300, "output_tokens": 20})
    config = config_for(backend, **{"batch_size": 4} | knobs)
    engine, oracle = load_engine(backend, config, tmp_path), Oracle(folder, config["dtype"])
    generator = random.Random(0)
    generator.shuffle(engine.free_pages)

    def new(length):
        return Generation(generator.choices(range(259), k=length))

    def check(batch, logits):
        actual = engine.model.to_host(logits)[: len(batch)]
        expected = np.stack([oracle.logits(generation.tokens)[-1] for generation in batch])
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)
        assert engine.extend(batch, logits) == actual.argmax(axis=1).tolist()

    def admit(*batch):
        finished = []
        for ready, logits in engine.prefill(batch):
            check(ready, logits)
            finished += ready
        assert set(finished) == set(batch)
        return list(batch)

    # Decoding takes these over the page boundaries of every stride, and the last past one span of scores.
    running = admit(new(1), new(46), new(94), new(287))
    for step in range(6):
        if step == 2:  # one leaves, and later another takes its pages while the rest are mid-decode
            engine.release(running.pop(1))
        if step == 3:
            running += admit(new(31))
        check(running, engine.decode(running))


def test_both_perplexities_agree_with_transformers(tmp_path):
    folder = write_checkpoint(tmp_path / "model", **QWEN_3 | {"attention_bias": True, "shards": 2})
    backend, generator = backend_for(folder), random.Random(0)
    config = config_for(backend, dtype="fp32", tile_rows=2, **PANELS)
    windows = [generator.choices(range(259), k=length) for length in (200, 30, 2)]
    steps = [*backend.build_steps(config, backend.probe()), backend.reference_step(windows)]
    found = build(backend, [*steps, backend.score_step(config, windows)], tmp_path).perplexities
    expected = pytest.approx(Oracle(folder).perplexity(windows), rel=1e-4)
    assert found == {"reference": expected, "score": expected}
