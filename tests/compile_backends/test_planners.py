"""The knobs, rules and memory of the backends that drive a vendor's library."""

import pytest
from transformers import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL_TYPES

from compile_backends.pytorch.planner import LOADED_AS_TEXT, LOADED_WHOLE
from search_spaces.study_file.space_parser import parse_space
from search_spaces.units import GIB
from tests.support.estimates import estimate, planner

DEVICES = ["inf2.24xlarge", "trn1.32xlarge", "dl2q.24xlarge", "ai100-pro", "gaudi2d", "arc-a770", "t4", "cpu"]


@pytest.mark.parametrize("model", ["llama-2-7b", "mixtral-8x7b", "gpt-j-6b", "deepseek-v2-lite"])
@pytest.mark.parametrize("device", DEVICES)
def test_the_defaults_and_every_recommended_value_are_legal(model, device):
    backend = planner(model, device, backend={"t4": "pytorch", "cpu": "pytorch", "gaudi2d": "gaudi"}.get(device))
    space = parse_space(backend.knobs(), backend.recommended_space())
    for choice in ({}, *({name: value} for name, values in space.dimensions.items() for value in values)):
        config = space.complete(choice)
        assert backend.why_illegal(config) == []
        assert all(0 <= part.low <= part.likely <= part.high for part in backend.memory_profile(config).parts.values())


@pytest.mark.parametrize(
    ("model", "device", "knobs", "reason"),
    [
        ("llama-2-7b", "trn1", {"tp_degree": 4}, "allows a tp_degree of 1, 2, 8, 16, 32"),
        ("llama-2-7b", "inf2", {"tp_degree": 4, "num_cores": 2}, "older name"),
        ("qwen2.5-7b", "inf2", {"tp_degree": 2, "batch_size": 2, "sampling": "device"}, "garbles"),
        ("gpt-j-6b", "inf2", {}, "model_type 'gptj' is not one of"),
        ("llama-2-7b", "ai100-standard", {"num_cores": 16}, "has 14"),
        ("llama-2-7b", "ai100-pro", {"num_cores": 4, "mos": 8}, "mos is above"),
        ("llama-2-7b", "ai100-pro", {"dtype": "bf16"}, "no dtype bf16"),
        ("llama-2-7b", "gaudi2d", {"backend": "gaudi", "dtype": "fp32"}, "cannot multiply fp32"),
        ("llama-2-7b", "gaudi2", {"backend": "gaudi", "kv_dtype": "fp8"}, "cannot have a fp8 cache"),
        ("codegen-6b", "gaudi2", {"backend": "gaudi", "dtype": "fp8", "kv_dtype": "fp8"}, "cannot have a fp8 cache"),
        ("llama-2-7b", "arc-a770", {"dtype": "fp32", "loader": "ipex-llm"}, "no fp32"),
        ("llama-2-7b", "arc-a770", {"dtype": "int4", "loader": "bitsandbytes"}, "needs the loader ipex-llm"),
        ("llama-2-7b", "t4", {"backend": "pytorch", "dtype": "bf16"}, "cannot multiply bf16"),
        ("llama-2-7b", "cpu", {"backend": "pytorch", "dtype": "nf4", "loader": "ipex-llm"}, "on a CPU"),
    ],
)
def test_rules(model, device, knobs, reason):
    (found,) = estimate(model, device, **knobs)["unsupported"]
    assert reason in found


@pytest.mark.parametrize(
    ("device", "setting", "reason"),
    [
        ("gaudi2", "--fast", "no compiler"),
        ("gaudi2", "PT_HPU_LAZY_MODE", "follows the knob execution"),
        ("arc-a770", "IPEX_LLM_QUANTIZE_KV_CACHE", "follows the knob kv_dtype"),
        ("arc-a770", "IPEX_LLM_PERFORMANCE_MODE", "random"),
    ],
)
def test_a_setting_that_would_do_nothing_or_mislead_is_illegal(device, setting, reason):
    backend = planner("llama-2-7b", device, backend="gaudi" if device == "gaudi2" else None)
    (found,) = backend.why_illegal(parse_space(backend.knobs(), {}).complete({setting: 1}))
    assert reason in found


def test_neuron_copies_kv_heads_that_the_cores_do_not_divide():
    one_head = 2 * 32 * 128 * 2
    per_token = [estimate("llama-3.1-8b", "inf2", tp_degree=tp)["kv_bytes_per_token"] for tp in (2, 8, 12, 24)]
    assert per_token == [4 * one_head, one_head, 3 * one_head, one_head]


def test_num_cores_is_tp_degree_on_neuron():
    assert estimate("llama-2-7b", "inf2", num_cores=8)["config"]["tp_degree"] == 8


def test_mxint8_has_a_scale_for_each_32_numbers():
    assert estimate("llama-2-7b", "ai100-pro", kv_dtype="int8")["kv_bytes_per_token"] == 2 * 32 * 4096 * 33 / 32


def test_gaudi_says_which_knobs_a_family_ignores():
    result = estimate("codegen-6b", "gaudi2", backend="gaudi", attention="fused")
    assert (result["config"]["attention"], result["notes"][0][:23]) == ("plain", "attention cannot be set")


@pytest.mark.parametrize(
    ("loader", "weight_bytes"), [("bitsandbytes", 59_719_680 + 2 * (28_311_552 + 35_136)), ("ipex-llm", 128_135_808)]
)
def test_nf4_weights_are_as_the_loaders_store_them(loader, weight_bytes):
    assert estimate("smollm2-135m", "arc-a770", dtype="nf4", loader=loader)["parts"]["weights"] == weight_bytes


def test_arc_refuses_one_large_allocation():
    case = {"tokens": (4096, 64), "batch_size": 11, "prefill_logits": "all"}
    result = estimate("smollm2-135m", "arc-a770", **case)
    assert result["largest_allocation_bytes"] == 11 * 4096 * 49152 * 2 > 4 * GIB
    assert "one allocation (logits)" in result["unsupported"][0]
    assert result["suggestions"][0] == {"prefill_logits": "last"}
    assert estimate("smollm2-135m", "arc-b580", **case)["unsupported"] == []


def test_sliding_layers_keep_only_their_window():
    result = estimate("gemma-2-9b", "a100-80gb", (8000, 192), backend="pytorch")
    assert result["parts"]["kv_cache"] == 21 * (8192 + 4096) * 2 * 8 * 256 * 2


@pytest.mark.parametrize(
    ("tokens", "knobs", "measured_mib"),
    [
        ((32, 8), {"dtype": "fp32"}, 906),
        ((32, 8), {"dtype": "bf16", "batch_size": 8}, 672),
        ((512, 2), {"dtype": "bf16", "batch_size": 2, "attention": "plain", "prefill_logits": "all"}, 815),
        ((16, 2), {"dtype": "int8"}, 613),
        ((32, 8), {"dtype": "nf4", "batch_size": 8}, 642),
        ((32, 8), {"dtype": "int4"}, 666),
    ],
)
def test_pytorch_on_a_cpu_counts_the_whole_process(monkeypatch, tokens, knobs, measured_mib):
    monkeypatch.setattr("compile_backends.pytorch.planner._repacks", lambda: True)  # as on the host that was measured
    result = estimate("smollm2-135m", "cpu", tokens, backend="pytorch", **knobs)
    assert result["low_bytes"] < measured_mib << 20 < result["high_bytes"]
    assert result["peak_bytes"] == pytest.approx(measured_mib << 20, rel=0.1)


def test_pytorch_on_a_cpu_may_never_read_an_untied_embedding():
    backend = planner("llama-3.1-8b", "cpu", backend="pytorch")
    weights = backend.memory_profile(parse_space(backend.knobs(), {}).complete({"dtype": "bf16"})).weights
    assert weights.likely - weights.low == 128256 * 4096 * 2


def test_pytorch_plans_for_a_model_that_has_no_shape():
    backend = planner("mamba", "arc-a770")
    config = parse_space(backend.knobs(), backend.recommended_space()).complete({})
    assert (backend.why_illegal(config), backend.memory_profile(config)) == ([], None)


@pytest.mark.parametrize("backend_and_device", [("neuron", "inf2"), ("qaic", "ai100-pro"), ("gaudi", "gaudi2")])
@pytest.mark.parametrize(("model", "reason"), [("qwen2.5-32b-awq", "method: awq"), ("qwen3.5-27b", "recurrent")])
def test_a_backend_names_the_checkpoints_that_it_cannot_run(backend_and_device, model, reason):
    backend, device = backend_and_device
    assert reason in planner(model, device, backend=backend).why_model_is_unsupported()[0]


def test_a_hybrid_keeps_a_fixed_state_for_each_sequence():
    result = estimate("qwen3.5-27b", "h100", (96, 32), backend="pytorch", batch_size=3)
    state = 48 * (48 * 128 * 128 * 4 + (2 * 16 + 48) * 128 * 4 * 2)
    assert (result["unsupported"], result["parts"]["kv_cache"]) == ([], 3 * (state + 128 * 65_536))


@pytest.mark.parametrize(("model", "loads_tower"), [("gemma-3-27b", True), ("qwen3.5-27b", False)])
def test_pytorch_counts_a_tower_only_where_transformers_loads_it(model, loads_tower):
    result = estimate(model, "h100", backend="pytorch")
    assert (result["parts"]["weights"] > 2 * result["parameters"]) == loads_tower


def test_pytorch_knows_the_multimodal_models_that_load_as_causal_ones():
    wrappers = {name for name in CAUSAL_TYPES if "text_config" in CONFIG_MAPPING[name].sub_configs}
    assert wrappers == {*LOADED_WHOLE, *LOADED_AS_TEXT}
