"""The configs that vLLM refuses as it loads a model's weights or lays out its KV cache."""

import math
from collections.abc import Iterator

from compile_backends.plugin import Config
from compile_backends.vllm.memory.paging import COMPRESSED_BLOCK_TOKENS, batch_state_bytes
from compile_backends.vllm.memory.profile import memory_profile
from compile_backends.vllm.memory.weights import cache_format, compresses_tokens, expert_slices, has_sparse_latents
from compile_backends.vllm.target import Target
from search_spaces.shapes.shape import Role, ScaleGroup

# The first release with each change.
_SPARSE_LATENTS_ON_SM12 = (0, 24)
_MODELOPT_FP8_ON_AMPERE = (0, 27)
_BITSANDBYTES_IS_A_PLUGIN = (0, 28)
_REFINES_FP8_BLOCKS = (0, 29)
_PICKS_COMPRESSED_FORMAT = (0, 30)

_FINEST_GROUP = 32  # where vLLM cuts an expert's groups smaller to fit a slice, it goes no lower
_NVFP4_TILE = 64  # the columns of an expert that the kernels of compute capability 12 take at once
_NATIVE_FP8 = 89  # a compute capability
_ONLY_TRITON_ON_AMPERE = ("gemma4_text", "gemma4_unified_text", "gpt_oss")  # for heads of 512, and attention sinks


def why_refused(target: Target, config: Config) -> Iterator[str]:
    if target.family == "qaic":  # its compiler loads and slices the model
        return
    yield from _uneven_layers(target, config)
    yield from _uneven_experts(target, config)
    if target.is_gpu:
        yield from _weight_formats(target, config)
        yield from _cache_formats(target, config)
        yield from _too_few_state_blocks(target, config)


def why_no_kernels(target: Target) -> Iterator[str]:
    """Why no config runs this model on this NVIDIA GPU."""
    capability, stored = target.compute_capability, target.shape.quantization
    if not capability:
        return
    lacks = f"and {target.device.name} has {capability / 10}"
    if stored and capability < (least := _least_capability(target, stored.method, stored.dtype)):
        yield f"this checkpoint's {stored.dtype} weights need compute capability {least / 10}, {lacks}"
    has_kernels = capability >= 90 and (capability < 120 or target.release >= _SPARSE_LATENTS_ON_SM12)
    if has_sparse_latents(target.shape) and not has_kernels:
        yield f"sparse latent attention needs compute capability 9 or 10, or 12 from vLLM 0.24, {lacks}"


def _least_capability(target: Target, method: str, dtype: str) -> int:
    if (method, dtype) == ("modelopt", "fp8"):
        return 80 if target.release >= _MODELOPT_FP8_ON_AMPERE else _NATIVE_FP8
    return 80 if dtype == "mxfp4" or method == "fbgemm_fp8" or (method, dtype) == ("modelopt", "mxfp8") else 75


def _uneven_layers(target: Target, config: Config) -> Iterator[str]:
    shape, degree = target.shape, config["tp_degree"]
    if degree == 1:
        return
    if counts := [count for state in shape.states[:1] for count in state.heads if count % degree]:
        yield f"tp_degree {degree} does not divide the {counts[0]} heads or groups of the recurrent layers"
    if (groups := target.fields.size("o_groups", degree)) % degree:
        yield f"tp_degree {degree} does not divide the {groups} groups of the attention's output"
    # The matrices that lead back to the hidden state are split by their columns, along which the scales are grouped.
    for tensor in shape.distinct_tensors:
        if tensor.role in (Role.QUERY, Role.FEED_FORWARD) and tensor.rows == shape.hidden:
            multiple = tensor.scale_group.columns if tensor.scale_group else 1
            if tensor.columns % (degree * multiple):
                yield _uneven("a layer", tensor.columns, degree, tensor.scale_group, multiple)
                return


def _uneven_experts(target: Target, config: Config) -> Iterator[str]:
    width, slices = target.expert_width, expert_slices(config)
    experts = (tensor for tensor in target.shape.distinct_tensors if tensor.role == Role.EXPERT)
    for group in dict.fromkeys(tensor.scale_group for tensor in experts if slices > 1):
        if width % (slices * (multiple := _expert_multiple(target, group))):
            reason = _uneven("an expert", width, slices, group, multiple)
            advice = _newer_release_advice(target, width, slices)
            yield f"{reason}; enable_expert_parallel keeps each expert whole{advice}"
            return


def _expert_multiple(target: Target, group: ScaleGroup | None) -> int:
    """What the width of a slice of an expert must be a multiple of."""
    if not group or group.dtype == "mxfp4":  # those are padded
        return 1
    method = target.shape.quantization and target.shape.quantization.method
    if method in ("awq", "gptq", "auto-round") or (method == "fp8" and _refines_fp8_blocks(target)):
        return math.gcd(group.columns, _FINEST_GROUP)
    if group.dtype == "nvfp4" and target.shape.gated and target.compute_capability >= 120:
        return _NVFP4_TILE
    return group.columns


def _refines_fp8_blocks(target: Target) -> bool:
    """Most releases in use do not, so this is counted on only where the release is known."""
    return target.release >= _REFINES_FP8_BLOCKS and bool(target.subject.options.get("version"))


def _newer_release_advice(target: Target, width: int, slices: int) -> str:
    is_fp8 = target.shape.quantization and target.shape.quantization.method == "fp8"
    helps = is_fp8 and not width % (slices * _FINEST_GROUP)
    return ". From 0.29, vLLM can cut the blocks, for its Triton kernels only: give backend.version" if helps else ""


def _uneven(what: str, width: int, devices: int, group: ScaleGroup | None, multiple: int) -> str:
    if not group or width % devices:
        return f"{devices} devices cannot evenly share {what} of width {width:,}"
    return (
        f"{what} of width {width:,} leaves {width // devices:,} on each of {devices} devices,"
        f" and its blocks of {group.dtype} weights need a multiple of {multiple}"
    )


def _weight_formats(target: Target, config: Config) -> Iterator[str]:
    stored, activations = target.shape.quantization, target.activations(config)
    if not stored:
        return
    if stored.method == "mxfp4" and activations != "bf16":
        yield "mxfp4 weights need bf16 activations"
    elif activations == "fp32" and stored.method not in ("compressed-tensors", "bitsandbytes"):
        yield f"weights that {stored.method} quantized need 16-bit activations"
    if stored.method == "bitsandbytes" and config["tp_degree"] > 1 and target.release < _BITSANDBYTES_IS_A_PLUGIN:
        yield "a checkpoint that bitsandbytes quantized cannot be split by tp_degree; use pipeline_parallel_size"


def _cache_formats(target: Target, config: Config) -> Iterator[str]:
    capability, attention = target.compute_capability, config.get("attention_backend")
    is_triton = attention == "TRITON_ATTN" or (not attention and target.shape.family in _ONLY_TRITON_ON_AMPERE)
    if cache_format(target, config) == "fp8" and is_triton and 0 < capability < _NATIVE_FP8:
        yield "this attention runs on Triton's kernels, which read an fp8 KV cache only from compute capability 8.9"
    if compresses_tokens(target.shape):
        if config["block_seq_stride"] != COMPRESSED_BLOCK_TOKENS:
            yield f"compressed attention needs a block_seq_stride of {COMPRESSED_BLOCK_TOKENS}"
        if config["kv_dtype"] != "fp8" and target.release < _PICKS_COMPRESSED_FORMAT:
            yield "compressed attention needs kv_dtype fp8"


def _too_few_state_blocks(target: Target, config: Config) -> Iterator[str]:
    """Refuses only what the largest likely pool cannot hold. The memory screen judges the cases near the edge."""
    if not (needed := batch_state_bytes(target, config)):
        return
    profile = memory_profile(target, config)
    if not (pool := profile.kv_pool) or not pool.size_bytes:  # the model itself is too big
        return
    doubt = 0 if pool.is_fixed else profile.total.likely - profile.total.low
    if needed > pool.size_bytes + doubt:
        blocks = pool.size_bytes // pool.block_bytes
        yield (
            f"batch_size is {config['batch_size']:,}, and the KV pool has about {blocks:,} blocks;"
            " each sequence of a hybrid model needs one for its state"
        )
