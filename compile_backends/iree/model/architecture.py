"""A model's architecture, read from its config. A field that we do not implement is refused by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.errors import InputError

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_ROPE_TYPES = ("default", "linear", "llama3")
# Config fields that change what the model computes, with the values that we implement.
_IMPLEMENTED: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "quantization_config": (),
    "partial_rotary_factor": (1.0,),
    "rope_interleaved": (False,),
    "is_causal": (True,),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
    "attention_chunk_size": (),
    "per_layer_config": ({},),
    "llama_4_scaling_beta": (),
}


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    hidden: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    windows: tuple[int | None, ...]  # for each layer, how far back it attends
    norm_epsilon: float
    rope_frequencies: tuple[float, ...]
    biased: tuple[str, ...]  # the projections that have a bias
    normalizes_heads: bool
    tied_embedding: bool

    @property
    def layers(self) -> int:
        return len(self.windows)

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Architecture:
        """`config` must include the defaults that transformers would fill in."""
        if problems := unimplemented(config):
            raise InputError(f"the iree backend cannot run this model: {'; '.join(problems)}")
        family, heads = config["model_type"], config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        return Architecture(
            vocabulary=config["vocab_size"],
            hidden=config["hidden_size"],
            feed_forward=config["intermediate_size"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            windows=_windows(config),
            norm_epsilon=config["rms_norm_eps"],
            rope_frequencies=tuple(_rope_frequencies(config["rope_parameters"], head_size).tolist()),
            biased=_biased(config),
            normalizes_heads=family == "qwen3",
            tied_embedding=bool(config.get("tie_word_embeddings")),
        )


def unimplemented(config: Mapping[str, Any]) -> list[str]:
    """Lists the settings in the config that we do not implement, and so would compute wrongly."""
    if config["model_type"] not in FAMILIES:
        return [f"model_type {config['model_type']!r} is not one of {', '.join(FAMILIES)}"]
    rope = config["rope_parameters"]
    problems = [
        f"{field} = {fields[field]!r} is not implemented"
        for fields in (config, rope)
        for field, implemented in _IMPLEMENTED.items()
        if fields.get(field) is not None and fields[field] not in implemented
    ]
    if rope.get("rope_type") not in _ROPE_TYPES:
        problems.append(f"rope_type {rope.get('rope_type')!r} (rope_scaling) is not one of {', '.join(_ROPE_TYPES)}")
    if others := set(config.get("layer_types") or ()) - {"full_attention", "sliding_attention"}:
        problems.append(f"layer_types {sorted(others)} are not implemented")
    if others := {name for name in config.get("architectures") or () if not name.endswith("ForCausalLM")}:
        problems.append(f"architectures {sorted(others)} do not generate text")
    if config["num_attention_heads"] % (config.get("num_key_value_heads") or 1):
        problems.append("num_attention_heads is not a multiple of num_key_value_heads")
    return list(dict.fromkeys(problems))


def _windows(config: Mapping[str, Any]) -> tuple[int | None, ...]:
    window = None if config["model_type"] == "llama" else config.get("sliding_window")
    if config["model_type"] in ("qwen2", "qwen3"):
        return tuple(window if kind == "sliding_attention" else None for kind in config["layer_types"])
    return (window,) * int(config["num_hidden_layers"])


def _biased(config: Mapping[str, Any]) -> tuple[str, ...]:
    family, names = config["model_type"], []
    if family == "qwen2":
        names += ["q", "k", "v"]
    if family in ("llama", "qwen3") and config.get("attention_bias"):
        names += ["q", "k", "v", "o"]
    if family == "llama" and config.get("mlp_bias"):
        names += ["gate", "up", "down"]
    return tuple(names)


def _rope_frequencies(rope: Mapping[str, Any], head_size: int) -> NDArray[np.float64]:
    frequencies: NDArray[np.float64] = float(rope["rope_theta"]) ** -(np.arange(0, head_size, 2) / head_size)
    if rope["rope_type"] == "default":
        return frequencies
    kept = np.zeros_like(frequencies)
    if rope["rope_type"] == "llama3":
        # High rotary frequencies are kept, and those that are low for the original context are scaled down.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0.0, 1.0])
    return frequencies * (kept + (1 - kept) / float(rope["factor"]))
