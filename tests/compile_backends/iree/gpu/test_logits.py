"""The modules that are written for GPUs, compiled for this machine's CPU, against transformers."""

import random

import numpy as np
import pytest

from compile_backends.iree.runtime.engine import Generation
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, load_engine, on_cpu
from tests.support.oracle import Oracle

MISTRAL = {"model_type": "mistral", "sliding_window": 21, "tie_word_embeddings": False, "hidden_size": 84}
QWEN_3 = {"model_type": "qwen3", "head_dim": 24, "attention_bias": True}

# Each compile takes seconds, so each case varies several things. The tolerance is that of the narrowest activations:
# the oracle's weights are rounded as ours are, except in fp8, which `test_formats.py` checks exactly.
CASES = {
    "defaults": ({}, {"context_bucket": 64}, 0.03),
    "mistral, mx6, tp 2, odd pages": (
        MISTRAL,
        {"dtype": "mx6", "kv_dtype": "int8", "tp_degree": 2, "block_seq_stride": 24, "context_bucket": 50},
        0.2,
    ),
    "qwen 3, nf4, plain": (
        QWEN_3,
        {"dtype": "nf4", "attention": "plain", "projections": "fused", "block_seq_stride": 48, "prefill_chunk": 45},
        0.03,
    ),
    "fp8": ({}, {"dtype": "fp8", "kv_dtype": "fp8", "prefill_logits": "all", "layers": "shared"}, 2),
}


@pytest.mark.parametrize(("model", "knobs", "tolerance"), CASES.values(), ids=CASES)
def test_logits_agree_with_transformers(tmp_path, model, knobs, tolerance):
    folder = write_checkpoint(tmp_path / "model", **model)
    gpu = backend_for(folder, device="mi300x", workload={"input_tokens": 200, "output_tokens": 20})
    engine = load_engine(*on_cpu(gpu, batch_size=4, **knobs), tmp_path)
    dtype = knobs.get("dtype", "fp16")
    oracle, generator = Oracle(folder, "fp32" if dtype == "fp8" else dtype), random.Random(0)
    generator.shuffle(engine.free_pages)

    def check(batch, logits):
        actual = engine.model.to_host(logits, len(batch))
        expected = np.stack([oracle.logits(generation.tokens)[-1] for generation in batch])
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)
        assert (actual - expected).std() < tolerance / 4
        assert engine.extend(batch, logits) == actual.argmax(axis=1).tolist()

    def admit(*lengths):
        batch = [Generation(generator.choices(range(259), k=length)) for length in lengths]
        for ready, logits in engine.prefill(batch):
            check(ready, logits)
        assert [len(generation.tokens) - 1 for generation in batch] == list(lengths)
        return batch

    running = admit(1, 46, 62, 190)  # decoding takes these over the ends of pages and of buckets
    for step in range(5):
        if step == 2:  # one leaves, and later another takes its pages
            engine.release(running.pop(1))
        if step == 3:
            running += admit(31)
        check(running, engine.decode(running))
