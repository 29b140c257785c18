"""Estimates against other people's runs. benchmarks/memory/public_cases.py has the sources."""

import pytest

from search_spaces.units import GIB
from tests.support.estimates import estimate


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("llama-2-13b", 13_015_864_320),
        ("llama-3.1-70b", 70_553_706_496),
        ("mixtral-8x7b", 46_702_792_704),
        ("qwen2.5-7b", 7_615_616_512),
        ("gemma-2-9b", 9_241_705_984),
        ("deepseek-v2-lite", 15_706_484_224),
    ],
)
def test_published_parameter_counts(model, parameters):
    assert estimate(model, "h100")["parameters"] == parameters


@pytest.mark.parametrize(
    ("model", "tp_degree", "weights_gib", "kv_bytes"),
    [("llama-3.1-8b", 1, 14.99, 131_078), ("deepseek-v2-lite", 1, 29.43, 31_102), ("mixtral-8x7b", 2, 43.51, 65_540)],
)
def test_weights_and_cache_match_vllm(model, tp_degree, weights_gib, kv_bytes):
    result = estimate(model, "h100", (4096, 4096), dtype="bf16", tp_degree=tp_degree)
    assert result["parts"]["weights"] == pytest.approx(weights_gib * GIB, rel=0.01)
    assert result["kv_bytes_per_token"] == pytest.approx(kv_bytes, rel=0.001)


@pytest.mark.parametrize(
    ("model", "device", "tokens", "knobs", "ran"),
    [
        ("llama-2-13b", "inf2", (32, 32), {"dtype": "fp16", "tp_degree": 2}, True),
        ("llama-3.1-8b", "inf2", (2048, 2048), {"tp_degree": 8, "batch_size": 48}, True),
        ("llama-3.1-70b", "inf2.24xlarge", (1024, 1024), {}, False),
        ("gpt-j-6b", "ai100-standard", (1024, 1024), {}, True),
        ("opt-13b", "ai100-standard", (1024, 1024), {}, False),
        ("llama-3.1-70b", "mi300x", (128, 32), {"batch_size": 4}, True),
        ("llama-2-7b", "arc-a770", (1024, 128), {}, True),
        ("qwen-7b", "arc-a770", (1024, 128), {}, False),
        ("mixtral-8x7b", "gaudi2", (32, 32), {"dtype": "fp32"}, False),
    ],
)
def test_what_ran_is_not_too_big_and_what_failed_does_not_fit(model, device, tokens, knobs, ran):
    assert estimate(model, device, tokens, **knobs)["fit"] != ("too_big" if ran else "fits")


@pytest.mark.parametrize(
    ("model", "device", "tokens", "knobs", "peak_gib"),
    [
        ("llama-2-70b", "gaudi2", (32, 100), {"tp_degree": 8, "batch_size": 2}, 16.98),
        ("mistral-7b", "gaudi2", (2048, 128), {"dtype": "fp8", "batch_size": 120}, 93.82),
        ("llama-2-70b", "gaudi3", (40960, 5120), {"tp_degree": 8, "batch_size": 8, "attention": "fused"}, 72.98),
        ("qwen2.5-7b", "a100-80gb", (30720, 2048), {"backend": "pytorch", "dtype": "bf16"}, 19.97),
    ],
)
def test_measured_peaks(model, device, tokens, knobs, peak_gib):
    result = estimate(model, device, tokens, **{"backend": "gaudi", **knobs})
    assert result["low_bytes"] <= peak_gib * GIB <= result["high_bytes"]
    assert result["peak_bytes"] == pytest.approx(peak_gib * GIB, rel=0.03)


@pytest.mark.parametrize(
    ("model", "parameters", "kv_bytes"),
    [
        ("gemma-4-31b", 30_697_345_280, 901_120),
        ("qwen3.5-27b", 26_895_998_464, 65_536),
        ("nemotron-3-nano", 31_577_937_344, 6_144),
        ("minimax-m2", 228_689_748_992, 253_952),
        ("gpt-oss-20b", 20_914_757_184, 49_152),
    ],
)
def test_current_architectures_are_exact(model, parameters, kv_bytes):
    result = estimate(model, "h100")
    assert (result["parameters"], result["kv_bytes_per_token"]) == (parameters, kv_bytes)


@pytest.mark.parametrize(
    ("model", "device", "tp_degree", "weights_gib"),
    [
        ("gpt-oss-20b", "rtx-3090", 1, 12.88),
        ("qwen2.5-32b-awq", "rtx-4090", 1, 18.14),
        ("llama-3.3-70b-fp8", "h100", 2, 33.88),
        ("gemma-3-27b", "h100", 1, 51.45),  # with its vision tower
    ],
)
def test_checkpoints_are_sized_as_vllm_loaded_them(model, device, tp_degree, weights_gib):
    """On `iree` the figures are those of the checkpoint as stored, without the padding of today's vLLM."""
    result = estimate(model, device, (1024, 1024), "iree", tp_degree=tp_degree)
    assert result["parts"]["weights"] == pytest.approx(weights_gib * GIB, rel=0.01)
    assert result["fit"] == "fits"


@pytest.mark.parametrize("backend", ["iree", "pytorch"])
def test_gemma_3_keeps_only_its_windows(backend):
    result = estimate("gemma-3-27b", "h100", (131_000, 72), backend=backend)
    assert result["parts"]["kv_cache"] == (10 * 131_072 + 52 * 1024) * 8192


def test_dma_rings_keep_inferentia_from_fitting():
    result = estimate("llama-2-7b", "inf2.xlarge", (1024, 1024), dtype="fp16", batch_size=4, NEURON_CC_FLAGS="-O1")
    assert result["parts"]["weights"] + result["parts"]["kv_cache"] == pytest.approx(8.216 * GIB, rel=0.01)
    assert (result["fit"], result["suggestions"]) == ("tight", [{"batch_size": 1}])


def test_nf4_on_arc_was_not_short_of_memory():
    assert estimate("llama-2-7b", "arc-a770", (1024, 128), dtype="nf4", loader="ipex-llm")["fit"] == "fits"


def test_amber_needs_mx6_on_a_standard_card():
    fp16, mx6 = (
        estimate("llama-2-7b", "ai100-standard", (1024, 1024), dtype=dtype, prefill_chunk=256)
        for dtype in ("fp16", "mx6")
    )
    assert (fp16["fit"], fp16["suggestions"][0], mx6["fit"]) == ("tight", {"dtype": "mx6"}, "fits")
    assert mx6["peak_bytes"] == pytest.approx(8_457_851 * 1024, rel=0.01)


def test_logits_for_a_whole_padded_prompt_are_the_largest_allocation():
    knobs = {"tp_degree": 8, "batch_size": 4, "block_seq_stride": 48, "prefill_logits": "all"}
    result = estimate("llama-3.1-8b", "mi300x", (11478, 64), dtype="fp16", **knobs)
    assert "logits" in result["largest_allocation"]
    assert result["largest_allocation_bytes"] == 11_820_072_960


def test_codegen_needs_an_fp32_matmul():
    def unsupported(model, device):
        return estimate(model, device, backend="gaudi")["unsupported"]

    assert unsupported("codegen-6b", "gaudi2") == unsupported("gpt-j-6b", "gaudi2d") == []
    assert "no FP32 matmul" in unsupported("codegen-6b", "gaudi2d")[0]
