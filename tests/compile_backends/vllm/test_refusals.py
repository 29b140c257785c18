"""What vLLM refuses as it loads the weights or lays out the cache, and the neighbouring configs that it accepts."""

import json
from dataclasses import replace

import pytest

from compile_backends.vllm.planner import VllmPlanner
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


# The default `max_model_len`: the model's own, or as much as fits, and never less without a word.

OWN = 65_536  # the positions of the model's config
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": OWN}


def with_workload(each, **workload):
    return VllmPlanner(replace(each.subject, workload=each.subject.workload.model_copy(update=workload)))


def test_a_trace_keeps_the_models_context():
    each = with_workload(planner("llama-3.1-8b", "h100"), trace="log.jsonl", max_context=192)
    config = config_of(each)
    assert (config["max_model_len"], each.shortened_context(config)) == (OWN, None)


def test_a_context_that_does_not_fit_is_as_long_as_fits_and_says_so():
    each = planner("llama-3.1-8b", "l4")
    config = config_of(each)
    length = config["max_model_len"]
    assert each.memory_profile(config).total.high <= each.target.capacity
    assert each.memory_profile(config_of(each, max_model_len=length + 1024)).total.high > each.target.capacity
    assert each.engine_options(config) == {"max-model-len": length}
    assert f"{length:,} of the model's 65,536" in each.memory_profile(config).notes[0]


def test_each_config_has_the_context_that_its_own_memory_allows():
    each = planner("llama-3.1-8b", "l4", count=2)
    lengths = [config_of(each, **given)["max_model_len"] for given in ({"gpu_memory_utilization": 0.85}, {})]
    assert 192 < lengths[0] < lengths[1] < OWN == config_of(each, tp_degree=2)["max_model_len"]
    assert 7000 < config_of(each, kv_cache_memory_bytes="1GiB")["max_model_len"] <= 8192  # 128 KiB a token


def test_a_model_that_no_context_would_help_keeps_its_own():
    assert config_of(planner("llama-3.1-8b", "t4"))["max_model_len"] == OWN


@pytest.mark.parametrize(
    ("device", "workload", "cause"), [("trn2", {}, "compiles"), ("h100", {"max_context": 500}, "max_")]
)
def test_a_context_that_is_short_for_another_reason_names_it(device, workload, cause):
    each = with_workload(planner("llama-3.1-8b", device), **workload)
    assert cause in each.shortened_context(config_of(each))


def test_a_length_that_the_user_chose_needs_no_word():
    each = planner("llama-3.1-8b", "h100", baseline={"max_model_len": 4096})
    assert each.shortened_context(config_of(each, max_model_len=4096)) is None


@pytest.mark.parametrize(
    "overrides", [{"rope_parameters": YARN}, {"rope_scaling": YARN}, {"max_position_embeddings": 4 * OWN}]
)
def test_overrides_of_the_models_config_allow_a_longer_context(overrides):
    each = planner("llama-3.1-8b", "h100")
    flags = {"--hf-overrides": json.dumps(overrides)}
    assert each.why_illegal(config_of(each, max_model_len=4 * OWN, **flags)) == []
    variables = each.engine_variables(config_of(each, max_model_len=4 * OWN, **flags))
    assert ("VLLM_ALLOW_LONG_MAX_MODEL_LEN" in variables) == ("max_position_embeddings" not in overrides)
    assert "262,144 positions" in each.why_illegal(config_of(each, max_model_len=4 * OWN + 1, **flags))[0]


def test_a_stored_study_keeps_the_context_that_it_began_with():
    each = planner("llama-3.1-8b", "l4")
    knob = next(knob for knob in each.knobs() if knob.name == "max_model_len")
    assert knob.kept_as(config_of(each, max_model_len=192)).default == 192
    assert knob.kept_as(config_of(each)) == knob
