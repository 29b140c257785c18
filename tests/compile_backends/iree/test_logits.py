"""The compiled model against transformers."""

import random
from dataclasses import replace

import numpy as np
import pytest

from compile_backends.iree.backend import IreeBackend
from compile_backends.iree.model.plan import VectorPlan
from compile_backends.iree.runtime.engine import Generation
from compile_backends.iree.weights.codecs import NF4_LEVELS, nf4_codes
from compile_backends.iree.weights.integer_codecs import INTEGER_CODECS
from compile_backends.iree.weights.layout import MatrixLayout
from search_spaces.machine import Machine
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, build, compiled_product, config_for, load_engine
from tests.support.oracle import Oracle, rounded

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


# The CPU's integer products against the same rounding in numpy, and the rules of the `activations` knob.

HERE = Machine.here()
OUTPUTS, INPUTS = 75, 1100  # neither is whole panels or blocks, and the inputs are several spans
BLOCKS = {"mx6": 32, "nf4": 64}


def stored_weights(weight, dtype):
    if dtype != "nf4":
        return rounded(weight, dtype)
    codes, scales = nf4_codes(np.pad(weight, [(0, 0), (0, -INPUTS % 64)]))
    return (np.rint(NF4_LEVELS * 127)[codes] / 127 * scales.repeat(64, axis=1))[:, :INPUTS]


def rounded_inputs(x, dtype, plan):
    has_short_sums, top = plan.activations == "int8" and not plan.has_vnni, 127 if plan.activations == "int8" else 32767
    block = 32 if has_short_sums else BLOCKS.get(dtype, min(plan.activation_block, 128))  # 256 do not divide these
    blocks = np.pad(x, [(0, 0), (0, -INPUTS % block)]).reshape(len(x), -1, block)
    largest = np.abs(blocks).max(axis=2)
    if has_short_sums:
        pairs = np.abs(blocks).reshape(len(x), -1, 8, 2, 2).sum(axis=4)
        room = 538 if dtype == "mx6" else 250
        largest = np.maximum(pairs.max(axis=(2, 3)), pairs.sum(axis=2).max(axis=2) * np.float32(top / room))
    largest = np.maximum(largest, np.float32(1e-30))[..., None]
    return (np.rint(blocks * (np.float32(top) / largest)) * largest.astype("f8") / top).reshape(len(x), -1)[:, :INPUTS]


@pytest.mark.parametrize(
    ("dtype", "activations", "vnni", "register_bits", "width"),
    [
        ("int8", "int8", True, 256, 8),
        ("int8", "int8", True, 512, 64),  # with long blocks
        ("int8", "int8", False, 256, 16),
        ("int8", "int16", False, 512, 32),
        ("mx6", "int8", True, 512, 32),
        ("mx6", "int8", False, 512, 32),
        ("mx6", "int16", False, 256, 16),
        ("nf4", "int8", True, 512, 16),
        ("nf4", "int8", False, 256, 8),
        ("nf4", "int16", False, 256, 16),
    ],
)
def test_a_product_is_exact_for_its_rounded_operands(tiny_llama, dtype, activations, vnni, register_bits, width):
    if not (HERE.has_vnni if vnni else HERE.has_avx2):
        pytest.skip("this CPU lacks the instructions")
    plan = VectorPlan(3, activations, register_bits if HERE.has_avx512 else 256, vnni, 256 if width == 64 else 64)
    layout = MatrixLayout(("o",), OUTPUTS, INPUTS, INTEGER_CODECS[dtype], width)
    product = compiled_product(layout, plan, backend_for(tiny_llama).subject.device)
    generator = np.random.default_rng(0)
    weight = generator.standard_t(3, (OUTPUTS, INPUTS)).astype(np.float32)
    # The first rows give the largest sums that the integers must hold. mx6's largest level is 7.5.
    weight[0], weight[1], weight[2, :64] = 7.5, -7.5, 0
    for rows in (1, 2, 3, 5, 52, 600):
        # Sums of 256ths are exact in any order, so both sides round a near tie the same way.
        x = np.rint(generator.standard_t(2, (rows, INPUTS)) * 256).astype(np.float32) / 256
        x[0, :64], x[0, 64:128], x[-1, 200] = -3, 0, 1e4
        x[0, 256:288] = [5, 5, *[0] * 30]  # a pair whose products could saturate
        x[0, 288:320] = [17.35, 15.51, 0, 0, *[15.51, 15.51, 0, 0] * 7]  # all in one half of a lane, and rounded up
        inputs = rounded_inputs(x, dtype, plan)
        error = np.abs(product(x, weight) - inputs @ stored_weights(weight, dtype).T)
        assert (error <= 1e-5 * np.abs(x) @ np.abs(weight).T).all()


def backend_on(model, **features):
    subject = backend_for(model).subject
    return IreeBackend(replace(subject, machine=Machine(2, 2, 1 << 34, **{"has_avx512": False} | features)))


@pytest.mark.parametrize(
    ("features", "searched", "refused"),
    [
        ({}, None, ["int16", "int8"]),
        ({"has_avx2": True}, ["int8", "int16"], []),
    ],
)
def test_only_instructions_that_the_cpu_has_are_used(tiny_llama, features, searched, refused):
    backend = backend_on(tiny_llama, **features)
    assert backend.recommended_space().get("activations") == searched
    configs = {name: config_for(backend, dtype="int8", activations=name) for name in ("fp32", "int16", "int8")}
    assert [name for name, config in configs.items() if backend.why_illegal(config)] == refused


def test_a_target_of_the_users_own_gets_neither_avx512_nor_vnni(tiny_llama):
    backend = backend_on(tiny_llama, has_avx2=True, has_avx512=True, has_vnni=True)
    config = config_for(backend, dtype="nf4", activations="int8")
    assert backend.plan(config).vectors == VectorPlan(6, "int8", 512, has_vnni=True)
    own_target = config | {"--iree-llvmcpu-target-cpu": "x86-64-v3"}
    assert backend.plan(own_target).vectors == VectorPlan(6, "int8", 256, has_vnni=False)
