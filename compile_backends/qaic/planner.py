"""The knobs and rules of QEfficient 1.22, and the compiler options and memory that a config leads to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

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
from compile_backends.qaic.signatures import SIGNATURES
from compile_backends.runtime.cards.qaic import VISIBLE
from search_spaces.knobs import is_flag
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import LAYER_MATRICES, Layout, NumberFormat
from search_spaces.memory.profile import overheads
from search_spaces.shapes.shape import Role

_MAX_LINKED_SOCS = 16
_FULL_SOC_CORES = 16
_SPLITS = (None, 1, 2, 4, 8)  # None leaves it to the compiler

_MXINT8 = NumberFormat(8, scale_bytes=1, block=32)


class QaicPlanner(FrameworkPlanner):
    name = "qaic"
    families = ("qaic",)
    signatures = SIGNATURES

    @property
    def cores(self) -> int:
        return self.subject.device.cores or _FULL_SOC_CORES

    def knobs(self) -> Sequence[Knob]:
        return [
            shared_knob("dtype", choices=("fp16", "mx6")),
            shared_knob("kv_dtype", help="the format of the KV cache; int8 is MXINT8", choices=("fp16", "int8")),
            shared_knob("batch_size"),
            shared_knob("tp_degree"),
            # The library's default of 16 is more than a Standard card has.
            shared_knob("num_cores", default=self.cores),
            shared_knob("prefill_chunk", default=min(128, self.subject.workload.hardest.input_tokens)),
            Knob("mos", "cores over which a weight matrix is split", None, _SPLITS),
            Knob("ols", "how finely an operation is split, for parallelism", None, _SPLITS),
            Knob("depth_first", "schedule the graph depth first", False, (False, True)),
        ]

    def recommended_space(self) -> Mapping[str, Any]:
        prompt = self.subject.workload.hardest.input_tokens
        return {
            "dtype": ["fp16", "mx6"],
            "kv_dtype": ["fp16", "int8"],
            "batch_size": {"low": 1, "high": 32, "log": True},
            "tp_degree": self.tp_degrees(),
            "num_cores": sorted({min(8, self.cores), self.cores}),
            "prefill_chunk": sorted({min(chunk, prompt) for chunk in (32, 128, 256)}),
            "mos": [None, 1, 2, 4],
            "ols": [None, 2],
            "depth_first": [False, True],
        }

    def why_illegal(self, config: Config) -> list[str]:
        cores, reasons = config["num_cores"], self.why_device_refuses("fp16", config["tp_degree"])
        if cores > self.cores:
            reasons.append(f"num_cores is {cores}, and {self.subject.device.name} has {self.cores}")
        if config["tp_degree"] > _MAX_LINKED_SOCS:
            reasons.append(f"at most {_MAX_LINKED_SOCS} SoCs can share a model")
        if config["prefill_chunk"] > self.subject.workload.context:
            reasons.append(f"prefill_chunk is above the context of {self.subject.workload.context} tokens")
        reasons += why_refused(config)
        return reasons + [f"{name} is above num_cores" for name in ("mos", "ols") if (config[name] or 0) > cores]

    def library_memory_profile(self, config: Config) -> MemoryProfile:
        return memory_profile(self.shape, self.subject.workload, config)


# Turns a config into keywords for QEfficient's `compile`, which passes unknown keywords on as compiler flags.

# What sets each option, keyed by its keyword or by the flag that the keyword becomes.
_SET_BY = {
    **dict.fromkeys(["num_cores", "aic_num_cores"], "num_cores"),
    **dict.fromkeys(["mxfp6_matmul", "convert_to_fp16"], "dtype"),
    **dict.fromkeys(["batch_size", "full_batch_size", "kv_cache_batch_size"], "batch_size"),
    **dict.fromkeys(["num_devices", "mdp_load_partition_config"], "tp_degree"),
    **dict.fromkeys(["m", "aic_binary_dir", "onnx_path", "compile_dir", "retained_state", "layerwise"], "tuner"),
    "mxint8_kv_cache": "kv_dtype",
    "prefill_seq_len": "prefill_chunk",
    "mos": "mos",
    "ols": "ols",
    "aic_enable_depth_first": "depth_first",
    "ctx_len": "the workload",
    "aic_hw_version": "the study's device",
}


def chunk_tokens(config: Config, longest_prompt: int) -> int:
    """The prefill chunk's length. It is at least 2, because at 1 the library leaves out the decode graph."""
    return max(2, int(config["prefill_chunk"] or longest_prompt))


def compile_keywords(config: Config, chunk: int, context: int, architecture: str) -> dict[str, Any]:
    """Keywords whose value is None are left out, since they would reach the compiler as `-name=None`."""
    keywords = {
        "prefill_seq_len": chunk,
        "ctx_len": context,
        "full_batch_size": config["batch_size"],
        "num_devices": config["tp_degree"],
        "num_cores": config["num_cores"],
        "mxfp6_matmul": config["dtype"] == "mx6",
        "mxint8_kv_cache": config["kv_dtype"] == "int8",
        "aic_hw_version": architecture,  # otherwise the library uses the card of the host that compiles
        "aic_enable_depth_first": config["depth_first"],
        "mos": config["mos"],
        "ols": config["ols"],
    } | {_keyword(name): value for name, value in sorted(_flags(config).items()) if value is not False}
    return {name: value for name, value in keywords.items() if value is not None}


def why_refused(config: Config) -> list[str]:
    reasons = [f"{name} is set by {_SET_BY[_keyword(name)]}" for name in _flags(config) if _keyword(name) in _SET_BY]
    return reasons + ([f"{VISIBLE} is set by tp_degree"] if config.get(VISIBLE) is not None else [])


def _flags(config: Config) -> dict[str, Any]:
    return {name: value for name, value in config.items() if is_flag(name) and value is not None}


def _keyword(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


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
