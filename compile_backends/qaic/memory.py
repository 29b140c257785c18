"""The memory that a model takes on one Cloud AI 100 SoC, all of which is reserved whatever `num_cores` is."""

from dataclasses import replace

from compile_backends.plugin import Config, MemoryProfile, ModelShape, Span, Workload
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import LAYER_MATRICES, Layout, NumberFormat
from search_spaces.memory.profile import overheads
from search_spaces.shapes.shape import Role

_MXINT8 = NumberFormat(8, scale_bytes=1, block=32)


def memory_profile(shape: ModelShape, workload: Workload, config: Config) -> MemoryProfile:
    batch, context, costs = config["batch_size"], workload.context, overheads("compile_backends.qaic")
    layout = replace(Layout.usual(shape, config), quantized=LAYER_MATRICES | {Role.HEAD})
    if config["kv_dtype"] == "int8":
        layout = replace(layout, cache_format=_MXINT8)
    # How SoCs share tensors is not documented, so the low ends assume that everything is split evenly.
    whole = replace(layout, devices=1, heads=shape.heads, kv_heads=shape.kv_heads)
    weights = Span(
        whole.weight_bytes // layout.devices, layout.weight_bytes, replace(layout, split_tables=()).weight_bytes
    )
    kv_cache = Span(
        whole.cache_bytes(batch, context, within_windows=True) // layout.devices,
        layout.cache_bytes(batch, context),
        replace(layout, caches_latents=False).cache_bytes(batch, context),
    )
    # Each chunk attends to the whole cache.
    prefill = replace(
        Prefill.usual(layout, config, workload.hardest.input_tokens), attended=context, stores_scores=True
    )
    return decoder_profile(
        prefill,
        context,
        weights=weights,
        kv_cache=kv_cache,
        activations=Span.around(prefill.peak_bytes, 0, 2),  # activations may stay in on-chip memory
        runtime=costs["idle"] + costs["program"],
    )
