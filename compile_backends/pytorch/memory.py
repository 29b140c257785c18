"""The memory that a transformers model takes on a card, or that its whole process takes on a CPU."""

import functools
from dataclasses import replace

from compile_backends.plugin import Config, Device, MemoryProfile, ModelShape, Span, Workload
from search_spaces.machine import has_cpu_feature
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import LAYER_MATRICES, Layout, NumberFormat, float_bytes
from search_spaces.memory.profile import overheads
from search_spaces.shapes.shape import Role

_IPEX_LLM_FORMATS = {
    **dict.fromkeys(("nf4", "int4"), NumberFormat(4, scale_bytes=2, block=64)),
    **dict.fromkeys(("int8", "fp8"), NumberFormat(8, scale_bytes=4, block=64)),
}
_IPEX_LLM_SPARE_TOKENS, _IPEX_LLM_SPARE_FP8_TOKENS = 256, 512
# Margins for the allocator, which keeps freed blocks that the next size does not fit in.
_LEAST_ACTIVATIONS, _MOST_ACTIVATIONS, _MOST_GROWING_CACHE = 0.6, 2, 1.5


def memory_profile(
    shape: ModelShape, device: Device, workload: Workload, config: Config, compute_dtype: str, *, loads_towers: bool
) -> MemoryProfile:
    layout = replace(_layout(shape, config), float_bytes=float_bytes(compute_dtype), loads_towers=loads_towers)
    context, prompt = workload.context, workload.hardest.input_tokens
    if config["loader"] == "ipex-llm":
        context += _IPEX_LLM_SPARE_FP8_TOKENS if config["kv_dtype"] == "fp8" else _IPEX_LLM_SPARE_TOKENS
    prefill = Prefill.usual(layout, config, prompt)
    prefill = replace(
        prefill,
        attended=context if config["static_cache"] else prompt,
        stores_mask=prefill.stores_scores or prefill.tokens < prompt,
        stream_copies=4,  # transformers updates no hidden state in place
        score_bytes=4,  # softmax runs in fp32
    )
    runtime, weights = overheads("compile_backends.pytorch")[device.family], _weights(layout)
    if device.is_cpu:
        runtime += _quantizer_overhead(layout, config)
        weights = replace(weights, low=weights.low - _only_looked_up(layout))
    kv_cache, activations = (
        _kv_cache(layout, config, workload.context, context),
        _activations(prefill, workload.context),
    )
    return decoder_profile(
        prefill, context, weights=weights, kv_cache=kv_cache, activations=activations, runtime=runtime
    )


def _layout(shape: ModelShape, config: Config) -> Layout:
    layout = Layout.usual(shape, config)
    if config["loader"] == "bitsandbytes":
        # bitsandbytes converts every `nn.Linear` but the head, and transformers stacks experts in plain tensors.
        return replace(layout, quantized=LAYER_MATRICES - {Role.EXPERT})
    weight_format = _IPEX_LLM_FORMATS.get(config["dtype"], layout.weight_format)
    return replace(layout, weight_format=weight_format, quantized=LAYER_MATRICES | {Role.HEAD}, caches_latents=False)


def _weights(layout: Layout) -> Span:
    # Older releases of transformers have an `nn.Linear` for each expert, so their experts are quantized too.
    least = replace(layout, quantized={*layout.quantized, Role.EXPERT})
    return Span(least.weight_bytes, layout.weight_bytes, layout.weight_bytes)


def _only_looked_up(layout: Layout) -> int:
    """The weights are a mapped file, and an embedding's rows take memory only once they are read."""
    shape = layout.shape
    return 0 if shape.tied_embedding else shape.vocabulary * shape.hidden * layout.float_bytes


def _quantizer_overhead(layout: Layout, config: Config) -> Span:
    """The quantization library's own memory. With AVX-512 BF16, bitsandbytes also keeps a repacked copy of NF4."""
    if not layout.weight_format.scale_bytes:
        return Span.exactly(0)
    library = overheads("compile_backends.pytorch")["quantizer"]
    if (config["loader"], config["dtype"]) != ("bitsandbytes", "nf4"):
        return library
    matrices = (tensor for tensor in layout.shape.distinct_tensors if tensor.role in layout.quantized)
    packed = sum(layout.weight_format.size_bytes(m.rows, m.columns) * m.copies for m in matrices)
    return library + Span(0, packed if _repacks() else 0, packed)


@functools.cache
def _repacks() -> bool:
    return has_cpu_feature("avx512_bf16")


def _kv_cache(layout: Layout, config: Config, used: int, allocated: int) -> Span:
    batch = config["batch_size"]
    likely = layout.cache_bytes(batch, allocated, within_windows=True)
    if config["static_cache"]:
        return Span.exactly(likely)
    # A sliding layer keeps a view of the whole prompt until the first token is decoded.
    most = round(layout.cache_bytes(batch, allocated) * _MOST_GROWING_CACHE)
    return Span(layout.cache_bytes(batch, used, within_windows=True), likely, most)


def _activations(prefill: Prefill, context: int) -> Span:
    """A growing cache is not yet full during prefill, so the activations can use the memory that it takes later."""
    layout = prefill.layout
    full, so_far = (layout.cache_bytes(prefill.batch, n, within_windows=True) for n in (context, prefill.attended))
    span, room = Span.around(prefill.peak_bytes, _LEAST_ACTIVATIONS, _MOST_ACTIVATIONS), full - so_far
    matrices = (tensor for tensor in layout.shape.distinct_tensors if tensor.role in layout.quantized)
    unpacked = max(m.rows * m.columns for m in matrices) * layout.float_bytes if layout.weight_format.scale_bytes else 0
    return Span(max(0, span.low - room), max(0, span.likely - room), span.high) + Span(0, unpacked, 2 * unpacked)
