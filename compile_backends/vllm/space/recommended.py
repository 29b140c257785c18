"""The space that is searched on each platform when a study gives none. It always contains the baseline."""

import math
from typing import Any

from compile_backends.plugin import SPECULATION_GAINS, Config
from compile_backends.vllm.memory.weights import compresses_tokens
from compile_backends.vllm.target import Target, captures_graphs, speculation_of
from search_spaces.units import GIB

_TP_DEGREES = (1, 2, 4, 8, 16, 32, 64)
_FEWEST_SEQUENCES = 8
_LEAST_OFFLOADED_GIB = 4
_WITH_OFFLOADING = 1.15
_WITHOUT_GRAPHS = 0.6
_WITHOUT_INSTRUCTIONS = 0.3
_PIPELINE_POWER = 0.8  # stages work at the same time, but wait for each other


def recommended_space(target: Target, plain: Config) -> dict[str, list[Any]]:
    """`plain` is the config of a plain `vllm serve`. A knob with nothing else worth trying is left out."""
    platform = {"cpu": _cpu, "gaudi": _gaudi, "neuron": _neuron, "qaic": _qaic}.get(target.family, _gpu)
    tried = _everywhere(target, plain) | platform(target, plain)
    values = {name: _with(plain[name], others) for name, others in tried.items() if name in plain}
    others = {name: each for name, each in values.items() if len(each) > 1 or name in ("dtype", "tp_degree")}
    return (_speculation(target) if "speculation" in plain else {}) | others


def _speculation(target: Target) -> dict[str, list[Any]]:
    """What needs no other repository. N-grams gain only where replies repeat their prompts, as a trace's may."""
    methods = ["mtp"] * bool(target.mtp_layers and target.is_gpu) + ["ngram"] * target.subject.has_real_text
    counts = [1, 2, 4] if "mtp" in methods else [2, 4]
    return {"speculation": ["none", *methods], "num_speculative_tokens": counts} if methods else {}


def expected_speedup(target: Target, config: Config) -> float:
    """Rough guesses, from published studies."""
    speedup = SPECULATION_GAINS[speculation_of(config)] if target.is_gpu else 1.0
    if target.device.is_cpu:  # a format that it cannot multiply is widened for every product
        is_native = config["dtype"] == "fp32" or (config["dtype"] == "bf16" and target.subject.machine.has_bf16)
        return speedup * (1 if is_native else _WITHOUT_INSTRUCTIONS)
    if target.is_gpu and not captures_graphs(config):
        speedup *= _WITHOUT_GRAPHS
    if config.get("kv_offloading_size"):
        speedup *= _WITH_OFFLOADING
    return speedup * math.pow(config.get("pipeline_parallel_size", 1), _PIPELINE_POWER)


def _with(default: Any, others: list[Any]) -> list[Any]:
    values = list(dict.fromkeys([default, *others]))
    return sorted(values) if all(type(value) in (int, float) for value in values) else values


def _everywhere(target: Target, plain: Config) -> dict[str, list[Any]]:
    device, shape = target.device, target.shape
    degrees = [n for n in _TP_DEGREES if n <= device.count and device.allows_tp(n) and not device.is_cpu]
    return {
        "dtype": [],
        "tp_degree": [n for n in degrees if shape.heads % n == 0 or target.family == "qaic"],
        "batch_size": _doublings(_FEWEST_SEQUENCES, 2 * plain["batch_size"]),
        "max_num_batched_tokens": _doublings(512, 2 * plain["max_num_batched_tokens"]),
        "enable_prefix_caching": [False, True],
        "enable_expert_parallel": [True] if target.has_experts and device.count > 1 and not device.is_cpu else [],
    }


def _cpu(target: Target, plain: Config) -> dict[str, list[Any]]:
    return {
        "dtype": ["bf16", "fp32"],
        "block_seq_stride": [32, 64],
        "enforce_eager": [True],
    }


def _gpu(target: Target, plain: Config) -> dict[str, list[Any]]:
    is_instinct = target.device.architecture.startswith(("gfx94", "gfx95"))
    has_fp8 = {"nvidia": target.compute_capability >= 80, "amd": is_instinct}.get(target.family, True)
    lacking = "FLASH_ATTN" if 0 < target.compute_capability < 80 else "" if is_instinct else "AITER"
    fills_the_device = plain["gpu_memory_utilization"] == target.plain_utilization
    spare = target.subject.machine.memory_bytes // GIB // 2 // target.device.count  # so that each device may have one
    block_sizes = {"arc": [128], "amd": [16, 32, 64]}.get(target.family, [16, 64])
    return {
        "dtype": ["fp8"] if has_fp8 and not target.shape.quantization else [],
        "kv_dtype": ["fp8"] if has_fp8 else [],
        "pipeline_parallel_size": [2] if target.device.count > 1 else [],
        "data_parallel_size": _doublings(2, target.device.count),
        "kv_offloading_size": [spare] if target.subject.shares_prefixes and spare >= _LEAST_OFFLOADED_GIB else [],
        "block_seq_stride": [] if compresses_tokens(target.shape) else block_sizes,
        "gpu_memory_utilization": [0.95] if fills_the_device and not target.sizes_pool_after_warm_up else [],
        "optimization_level": [0, 1],
        "max_cudagraph_capture_size": [128, 1024],
        # Latent attention has kernels of its own, among which vLLM chooses.
        "attention_backend": [
            name
            for name in target.platform.attention_backends
            if not target.shape.latent_size and not (lacking and lacking in name)
        ],
    }


def _gaudi(target: Target, plain: Config) -> dict[str, list[Any]]:
    return {
        "max_num_batched_tokens": _doublings(1024, 8192),
        "gpu_memory_utilization": [0.95],
        "bucketing_strategy": ["lin", "pad"],
        "graph_reserved_mem": [0.05, 0.3],
    }


def _neuron(target: Target, plain: Config) -> dict[str, list[Any]]:
    return {
        "batch_size": _doublings(1, plain["batch_size"]),
        "max_num_batched_tokens": _doublings(512, min(8192, plain["max_model_len"])),
        "block_seq_stride": [128],
        "optimization_level": [2],
        "num_seqs_buckets": ["largest"],
        "num_batched_tokens_buckets": ["largest"],
        "decode_context_length_buckets": ["powers_of_two"] if plain["max_model_len"] > 128 else [],
        "kv_cap_fraction": [0.5],
    }


def _qaic(target: Target, plain: Config) -> dict[str, list[Any]]:
    return {
        "dtype": [] if target.shape.quantization else ["mx6"],
        "kv_dtype": ["int8"],
        "batch_size": _doublings(1, plain["batch_size"]),
        "max_num_batched_tokens": [],  # the plugin derives it from the batch and the chunk
        "num_cores": [cores for cores in (8, 12) if cores < plain["num_cores"]],
        "prefill_chunk": _doublings(32, min(512, plain["max_model_len"])),
        "mos": [1, 2, 4],
        "aic_enable_depth_first": [False],
    }


def _doublings(low: int, high: int) -> list[int]:
    return [low << n for n in range(max(0, high // low).bit_length())]
