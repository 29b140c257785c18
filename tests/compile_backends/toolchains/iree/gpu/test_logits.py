"""The modules that are written for GPUs, compiled for this machine's CPU, against transformers."""

import random

import ml_dtypes
import numpy as np
import pytest
import torch

from compile_backends.toolchains.iree.runtime.engine import Generation
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, load_engine, on_cpu
from tests.support.oracle import Oracle

BIASED = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False, "hidden_size": 84}
MISTRAL = {"model_type": "mistral", "sliding_window": 21}
QWEN_3 = {"model_type": "qwen3", "head_dim": 24, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}

# Each compile takes seconds, so each case varies several things. The tolerance is that of the narrowest activations.
CASES = {
    "defaults": ({}, {"context_bucket": 64}, 0.03),
    "mistral, fp32, tp 2, odd pages": (
        MISTRAL,
        {"dtype": "fp32", "tp_degree": 2, "block_seq_stride": 24, "context_bucket": 50, "prefill_chunk": 45},
        2e-4,
    ),
    "qwen 3, mx6, plain": (QWEN_3, {"dtype": "mx6", "attention": "plain", "projections": "fused"}, 0.03),
    "biased, nf4": (BIASED, {"dtype": "nf4", "kv_dtype": "int8", "prefill_logits": "all", "block_seq_stride": 48}, 0.2),
    "fp8": ({}, {"dtype": "fp8", "kv_dtype": "fp8", "layers": "unrolled"}, 1.5),
}


def oracle_for(folder, dtype):
    """In fp8, the layers' weights and their inputs are rounded row by row, and the embedding is int8."""
    if dtype != "fp8":
        return Oracle(folder, dtype)

    def rounded(x):
        scale = x.abs().amax(-1, keepdim=True) / 240
        return torch.from_numpy((x / scale).numpy().astype(ml_dtypes.float8_e4m3fnuz).astype("f4")) * scale

    oracle = Oracle(folder)
    oracle.model.lm_head.weight.copy_(Oracle(folder, "int8").model.lm_head.weight)
    for module in oracle.model.model.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.copy_(rounded(module.weight))
            module.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    return oracle


@pytest.mark.parametrize(("model", "knobs", "tolerance"), CASES.values(), ids=CASES)
def test_logits_agree_with_transformers(tmp_path, model, knobs, tolerance):
    folder = write_checkpoint(tmp_path / "model", **model)
    gpu = backend_for(folder, device="mi300x", workload={"input_tokens": 200, "output_tokens": 20})
    engine = load_engine(*on_cpu(gpu, batch_size=4, **knobs), tmp_path)
    oracle, generator = oracle_for(folder, knobs.get("dtype", "fp16")), random.Random(0)
    generator.shuffle(engine.free_pages)

    def check(batch, logits):
        actual = engine.model.to_host(logits, len(batch))
        expected = np.stack([oracle.logits(generation.tokens)[-1] for generation in batch])
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)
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
