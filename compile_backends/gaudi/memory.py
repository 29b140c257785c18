"""The memory that a model takes on one Gaudi card."""

from dataclasses import replace

from compile_backends.gaudi.families import WITH_FLASH_ATTENTION, WITH_TRIMMED_LOGITS
from compile_backends.plugin import Config, MemoryProfile, ModelShape, Span, Workload
from search_spaces.arithmetic import round_up
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import LAYER_MATRICES, Layout
from search_spaces.memory.profile import overheads
from search_spaces.shapes.shape import Role

# The graph compiler may slice and fuse what we count whole, and a captured graph keeps its buffers.
_LEAST_ACTIVATIONS, _MOST_ACTIVATIONS = 0.4, 1.6
# Without reuse, Llama-2-13B held its cache twice between generations and three times at the peak:
# https://github.com/huggingface/optimum-habana/pull/395
_LIKELY_CACHE_COPIES, _MOST_CACHE_COPIES = 2, 3


def memory_profile(shape: ModelShape, workload: Workload, config: Config) -> MemoryProfile:
    batch, bucket = config["batch_size"], config["bucket_size"] or 1
    context = round_up(workload.context, bucket)
    # DeepSpeed leaves the embedding whole on each card; whether it splits the head depends on its release.
    layout = replace(Layout.usual(shape, config), split_tables=())
    leanest = replace(layout, split_tables={Role.HEAD}, quantized=LAYER_MATRICES | {Role.HEAD})
    padded_to_context = not config["reuse_cache"] and not config["bucket_size"]
    prompt = context if padded_to_context else round_up(workload.hardest.input_tokens, bucket)
    prefill = replace(Prefill.usual(layout, config, prompt), stores_mask=True)
    cache = layout.cache_bytes(batch, context)
    likely_copies, most_copies = (1, 1) if config["reuse_cache"] else (_LIKELY_CACHE_COPIES, _MOST_CACHE_COPIES)
    return decoder_profile(
        prefill,
        context,
        weights=Span(min(leanest.weight_bytes, layout.weight_bytes), layout.weight_bytes, layout.weight_bytes),
        kv_cache=Span(
            layout.cache_bytes(batch, context, within_windows=True), likely_copies * cache, most_copies * cache
        ),
        activations=_activations(prefill),
        runtime=overheads("compile_backends.gaudi")["runtime"],
    )


def _activations(prefill: Prefill) -> Span:
    least = replace(prefill, stores_mask=False)
    # Other families ignore those two options, and their own code may store neither scores nor all logits.
    if prefill.layout.shape.family not in WITH_FLASH_ATTENTION & WITH_TRIMMED_LOGITS:
        least = replace(least, stores_scores=False, all_logits=False)
    return Span(least.peak_bytes, prefill.peak_bytes, prefill.peak_bytes).widened(_LEAST_ACTIVATIONS, _MOST_ACTIVATIONS)
