"""Every option and variable that we give vLLM, against its source and its plugins'.

`VLLM_SOURCE` may be any release from 0.15 on: the configs are planned for the one that it holds.
"""

import ast
import functools
import re

import pytest

from compile_backends.devices.visibility import DEVICE_ACCESS
from compile_backends.vllm.engine_settings import OPTION_OF_KNOB, VARIABLE_OF_KNOB
from compile_backends.vllm.platforms import PLATFORMS
from tests.contracts import vendors
from tests.support.vllm import DEVICES, config_of, planner, single_changes

IN_TREE = {"cpu": "cpu", "nvidia": "cuda", "amd": "rocm", "arc": "xpu"}  # each with its module in vllm.platforms
OUTSIDE_THE_SPACES = {
    "dtype": ["fp16", "fp32", "fp8"],
    "kv_dtype": ["fp8"],
    "tp_degree": [2],
    "pipeline_parallel_size": [2],
    "data_parallel_size": [2],
    "max_model_len": [4096],
    "kv_cache_memory_bytes": ["4GiB"],
    "gpu_memory_utilization": [0.5],
    "block_seq_stride": [256],
    "enable_chunked_prefill": [False],
    "async_scheduling": [False],
    "long_prefill_token_threshold": [64],
    "enforce_eager": [True],
}


@functools.cache
def emitted(family, version=None):
    """Each option with all its values, and the names of the variables, over every knob of the platform."""
    each = planner("mixtral-8x7b", DEVICES[family], version, count=8, tokens=(2048, 64), has_real_text=True)
    configs = single_changes(each)
    for knob in each.knobs():
        values = [v for v in OUTSIDE_THE_SPACES.get(knob.name, ()) if not knob.choices or v in knob.choices]
        configs += [config_of(each, **{knob.name: value}) for value in values]
    if family != "qaic":
        configs.append(config_of(each, tp_degree=2, enable_expert_parallel=True))
    options = {}
    for config in configs:
        for name, value in each.engine_options(config).items():
            options.setdefault(name, []).append(value)
    return options, {name for config in configs for name in each.engine_variables(config)}


@functools.cache
def strings(source, name):
    """The string constants in a module, or in what is assigned to one of its names."""
    module, _, variable = name.partition(":")
    nodes = [ast.parse(source.text(module))]
    if variable:
        assignments = (node for node in ast.walk(nodes[0]) if isinstance(node, ast.Assign | ast.AnnAssign))
        nodes = [node for node in assignments if re.match(rf"{variable}\b", ast.unparse(node))]
    constants = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Constant))
    return {constant.value for constant in constants if isinstance(constant.value, str)}


def nested_keys(options, section):
    return {key for value in options["additional-config"] for key in value[section]}


@pytest.fixture(scope="module")
def vllm():
    return vendors.vllm()


@pytest.fixture(scope="module")
def version(vllm):
    """None for a git checkout, which has no version file and is taken to be the newest release."""
    match = re.search(r"__version__ = version = '(.+)'", vllm.text("vllm._version"))
    return match and match[1]


def test_the_checks_reach_every_option_and_variable():
    found = [emitted(family) for family in PLATFORMS]
    assert set(OPTION_OF_KNOB.values()) <= {name for options, _ in found for name in options}
    assert set(VARIABLE_OF_KNOB.values()) <= {name for _, variables in found for name in variables}


@pytest.mark.parametrize("family", PLATFORMS)
def test_vllm_has_every_option(vllm, version, family):
    options, _ = emitted(family, version)
    assert {f"--{name}" for name in options} - strings(vllm, "vllm.engine.arg_utils") == set()
    assert set(options.get("dtype", ())) <= strings(vllm, "vllm.config.model:ModelDType")
    for key in {key for value in options.get("speculative-config", ()) for key in value}:
        assert vllm.find(f"vllm.config.speculative.SpeculativeConfig.{key}"), key
    assert "ngram" in strings(vllm, "vllm.config.speculative:SpeculativeMethod")


@pytest.mark.parametrize("family", [*IN_TREE, "gaudi", "neuron"])
def test_vllm_has_every_format(vllm, version, family):
    options, _ = emitted(family, version)
    assert set(options["kv-cache-dtype"]) <= strings(vllm, "vllm.config.cache:CacheDType")
    methods = strings(vllm, "vllm.model_executor.layers.quantization:QuantizationMethods")
    assert set(options.get("quantization", ())) <= methods


@pytest.mark.parametrize(("family", "module"), IN_TREE.items())
def test_the_platform_has_every_value_and_variable(vllm, version, family, module):
    (options, variables), platform = emitted(family, version), f"vllm.platforms.{module}"
    assert variables <= strings(vllm, "vllm.envs")
    if allowed := strings(vllm, f"{platform}:supported_quantization"):
        assert set(options["quantization"]) <= allowed
    for name in set(options.get("attention-backend", ())):
        assert f"AttentionBackendEnum.{name}" in vllm.text(platform)
    assert family == "cpu" or DEVICE_ACCESS[family].visible_devices in vllm.text(platform)


def test_the_defaults_are_vllms(vllm, version):
    config, source = config_of(planner("llama-3.1-8b", "h100", version)), vllm.text("vllm.config.cache")
    block = re.search(r"DEFAULT_BLOCK_SIZE: .* = (\d+)", source)
    assert config["block_seq_stride"] == (int(block[1]) if block else 16)
    share = re.search(r"gpu_memory_utilization: .*default=([\d.]+|None)", source)[1]
    assert config["gpu_memory_utilization"] == (1.0 if share == "None" else float(share))
    has_largest_tier = "160 * GiB" in vllm.text("vllm.engine.arg_utils")
    largest = config_of(planner("llama-3.1-8b", "b200", version))["max_num_batched_tokens"]
    assert largest == (16384 if has_largest_tier else 8192)


def test_a_knob_is_compile_time_if_it_is_in_the_key_of_the_compile_cache(vllm, version):
    each = planner("llama-3.1-8b", "h100", version)
    if each.release < (0, 32):
        pytest.skip("older releases differ in max_num_seqs and kv_cache_memory_bytes, which only misleads the sampler")
    # Some releases list what is hashed, and others what is not.
    hashed = set(re.findall(r"factors\.append\(self\.(\w+)\)", vllm.text("vllm.config.scheduler")))
    ignored = set().union(*(strings(vllm, f"vllm.config.{part}:ignored_factors") for part in ("cache", "scheduler")))
    checked = 0
    for knob in each.knobs():
        name = OPTION_OF_KNOB.get(knob.name, "").replace("-", "_")
        if name and vllm.find(f"vllm.config.scheduler.SchedulerConfig.{name}") and name != "max_model_len":
            assert knob.compile_time == (name in hashed if hashed else name not in ignored), name
        elif name and vllm.find(f"vllm.config.cache.CacheConfig.{name}"):
            assert knob.compile_time == (name not in ignored), name
        else:
            continue
        checked += 1
    assert checked == 9


def test_the_log_has_the_lines_that_we_read(vllm):
    lines = {
        "v1.worker.gpu_worker": "Available KV cache memory: %s GiB",
        "v1.worker.gpu_model_runner": "Model loading took %s GiB",
        "v1.core.kv_cache_utils": "KV cache size: %s tokens",
    }
    for module, line in lines.items():
        assert line in vllm.text(f"vllm.{module}") + vllm.text("vllm.v1.worker.gpu.model_runner")


def test_gaudis_plugin_has_every_value_and_variable():
    plugin, (options, variables) = vendors.checkout("vllm-gaudi", "VLLM_GAUDI_SOURCE"), emitted("gaudi")
    modules = ("platform", "extension.features", "v1.worker.hpu_worker")
    known = set().union(*(strings(plugin, f"vllm_gaudi.{module}") for module in modules))
    assert {*variables, *options["kv-cache-dtype"], DEVICE_ACCESS["gaudi"].visible_devices, "QUANT_CONFIG"} <= known
    assert set(options["quantization"]) <= strings(plugin, "vllm_gaudi.platform:supported_quantization")
    strategy = next(knob for knob in planner("llama-3.1-8b", "gaudi2").knobs() if knob.name == "bucketing_strategy")
    assert set(strategy.choices) <= known
    assert "def _get_prompt_logprobs_dict" in plugin.text("vllm_gaudi.v1.worker.hpu_model_runner")


def test_qualcomms_plugin_has_every_value_and_variable():
    plugin, (options, variables) = vendors.checkout("vllm-qaic", "VLLM_QAIC_SOURCE"), emitted("qaic")
    assert variables == set()
    assert {*options["quantization"], *options["kv-cache-dtype"]} <= strings(plugin, "vllm_qaic.utils")
    keys = {"override_qaic_config", *nested_keys(options, "override_qaic_config")}
    assert len(keys) == 6
    assert keys <= strings(plugin, "vllm_qaic.model_loader.qaic")
    assert DEVICE_ACCESS["qaic"].visible_devices in strings(plugin, "vllm_qaic.platform_base:device_control_env_var")


def test_neurons_documents_have_every_value_and_variable():
    """The plugin's source is not published beside its documents, so this checks a checkout of aws-neuron-sdk."""
    documents = vendors.checkout("aws-neuron-sdk", "NEURON_SDK_SOURCE").root / "vllm-neuron"
    text = "".join(file.read_text() for file in documents.rglob("*.md"))
    options, variables = emitted("neuron")
    keys = nested_keys(options, "neuron_config")
    assert len(keys) == 3
    for name in (*keys, *variables, "neuron_config", PLATFORMS["neuron"].own_visible_devices):
        assert f"`{name}`" in text
    assert "--optimization-level 2" in text
