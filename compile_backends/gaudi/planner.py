"""The knobs and rules of optimum-habana 1.21, and the memory that a model takes on one Gaudi card."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from compile_backends.gaudi import families
from compile_backends.gaudi.families import WITH_FLASH_ATTENTION, WITH_TRIMMED_LOGITS
from compile_backends.gaudi.signatures import SIGNATURES
from compile_backends.plugin import (
    Config,
    FrameworkPlanner,
    Knob,
    MemoryProfile,
    ModelShape,
    Span,
    Workload,
    shared_knob,
)
from search_spaces.arithmetic import round_up
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import LAYER_MATRICES, Layout
from search_spaces.memory.profile import overheads
from search_spaces.shapes.fields import language_model
from search_spaces.shapes.shape import Role

_CARDS_IN_A_SERVER = 8
_SWITCH = (False, True)
_KNOB_OF_VARIABLE = {"PT_HPU_LAZY_MODE": "execution", "QUANT_CONFIG": "dtype", "WORLD_SIZE": "tp_degree"}

# The graph compiler may slice and fuse what we count whole, and a captured graph keeps its buffers.
_LEAST_ACTIVATIONS, _MOST_ACTIVATIONS = 0.4, 1.6
# Without reuse, Llama-2-13B held its cache twice between generations and three times at the peak:
# https://github.com/huggingface/optimum-habana/pull/395
_LIKELY_CACHE_COPIES, _MOST_CACHE_COPIES = 2, 3


class GaudiPlanner(FrameworkPlanner):
    name = "gaudi"
    families = ("gaudi",)
    signatures = SIGNATURES

    def knobs(self) -> Sequence[Knob]:
        """A knob that the library would ignore for this family is inactive, so no trial is spent on it."""
        family = self.family
        can_trim, can_reuse = family in families.WITH_TRIMMED_LOGITS, family in families.WITH_CACHE_REUSE
        return [
            shared_knob("dtype", default="bf16", choices=("bf16", "fp32", "fp8")),
            shared_knob("kv_dtype", default=self._usual_kv_dtype, choices=("bf16", "fp32", "fp8")),
            shared_knob("batch_size"),
            shared_knob("tp_degree"),
            Knob("execution", "how graphs are built", "hpu_graphs", ("hpu_graphs", "torch_compile", "lazy")),
            Knob(
                "limit_hpu_graphs",
                "capture no graph for prefill, which saves memory",
                _can_limit_graphs,
                _SWITCH,
                active=_can_limit_graphs,
            ),
            Knob(
                "bucket_size",
                "tokens by which shapes grow; 0: one shape for the whole context",
                0,
                minimum=0,
                active=lambda _: family in families.WITH_STATIC_SHAPES,
            ),
            Knob("reuse_cache", "allocate the KV cache once", can_reuse, _SWITCH, active=lambda _: can_reuse),
            Knob(
                "bucket_internal",
                "grow only the part of the cache that is read",
                lambda config: bool(config["bucket_size"] and config["reuse_cache"]),
                _SWITCH,
                active=self._can_choose_internal_buckets,
            ),
            shared_knob("prefill_logits", default="last" if can_trim else "all", active=lambda _: can_trim),
            shared_knob("attention", default="plain", active=lambda _: family in families.WITH_FLASH_ATTENTION),
        ]

    def _usual_kv_dtype(self, config: Config) -> str:
        stays_wide = config["dtype"] == "fp8" and self.family not in families.WITH_FP8_CACHE
        return "bf16" if stays_wide else str(config["dtype"])

    def _can_choose_internal_buckets(self, config: Config) -> bool:
        """A reused cache always needs internal buckets, so they are a choice only without one."""
        has_buckets = config["bucket_size"] > 0 and self.family in families.WITH_INTERNAL_BUCKETS
        return bool(has_buckets and not config["reuse_cache"])

    def recommended_space(self) -> Mapping[str, Any]:
        family, heads = self.family, language_model(self.model.config).size("num_attention_heads", 1)
        can_be_fp8 = family in families.WITH_FP8_CACHE or family not in families.WITH_CACHE_LIKE_WEIGHTS
        return {
            "dtype": ["bf16", "fp8"] if can_be_fp8 else ["bf16"],
            "batch_size": {"low": 1, "high": 256, "log": True},
            "tp_degree": [degree for degree in self.tp_degrees((1, 2, 4, 8)) if heads % degree == 0],
            "execution": ["hpu_graphs", "torch_compile"],
            **({"bucket_size": [0, 128]} if family in families.WITH_STATIC_SHAPES else {}),
            **({"reuse_cache": list(_SWITCH)} if family in families.WITH_CACHE_REUSE else {}),
            **({"attention": ["plain", "fused"]} if family in families.WITH_FLASH_ATTENTION else {}),
        }

    def why_model_is_unsupported(self) -> list[str]:
        device, family, reasons = self.subject.device, self.family, super().why_model_is_unsupported()
        if (part := families.fp32_product(family, self.model.config)) and not device.multiplies("fp32"):
            reasons.append(f"{device.name} has no FP32 matmul, and the {part} of {family} uses one whatever the dtype")
        return reasons

    def why_illegal(self, config: Config) -> list[str]:
        dtype, kv_dtype = config["dtype"], config["kv_dtype"]
        reasons = self.why_device_refuses(dtype, config["tp_degree"])
        reasons += self.why_settings_are_void(config, _KNOB_OF_VARIABLE)
        if kv_dtype != self._usual_kv_dtype(config) and (dtype, kv_dtype) != ("fp8", "bf16"):
            reasons.append(f"{self.family} with {dtype} weights cannot have a {kv_dtype} cache")
        is_like_weights = self.family in families.WITH_CACHE_LIKE_WEIGHTS and not config["reuse_cache"]
        if (dtype, kv_dtype) == ("fp8", "bf16") and is_like_weights:
            unless = " unless reuse_cache is on" if self.family in families.WITH_CACHE_REUSE else ""
            reasons.append(f"{self.family} with fp8 weights turns a bf16 cache into unscaled FP8{unless}")
        if config["tp_degree"] > _CARDS_IN_A_SERVER:
            reasons.append(f"one server has at most {_CARDS_IN_A_SERVER} cards")
        if dtype == "fp32" and config["tp_degree"] > 1:
            reasons.append("on several cards, the library turns fp32 into bf16")
        return reasons

    def library_memory_profile(self, config: Config) -> MemoryProfile:
        return memory_profile(self.shape, self.subject.workload, config)


def _can_limit_graphs(config: Config) -> bool:
    return bool(config["execution"] == "hpu_graphs" and config["batch_size"] > 1)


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
