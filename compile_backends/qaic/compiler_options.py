"""Turns a config into keywords for QEfficient's `compile`, which passes unknown keywords on as compiler flags."""

from typing import Any

from compile_backends.plugin import Config
from compile_backends.runtime.cards.qaic import VISIBLE
from search_spaces.knobs import is_flag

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
