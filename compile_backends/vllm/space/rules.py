"""The configs that vLLM or one of its plugins would refuse, would quietly change, or computes with less precision."""

from collections.abc import Iterator

from compile_backends.plugin import Config, InputError
from compile_backends.vllm.engine_settings import OPTION_OF_KNOB, VARIABLE_OF_KNOB
from compile_backends.vllm.memory.budget import context_of
from compile_backends.vllm.memory.paging import longest_request_bytes
from compile_backends.vllm.memory.refusals import why_no_kernels, why_refused
from compile_backends.vllm.memory.weights import picks_fp8_cache
from compile_backends.vllm.space.speculation import why_cannot_speculate
from compile_backends.vllm.target import Target, flag_field, flag_options, longest_length
from search_spaces.knobs import as_text, is_flag, is_quantized, names_quantized_format
from search_spaces.units import format_size

_NEURON_SEGMENTS = (512, 1024, 2048, 4096, 8192)
_SET_BY_THE_TUNER = ("model", "host", "port", "config", "data-parallel-size", "device-ids")
_KNOB_OF_OPTION = {option: knob for knob, option in OPTION_OF_KNOB.items()} | {"dtype": "dtype"}
FORMAT_KNOBS = {"quantization": "dtype", "kv-cache-dtype": "kv_dtype"}  # a flag may name a format that these lack
_STORED_FORMATS = {"qaic": ("awq", "gptq", "fp8", "compressed-tensors", "mxfp4")}

_CHOOSES_FORMATS = ("quantization", "dtype", "additional-config", "attention-config")  # parts of options' names
_FORMAT_KNOBS = ("dtype", "kv_dtype")


def why_model_is_unsupported(target: Target) -> Iterator[str]:
    device, stored = target.device, target.shape.quantization
    if target.family == "neuron" and device.architecture in ("inf2", "trn1"):
        yield f"vLLM's Neuron plugin runs on trn2 and trn3 only, not on {device.name}"
    if stored and stored.method not in _STORED_FORMATS.get(target.family, [stored.method]):
        yield f"{target.platform.plugin} does not load checkpoints that {stored.method} quantized"
    yield from why_no_kernels(target)


def why_illegal(target: Target, config: Config) -> list[str]:
    try:
        reasons = [*_checkpoint(target, config), *why_cannot_speculate(target.loading(config), config)]
    except InputError as error:  # a model that it names cannot be found or sized
        return [str(error)]
    checks = (_formats, _parallelism, _lengths, _kernels, why_refused, _memory, _own_settings, _set_twice)
    return reasons or [reason for check in checks for reason in check(target.loading(config), config)]


def _checkpoint(target: Target, config: Config) -> Iterator[str]:
    if (loaded := target.loading(config)) is not target:
        if not loaded.shape.is_same_model(target.shape):
            yield f"the checkpoint {loaded.checkpoint} is another model: its sizes differ"
        yield from why_model_is_unsupported(loaded)


def _formats(target: Target, config: Config) -> Iterator[str]:
    activations, cache = target.activations(config), config["kv_dtype"]
    if cache not in (activations, "auto", *target.platform.cache_formats):
        yield f"a KV cache that is not quantized has the activations' format, {activations}, not {cache}"
    if target.shape.family in ("gemma2", "gemma3", "gemma3_text", "glm4") and target.is_gpu and activations == "fp16":
        yield f"vLLM refuses fp16 for {target.shape.family}, which overflows in it"
    if cache == "fp8" and target.device.is_cpu and not target.subject.machine.has_avx512:
        yield "an fp8 KV cache on a CPU needs AVX-512"
    if target.family == "gaudi" and "fp8" in (config["dtype"], cache) and not config.get("QUANT_CONFIG"):
        yield "fp8 on Gaudi needs calibrated scales: name their Neural Compressor file in the variable QUANT_CONFIG"


def _parallelism(target: Target, config: Config) -> Iterator[str]:
    shape, device, degree = target.shape, target.device, config["tp_degree"]
    if not device.allows_tp(degree):
        yield f"{device.name} allows a tp_degree of {', '.join(map(str, device.tp_degrees))} only"
    flags = flag_options(config)
    if flags.get("enable-eplb") and not config.get("enable_expert_parallel"):
        yield "--enable-eplb needs enable_expert_parallel, over several devices"
    if isinstance(groups := flags.get("decode-context-parallel-size"), int) and groups and degree % groups:
        yield f"--decode-context-parallel-size {groups} does not divide tp_degree {degree}"
    if target.family == "qaic":  # its compiler slices the graph, whatever the heads
        return
    if shape.heads % degree:
        yield f"tp_degree {degree} does not divide the {shape.heads} attention heads"
    elif shape.kv_heads % degree and degree % shape.kv_heads:
        yield f"tp_degree {degree} is neither a divisor nor a multiple of the {shape.kv_heads} KV heads"
    if config.get("pipeline_parallel_size", 1) > shape.layers:
        yield f"a pipeline cannot have more stages than the model's {shape.layers} layers"


def _lengths(target: Target, config: Config) -> Iterator[str]:
    length, step, context = config["max_model_len"], config["max_num_batched_tokens"], target.subject.workload.context
    if length < context:
        yield f"max_model_len is {length:,}, and the workload's longest request has {context:,} tokens"
    longest = longest_length(target, config) or length
    if length > longest:
        yield f"max_model_len is {length:,}, and the model has {longest:,} positions"
    if step < config["batch_size"]:
        yield "max_num_batched_tokens must be at least batch_size"
    if step < length and not config["enable_chunked_prefill"]:
        yield "without chunked prefill, max_num_batched_tokens must be at least max_model_len"
    for name in ("long_prefill_token_threshold", "prefill_chunk"):
        if config.get(name, 0) > length:
            yield f"{name} must be at most max_model_len"


def _kernels(target: Target, config: Config) -> Iterator[str]:
    attention, block = config.get("attention_backend"), config.get("block_seq_stride", 0)
    if target.is_gpu and block % 16:
        yield "the attention kernels need a block_seq_stride that is a multiple of 16"
    if target.family == "nvidia" and attention == "FLASH_ATTN":
        if target.compute_capability < 80 or config["dtype"] == "fp32":
            yield "FLASH_ATTN needs 16-bit activations, and an Ampere GPU or a newer one"
        if config["kv_dtype"] == "fp8" and target.compute_capability != 90:
            yield "FLASH_ATTN reads an fp8 KV cache on Hopper GPUs only"
    if "AITER" in str(attention) and not target.device.architecture.startswith(("gfx94", "gfx95")):
        yield "the AITER kernels need an MI300 or a newer Instinct GPU"
    step = config["max_num_batched_tokens"]
    if target.family == "neuron" and step < config["max_model_len"] and (step not in _NEURON_SEGMENTS or step % block):
        sizes = ", ".join(map(str, _NEURON_SEGMENTS))
        yield f"a max_num_batched_tokens below max_model_len must be one of {sizes}, and a multiple of block_seq_stride"
    if config.get("num_cores", 0) > (target.device.cores or config.get("num_cores", 0)):
        yield f"{target.device.name} has {target.device.cores} cores"


def _memory(target: Target, config: Config) -> Iterator[str]:
    if pool := config.get("kv_cache_memory_bytes"):
        if pool < (needed := longest_request_bytes(target, config)):
            yield f"kv_cache_memory_bytes must hold one request of max_model_len, which takes {format_size(needed)}"
    elif target.is_gpu:
        total = target.device.memory_bytes
        share, free = total * config["gpu_memory_utilization"], total - context_of(target, config).low
        if share > target.capacity:
            yield f"gpu_memory_utilization fills {format_size(share)}, which is over the memory limit"
        elif share > free and not target.sizes_pool_after_warm_up:
            yield "gpu_memory_utilization asks for more than is free once the driver has started"


def _own_settings(_: Target, config: Config) -> Iterator[str]:
    """The study's `flags` and `env` must not set what a knob or the tuner sets."""
    for name in config:
        if is_flag(name) and not name.startswith("--") and config[name] is not None:
            yield f"{name} is a short option; a config file of vLLM takes long ones only"
    for option, value in flag_options(config).items():
        if (knob := _KNOB_OF_OPTION.get(option.removeprefix("no-"))) in config:
            yield f"--{option} follows the knob {knob}"
        elif option in _SET_BY_THE_TUNER:
            yield f"--{option} is for the tuner to set"
        elif (knob := FORMAT_KNOBS.get(option)) and _contradicts(str(value), config[knob]):
            yield f"--{option} contradicts {knob} {config[knob]}"
    for knob, variable in VARIABLE_OF_KNOB.items():
        if knob in config and config.get(variable) is not None:
            yield f"{variable} follows the knob {knob}"


def _contradicts(flagged: str, knobs_format: str) -> bool:
    """A flag may name a kind of the knob's format, as fp8_e5m2 is one of fp8."""
    return is_quantized({"dtype": knobs_format}) and not flagged.startswith(f"{knobs_format}_")


def _set_twice(_: Target, config: Config) -> Iterator[str]:
    for knob, flag in rival_flags(config).items():
        if config.get(knob):
            yield f"{flag} and the knob {knob} set the same thing; keep one"


def rival_flags(config: Config) -> dict[str, str]:
    """The knobs that must keep their defaults, each with the flag of this config that does its job."""
    options = flag_options(config)
    fields = {
        ("attention-config", "backend"): "attention_backend",
        ("compilation-config", "cudagraph_capture_sizes"): "max_cudagraph_capture_size",
        ("compilation-config", "max_cudagraph_capture_size"): "max_cudagraph_capture_size",
        ("speculative-config", "model"): "num_speculative_tokens",
    }
    rivals = {
        knob: f"--{option}.{field}" for (option, field), knob in fields.items() if flag_field(config, option, field)
    }
    if flag_field(config, "speculative-config", "method") not in (None, "ngram"):
        rivals["num_speculative_tokens"] = "--speculative-config.method"
    whole = {"cudagraph-capture-sizes": "max_cudagraph_capture_size"}
    whole |= dict.fromkeys(("kv-offloading-size", "kv-transfer-config"), "kv_offloading_size")
    whole |= dict.fromkeys(("spec-method", "spec-model", "spec-tokens"), "num_speculative_tokens")
    return rivals | {knob: f"--{option}" for option, knob in whole.items() if option in options}


def lossy_settings(target: Target, config: Config) -> list[str]:
    return [name for name, value in config.items() if value is not None and _is_lossy(target, name, as_text(value))]


def _is_lossy(target: Target, name: str, value: str) -> bool:
    option = name.lstrip("-").replace("_", "-")
    if name == "checkpoint":  # whatever its format, these are not the model's own weights
        return True
    if (name, value) == ("kv_dtype", "fp8") and picks_fp8_cache(target):  # it is the checkpoint's own format
        return False
    if not is_flag(name):
        is_format = name in _FORMAT_KNOBS or (name.isupper() and "/" not in value)  # a variable, unless it is a path
        return is_format and names_quantized_format(value)
    if option.startswith("quantization"):  # for a quantized checkpoint, this only chooses the kernels that read it
        return not target.shape.quantization and value.lower() != "none"
    if option == "kv-cache-dtype":
        return value not in ("auto", "bfloat16", "float16")
    # Other options may name a format without choosing it, as in `--served-model-name llama-fp8`.
    return any(part in option for part in _CHOOSES_FORMATS) and names_quantized_format(value)
