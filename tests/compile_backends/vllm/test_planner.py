"""vLLM's knobs, the options that they become, and its rules."""

import pytest

from compile_backends.vllm.option_names import as_config_file
from compile_backends.vllm.platforms import parse_release
from search_spaces.errors import FieldError
from search_spaces.study_file.space_parser import parse_space
from tests.support.vllm import DEVICES, config_of, planner, single_changes


def options(device, version=None, **given):
    each = planner("llama-3.1-8b", device, version)
    return each.engine_options(config_of(each, **given))


@pytest.mark.parametrize("device", ["h100", "a100-80gb", "mi300x", "gaudi2"])
def test_the_baseline_is_a_plain_vllm_serve(device):
    each = planner("llama-3.1-8b", device)
    assert (each.engine_options(config_of(each)), each.engine_variables(config_of(each))) == ({}, {})


@pytest.mark.parametrize(
    ("device", "version", "defaults"),
    [
        ("h100", "0.19.0", (1024, 8192, 16, 0.9)),
        ("h100", "0.32.0", (1024, 8192, 16, 0.92)),
        ("b200", None, (1024, 16384, 64, 1.0)),
        ("a100-80gb", None, (256, 2048, 64, 1.0)),
        ("gaudi3", None, (256, 2048, 128, 0.92)),
        ("cpu", None, (128, 2048, 128, None)),
    ],
)
def test_the_defaults_follow_the_device_and_the_release(device, version, defaults):
    config = config_of(planner("llama-3.1-8b", device, version))
    names = ("batch_size", "max_num_batched_tokens", "block_seq_stride", "gpu_memory_utilization")
    assert tuple(map(config.get, names)) == defaults


@pytest.mark.parametrize(
    ("stated", "space", "given", "passed"),
    [
        ({}, {"block_size": [16, 64]}, {"block_size": 64}, {"block-size": 64}),
        ({}, {"block_size": [64, 128]}, {}, {"block-size": 64}),
        ({"max_num_seqs": 1024}, {"tp_degree": 1}, {}, {"max-num-seqs": 1024}),
        ({"dtype": "bf16"}, {"block_size": [32, 64]}, {}, {"dtype": "bfloat16"}),
        ({}, {}, {}, {}),
    ],
    ids=["searched", "the study's own values", "stated", "today's command", "a plain vllm serve"],
)
def test_a_value_that_the_study_names_is_passed_though_it_is_the_default(stated, space, given, passed):
    each = planner("llama-3.1-8b", "h100", baseline=stated, space=space)
    config = config_of(each, **stated, **given, **({"enforce_eager": True} if given else {}))
    assert each.engine_options(config) == passed | ({"enforce-eager": True} if given else {})


def test_the_recommended_space_passes_what_it_searches():
    each = planner("llama-3.1-8b", "mi300x", space={})
    for size in (16, 64):
        assert each.engine_options(config_of(each, block_size=size, batch_size=8))["block-size"] == size


def test_throughput_mode_doubles_the_limits_that_are_not_given():
    each = planner("llama-3.1-8b", "h100")
    mode = {"--performance-mode": "throughput"}
    assert (config_of(each, **mode)["batch_size"], config_of(each, **mode)["max_num_batched_tokens"]) == (2048, 16384)
    assert each.engine_options(config_of(each, batch_size=1024, **mode))["max-num-seqs"] == 1024


@pytest.mark.parametrize("flag", [{"--quantization": "bitsandbytes"}, {"--cpu-offload-gb": 10}])
def test_a_flag_whose_saving_is_unknown_does_not_get_a_config_screened(flag):
    each = planner("llama-3.1-8b", "t4")
    plain, flagged = (each.memory_profile(config_of(each, max_model_len=4096, **given)) for given in ({}, flag))
    assert flagged.total.low < each.target.capacity < plain.total.low


def test_a_switch_that_is_off_is_written_so_that_vllm_reads_it():
    written = as_config_file({"enable-prefix-caching": False, "disable-log-stats": False, "seed": 0})
    assert {name for name, value in written.items() if value is True} == {"no-enable-prefix-caching"}


def test_on_a_cpu_the_pool_is_always_set_and_no_core_is_kept_idle():
    each = planner("smollm2-135m", "cpu")
    config = config_of(each, batch_size=512)
    pool = each.engine_options(config)["kv-cache-memory-bytes"]
    assert 0 < pool - 512 * 256 * 23_040 < 70 << 20  # 192 tokens take two blocks of 128
    assert each.engine_variables(config) == {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
    with pytest.raises(FieldError, match="needs a size on a CPU"):
        config_of(each, kv_cache_memory_bytes=None)


def test_vllms_own_spellings_give_the_same_config():
    each = planner("llama-3.1-8b", "h100")
    theirs = {"max-num-seqs": 8, "block_size": 32, "tensor_parallel_size": 2, "kv_cache_dtype": "fp8_e4m3"}
    ours = {"batch_size": 8, "block_seq_stride": 32, "tp_degree": 2, "kv_dtype": "fp8"}
    assert config_of(each, **theirs, quantization="fp8_per_tensor") == config_of(each, **ours, dtype="fp8")
    space = parse_space(each.knobs(), {"max_num_seqs": [8, 16]}, ["MAX_NUM_SEQS * tensor_parallel_size <= 8"])
    assert [bool(space.broken_rule(space.complete(choice))) for choice in space.choices()] == [False, True]
    with pytest.raises(FieldError, match="given twice"):
        config_of(each, batch_size=8, max_num_seqs=8)


@pytest.mark.parametrize(
    ("device", "version", "given", "expected"),
    [
        ("h100", None, {"dtype": "fp8", "kv_dtype": "auto"}, {"quantization": "fp8_per_tensor"}),
        ("h100", "0.19.0", {"dtype": "fp8", "kv_dtype": "fp8"}, {"quantization": "fp8", "kv-cache-dtype": "fp8"}),
        (
            "h100",
            None,
            {"dtype": "half", "enable_prefix_caching": "off"},
            {"dtype": "float16", "enable-prefix-caching": False},
        ),
        ("h100", None, {"flags": {"--seed": 1, "--x_y": True, "--z": None}}, {"seed": 1, "x-y": True}),
        ("arc-a770", None, {}, {"dtype": "float16"}),
        ("h100", "0.19.0", {"dtype": "fp8", "activation_dtype": "half"}, {"dtype": "float16", "quantization": "fp8"}),
        ("h100", None, {"--a.b.c": "[1]", "--a": '{"d": 2}'}, {"a": {"d": 2, "b": {"c": [1]}}}),
        (
            "ai100-pro",
            None,
            {"dtype": "mx6", "kv_dtype": "int8", "tp_degree": 2, "mos": 1, "--additional-config": '{"a": 1}'},
            {"quantization": "mxfp6", "kv-cache-dtype": "mxint8", "max-model-len": 192}
            | {"additional-config": {"override_qaic_config": {"mos": 1, "device_group": [0, 1]}, "a": 1}},
        ),
        (
            "trn2",
            None,
            {"batch_size": 16, "num_seqs_buckets": "largest", "decode_context_length_buckets": "powers_of_two"},
            {"max-num-seqs": 16, "max-model-len": 192}
            | {
                "additional-config": {
                    "neuron_config": {"num_seqs_buckets": [16], "decode_context_length_buckets": [128]}
                }
            },
        ),
    ],
)
def test_the_options_of_a_config(device, version, given, expected):
    assert options(device, version, **given) == expected


@pytest.mark.parametrize("share", [0, 1.5, "nan", "90%", True, None])
def test_a_share_is_a_number_up_to_one(share):
    with pytest.raises(FieldError, match="above 0 and at most 1"):
        options("h100", gpu_memory_utilization=share)


@pytest.mark.parametrize("device", [*DEVICES.values(), "t4", "arc-a770", "rx-7900-xtx"])
def test_each_recommended_value_is_legal_and_changes_what_vllm_is_given(device):
    each = planner("llama-3.1-8b", device, count=2, tokens=(2048, 64), has_real_text=True)
    configs = list({str(config): config for config in single_changes(each)}.values())
    assert config_of(each) in configs
    assert [reason for config in configs for reason in each.why_illegal(config)] == []
    assert len({str((each.engine_options(c), each.engine_variables(c))) for c in configs}) == len(configs)


def test_speculation_is_recommended_only_for_real_text():
    spaces = (planner("llama-3.1-8b", "h100", has_real_text=real).recommended_space() for real in (False, True))
    assert ["num_speculative_tokens" in space for space in spaces] == [False, True]


def test_a_replica_takes_the_devices_of_its_whole_pipeline():
    each = planner("llama-3.1-8b", "h100")
    assert each.standard_knobs(config_of(each, tp_degree=2, pipeline_parallel_size=3))["tp_degree"] == 6


@pytest.mark.parametrize(
    ("device", "given", "reason"),
    [
        ("h100", {"batch_size": 600, "max_num_batched_tokens": 512}, "at least batch_size"),
        ("h100", {"enable_chunked_prefill": False, "max_num_batched_tokens": 2048}, "without chunked prefill"),
        ("h100", {"max_model_len": 100}, "longest request has 192"),
        ("h100", {"max_model_len": 100_000}, "65,536 positions"),
        ("h100", {"tp_degree": 64}, "32 attention heads"),
        ("h100", {"kv_dtype": "fp32"}, "activations' format"),
        ("h100", {"kv_cache_memory_bytes": "1GiB", "max_model_len": 65_536}, "which takes 8.01 GiB"),
        ("h100", {"block_seq_stride": 8}, "multiple of 16"),
        ("h100", {"--max_num_seqs": 4}, "follows the knob batch_size"),
        ("h100", {"--host": "x"}, "for the tuner to set"),
        ("h100", {"-tp": 2}, "short option"),
        ("h100", {"dtype": "fp8", "--quantization": "mxfp4"}, "contradicts dtype fp8"),
        ("h100", {"attention_backend": "flashinfer", "--attention-config.backend": "FLASH_ATTN"}, "the same thing"),
        ("h100", {"max_cudagraph_capture_size": 8, "--cudagraph-capture-sizes": "[1]"}, "the same thing"),
        ("h100", {"--enable-eplb": True}, "needs enable_expert_parallel"),
        ("h100", {"--decode-context-parallel-size": 2}, "does not divide tp_degree"),
        ("l40s", {"attention_backend": "flash_attn", "kv_dtype": "fp8"}, "Hopper"),
        ("mi210", {"attention_backend": "ROCM_AITER_FA"}, "MI300"),
        ("arc-pro-b60", {"gpu_memory_utilization": 1}, "more than is free"),
        ("gaudi2", {"dtype": "fp8"}, "QUANT_CONFIG"),
        ("gaudi2", {"VLLM_BUCKETING_STRATEGY": "lin"}, "follows the knob bucketing_strategy"),
        ("trn2", {"max_model_len": 4096, "max_num_batched_tokens": 1000}, "must be one of 512"),
        ("ai100-standard", {"num_cores": 16}, "14 cores"),
    ],
)
def test_what_vllm_would_refuse(device, given, reason):
    each = planner("llama-3.1-8b", device)
    (found,) = each.why_illegal(config_of(each, **given))
    assert reason in found


def test_the_neuron_plugin_does_not_run_on_older_chips():
    assert "trn2 and trn3 only" in planner("llama-3.1-8b", "inf2").why_model_is_unsupported()[0]


def test_versions():
    assert [parse_release(text) for text in ("0.19", "v0.35.0", "0.32.0+cpu", "0.24.0.1.1.0")] == [
        (0, minor) for minor in (19, 35, 32, 24)
    ]
    assert parse_release("v0.20.0-cu130") == parse_release("0.20.0rc1.dev5+g1a2b") == (0, 20)
    for text, problem in (("0.2", "YAML reads 0.20 as 0.2"), ("0.6.3", "older than 0.15"), ("latest", "not a release")):
        with pytest.raises(ValueError, match=problem):
            parse_release(text)
