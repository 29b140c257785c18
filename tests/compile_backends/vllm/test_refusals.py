"""What vLLM refuses as it loads the weights or lays out the cache, and the neighbouring configs that it accepts."""

import pytest

from compile_backends.vllm.space.rules import lossy_settings
from search_spaces.memory.estimate import Fit, estimate
from tests.support.recent_models import FP8_BLOCKS, NVFP4, model
from tests.support.vllm import config_of, planner, single_changes

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GPTQ = AWQ | {"quant_method": "gptq"}
_INT4 = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", "group_size": 128}}
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": {"group_0": _INT4}}
MODELOPT_FP8 = {"quant_method": "modelopt", "quant_algo": "FP8"}
BITSANDBYTES = {"quant_method": "bitsandbytes", "load_in_4bit": True}


def reasons(name, quantization, device, version, **given):
    each = planner(model(name, quantization), device, version)
    config = config_of(each, max_model_len=4096, **given)
    return "; ".join([*each.why_model_is_unsupported(), *each.why_illegal(config)])


@pytest.mark.parametrize(
    ("setup", "refused", "reason", "accepted"),
    [
        (("minimax-m2", FP8_BLOCKS, "h100", "0.25.0"), {"tp_degree": 8}, "leaves 192", {"tp_degree": 4}),
        (("minimax-m2", FP8_BLOCKS, "h100", None), {"tp_degree": 8}, "give backend.version", {"tp_degree": 4}),
        (
            ("minimax-m2", FP8_BLOCKS, "h100", "0.28.0"),
            {"tp_degree": 8},
            "multiple of 128",
            {"enable_expert_parallel": True},
        ),
        (
            ("minimax-m2", FP8_BLOCKS, "h100", "0.25.0"),
            {"tp_degree": 2, "data_parallel_size": 4},
            "leaves 192",
            {"tp_degree": 1},
        ),
        (("qwen3-30b-a3b", FP8_BLOCKS, "h100", "0.36.0"), {"tp_degree": 16}, "multiple of 32", {"tp_degree": 8}),
        (("qwen3-30b-a3b", AWQ, "h100", "0.36.0"), {"tp_degree": 16}, "multiple of 32", {"tp_degree": 8}),
        (("qwen3-30b-a3b", COMPRESSED, "h100", "0.36.0"), {"tp_degree": 4}, "multiple of 128", {"tp_degree": 2}),
        (("qwen3-30b-a3b", NVFP4, "rtx-5090", "0.36.0"), {"tp_degree": 8}, "multiple of 64", {"tp_degree": 4}),
        (("llama-2-7b", FP8_BLOCKS, "h100", "0.36.0"), {"tp_degree": 4}, "leaves 2,752", {"tp_degree": 2}),
        (("llama-2-7b", AWQ, "h100", "0.36.0"), {"tp_degree": 4}, "leaves 2,752", {"tp_degree": 2}),
        (("llama-2-7b", GPTQ, "h100", "0.19.0"), {"tp_degree": 4}, "leaves 2,752", {"tp_degree": 2}),
        (("llama-2-7b", BITSANDBYTES, "h100", "0.19.0"), {"tp_degree": 2}, "cannot be split", {"tp_degree": 1}),
        (("llama-2-7b", AWQ, "h100", "0.36.0"), {"dtype": "fp32"}, "16-bit activations", {"dtype": "fp16"}),
        (("gpt-oss-20b", None, "h100", "0.36.0"), {"dtype": "fp16"}, "need bf16", {"dtype": "bf16", "tp_degree": 8}),
        (("gemma-4-31b", None, "a100-80gb", "0.36.0"), {"kv_dtype": "fp8"}, "capability 8.9", {"kv_dtype": "bf16"}),
        (("nemotron-3-nano", None, "h200", "0.36.0"), {"tp_degree": 16}, "8 heads or groups", {"tp_degree": 8}),
        (("qwen3.6-27b-fp8", None, "h200", "0.36.0"), {"tp_degree": 12}, "16 heads or groups", {"tp_degree": 4}),
        (("deepseek-v4-flash", None, "b200", "0.36.0"), {"tp_degree": 16}, "8 groups", {"tp_degree": 8}),
        (("deepseek-v4-flash", None, "b200", "0.36.0"), {"block_seq_stride": 64}, "of 256", {"block_seq_stride": 256}),
        (("deepseek-v4-flash", None, "b200", "0.25.0"), {}, "needs kv_dtype fp8", {"kv_dtype": "fp8"}),
    ],
)
def test_a_config_is_refused_and_its_neighbour_is_not(setup, refused, reason, accepted):
    assert reason in reasons(*setup, **refused)
    assert reasons(*setup, **refused | accepted) == ""


@pytest.mark.parametrize(
    ("name", "quantization", "refused", "accepted"),
    [
        ("gpt-oss-20b", None, ("t4", "0.36.0"), ("a10", "0.36.0")),
        ("llama-2-7b", MODELOPT_FP8, ("a10", "0.26.0"), ("a10", "0.27.0")),
        ("glm-5", None, ("a100-80gb", "0.36.0"), ("h200", "0.36.0")),
        ("glm-5", None, ("rtx-5090", "0.23.0"), ("rtx-5090", "0.24.0")),
    ],
)
def test_a_gpu_without_the_kernels_is_refused(name, quantization, refused, accepted):
    assert "compute capability" in reasons(name, quantization, *refused)
    assert reasons(name, quantization, *accepted) == ""


@pytest.mark.parametrize(
    ("version", "given", "fit"),
    [
        ("0.23.0", {}, Fit.TOO_BIG),
        ("0.23.0", {"batch_size": 880}, Fit.TIGHT),
        ("0.23.0", {"batch_size": 512}, Fit.FITS),
        ("0.23.0", {"optimization_level": 1}, Fit.FITS),
        ("0.19.0", {}, Fit.FITS),
    ],
)
def test_a_hybrid_needs_a_block_for_each_sequence(version, given, fit):
    """vLLM refused its own default of 1,024 sequences here, with 856 blocks."""
    each = planner(model("qwen3.6-27b-fp8"), "h100", version)
    config = config_of(each, gpu_memory_utilization=0.95, **given)
    profile = each.memory_profile(config)
    assert config["max_model_len"] == 262_144
    assert estimate(profile, each.target.capacity).fit == fit
    assert any("needs one for its state" in reason for reason in each.why_illegal(config)) == (fit == Fit.TOO_BIG)
    if fit == Fit.TOO_BIG:
        assert profile.kv_pool.size_bytes // profile.kv_pool.block_bytes == pytest.approx(856, rel=0.03)


@pytest.mark.parametrize(("name", "version"), [("qwen3.6-27b-fp8", "0.36.0"), ("deepseek-v4-flash", "0.25.0")])
def test_the_recommended_space_has_a_way_out_of_a_refused_baseline(name, version):
    each = planner(model(name), "h100", version, count=8)
    assert each.why_illegal(config_of(each))
    assert any(not each.why_illegal(config) for config in single_changes(each))


@pytest.mark.parametrize(("name", "lossy"), [("deepseek-v4-flash", []), ("qwen3.6-27b-fp8", ["kv_dtype"])])
def test_the_only_cache_format_of_a_model_needs_no_reference(name, lossy):
    each = planner(model(name), "b200", "0.25.0")
    assert lossy_settings(each.target, config_of(each, kv_dtype="fp8")) == lossy
