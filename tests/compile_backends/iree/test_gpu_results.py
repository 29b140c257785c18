"""The modules that are written for GPUs, compiled for this machine's CPU, against transformers and ml_dtypes."""

import random

import iree.compiler
import iree.runtime
import numpy as np
import pytest

from benchmarks.jobs import Job, Queue
from compile_backends.iree.kernels.gpu.bytes import from_byte, to_bytes
from compile_backends.iree.kernels.gpu.linear import GpuLinear
from compile_backends.iree.kernels.operands import Matrix
from compile_backends.iree.mlir.module import Module
from compile_backends.iree.mlir.tensors import TensorType, compute
from compile_backends.iree.mlir.values import F32, I8
from compile_backends.iree.runtime.engine import Generation
from compile_backends.iree.runtime.served import ContinuousBatcher
from compile_backends.iree.runtime.settings import (
    SchedulerSettings,
)
from compile_backends.iree.targets import target_flags
from compile_backends.iree.weights.codecs import CODECS, FLOAT8
from compile_backends.iree.weights.layout import MatrixLayout
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, config_for, load_engine, on_cpu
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

TOKENS = random.Random(0).choices(range(256), k=200)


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


def rounded(x, variant):
    scales = np.abs(x).max(axis=1, keepdims=True) / np.float32(variant.largest)
    return (x / scales).astype(variant.numpy_type).astype(np.float32) * scales


@pytest.mark.parametrize("name", FLOAT8)
def test_fp8_rounds_and_multiplies_as_ml_dtypes_does(tiny_llama, name):
    variant, module, square = FLOAT8[name], Module(), TensorType((32, 32), F32)
    layout = MatrixLayout(("q",), 32, 32, CODECS[name], 0)

    def round_trip(x):
        return compute("mk,m->mk", lambda code, scale: from_byte(code, scale, name), *to_bytes(x, name))

    def project(x, **arrays):
        return GpuLinear(F32, 0, 1).project(x, Matrix(layout, arrays))

    module.export("round_trip", round_trip, x=square)
    module.export("project", project, x=square, words=TensorType((32, 32), I8), scales=TensorType((32, 1), F32))
    flags = target_flags(backend_for(tiny_llama).subject.device, 1)
    compiled = iree.runtime.load_vm_flatbuffer(
        iree.compiler.compile_str(str(module), extra_args=flags), driver="local-sync"
    )

    # Every code, and the points a third and a half of the way to the next, with both signs.
    levels = np.arange(127, dtype=np.uint8).view(variant.numpy_type).astype(np.float32)
    between = np.concatenate([levels[:-1] + np.diff(levels) * share for share in (0, 1 / 3, 1 / 2)])
    x = np.resize(np.concatenate([between, -between]), (32, 31))
    x = np.hstack([x, np.full((32, 1), variant.largest)]).astype(np.float32)
    np.testing.assert_allclose(compiled.round_trip(x).to_host(), rounded(x, variant), rtol=1e-6)

    weights = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    product = compiled.project(x, *CODECS[name].encode(weights)).to_host()
    np.testing.assert_allclose(product, rounded(x, variant) @ rounded(weights, variant).T, atol=2e-3)


@pytest.mark.parametrize(
    ("device", "codec"), [("mi300x", "fp8_fnuz"), ("mi355x", "fp8_fn"), ("h100", "fp8_fn"), ("a100-80gb", None)]
)
def test_fp8_is_the_variant_that_the_gpu_has_or_is_refused(tiny_llama, device, codec):
    backend = backend_for(tiny_llama, device=device)
    config = config_for(backend, dtype="fp8", kv_dtype="fp8")
    assert ("fp8" in backend.recommended_space()["dtype"]) == bool(codec)
    if codec:
        assert not backend.why_illegal(config)
        assert backend.plan(config).weights.dtype == backend.plan(config).kv_dtype == codec
    else:
        assert ["needs fp8 instructions" in reason for reason in backend.why_illegal(config)] == [True, True]


def engine_for(model, folder, context, **knobs):
    gpu = backend_for(model, device="mi300x", workload={"input_tokens": context - 8, "output_tokens": 8})
    return load_engine(*on_cpu(gpu, batch_size=4, context_bucket=32, **knobs), folder)


def assert_greedy(oracle, prompt, tokens):
    """Each token is the oracle's likeliest, or as likely within the error of fp16."""
    logits = oracle.logits(prompt + tokens[:-1])[len(prompt) - 1 :]
    assert (logits.max(axis=1) - logits[range(len(tokens)), tokens]).max() < 0.03


def watched(engine):
    """Records the uploads, the calls, and the moments at which the host reads a download."""
    events, model = [], engine.model
    upload, call, start_download = model.to_device, model.call, model.start_download

    def noted(name, function):
        return lambda *arguments: events.append(name or arguments[0]) or function(*arguments)

    model.to_device, model.call = noted("upload", upload), noted(None, call)
    model.start_download = lambda *arguments: noted("read", start_download(*arguments))
    return events


@pytest.mark.parametrize(("sampling", "uploads"), [("device", 3), ("host", 69)])
def test_a_step_uploads_once_at_most_and_greedy_steps_are_queued_before_the_last_is_read(
    tiny_llama, tmp_path, sampling, uploads
):
    engine = engine_for(tiny_llama, tmp_path, 128, sampling=sampling)
    events, prompts, lengths = watched(engine), [TOKENS[:30], TOKENS[40:45], TOKENS[50:100]], [70, 9, 70]
    replies = [[] for _ in prompts]
    for tokens in engine.generate(prompts, lengths):
        for number, token in tokens.items():
            replies[number].append(token)
    assert list(map(len, replies)) == lengths
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_greedy(Oracle(tiny_llama), prompt, reply)

    decoding = events[events.index("read", len(events) - events[::-1].index("prefill")) + 1 :]
    assert decoding.count("decode") == 69
    assert decoding.count("upload") == uploads  # greedily: at the start, when one has finished, and for more pages
    assert (decoding[: decoding.index("read")].count("decode") == 2) == (sampling == "device")


class Stopping(Job):
    """Ends without warning, as at a stop string."""

    @property
    def finished(self):
        return len(self.tokens) == 7


def test_the_server_runs_ahead_through_stops_reuse_preemption_and_sampling(tiny_llama, tmp_path):
    engine = engine_for(tiny_llama, tmp_path, 64)
    batcher, events = ContinuousBatcher(engine, SchedulerSettings(96, None, True)), watched(engine)
    jobs = [
        Job(TOKENS[:33], 70),
        Stopping(TOKENS[:40], 50),
        Job(TOKENS[60:65], 90),
        Job(TOKENS[100:120], 80),
        Job(TOKENS[:150], 20),
        Job([7], 5, sampler=lambda logits: int(logits.argmax())),
    ]
    batcher.run(Queue(steady := [Job([1, 2], 40), Job(TOKENS[170:190], 40)]))
    assert (events.count("decode"), events.count("upload")) == (39, 3)  # the prompts, their last rows, and one table
    batcher.run(Queue(jobs))
    assert jobs[1].reused_tokens == 32
    assert batcher.cache_use().preemptions > 0
    assert batcher.cache_use().fraction == 0
    oracle = Oracle(tiny_llama)
    for job in steady + jobs:
        assert job.finished
        assert_greedy(oracle, job.prompt, job.tokens)
