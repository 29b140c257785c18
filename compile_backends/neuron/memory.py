"""The memory that a model takes on one NeuronCore."""

from dataclasses import replace

from compile_backends.plugin import Config, MemoryProfile, ModelShape, Span, Workload
from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import Layout
from search_spaces.memory.profile import overheads
from search_spaces.units import MIB

_SCRATCHPAD_PAGE, _NEWER_SCRATCHPAD_PAGE = 512 * MIB, 64 * MIB


def kv_heads_on_a_core(shape: ModelShape, cores: int) -> int:
    """Unless the KV heads divide the cores or the reverse, each query head gets a copy, so more cores can need more."""
    if shape.kv_heads % cores == 0 or cores % shape.kv_heads == 0:
        return ceil_div(shape.kv_heads, cores)
    return ceil_div(shape.heads, cores)


def memory_profile(shape: ModelShape, workload: Workload, config: Config) -> MemoryProfile:
    cores, context, costs = config["tp_degree"], workload.context, overheads("compile_backends.neuron")
    layout = replace(Layout.usual(shape, config), kv_heads=kv_heads_on_a_core(shape, cores))
    # Prompts are padded to the whole context, and are prefilled one at a time in every family but Mixtral.
    batch = config["batch_size"] if shape.family == "mixtral" else 1
    prefill = Prefill(layout, batch=batch, tokens=context, attended=context, stores_scores=False, all_logits=False)
    scratchpad = Span(
        _NEWER_SCRATCHPAD_PAGE,
        round_up(prefill.peak_bytes, _SCRATCHPAD_PAGE),
        round_up(replace(prefill, stores_scores=True).peak_bytes, _SCRATCHPAD_PAGE),  # if the compiler does not tile
    )
    return decoder_profile(
        prefill,
        context,
        weights=Span.exactly(layout.weight_bytes).widened(0.99, 1.01),
        kv_cache=Span.exactly(layout.cache_bytes(config["batch_size"], context)),
        activations=scratchpad,
        runtime=costs["dma_rings"] + costs["code"] + (costs["collectives"] if cores > 1 else Span.exactly(0)),
    )
