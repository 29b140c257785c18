"""A config's fields under one name each, however its family spells them, and the sequence length that they give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from search_spaces.errors import InputError

MAX_LAYERS = 1_000  # a config with more is refused at once

_MAX_SIZE = 2**40
_LANGUAGE_MODEL = ("text_config", "llm_config", "language_config", "thinker_config")
_SPELLINGS = {
    "hidden_size": ("n_embd", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads", "attention_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_kv_heads", "multi_query_group_num"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "dff"),
    "vocab_size": ("padded_vocab_size",),
    "max_position_embeddings": ("n_positions", "max_seq_len"),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("top_k_experts", "moe_topk", "moe_k", "num_experts_per_token"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "layer_types": ("attention_layers", "layers_block_type"),
    "sliding_window": ("window_size", "attention_chunk_size"),
}

_LENGTH_FIELDS = ("max_position_embeddings", "seq_length", "max_sequence_length", "max_seq_length", "seq_len")


class Fields:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    def __getitem__(self, name: str) -> Any:
        """None where the config has no such field."""
        values = (self.config.get(spelling) for spelling in (name, *_SPELLINGS.get(name, ())))
        return next((value for value in values if value is not None), None)

    def size(self, name: str, default: int | None = None) -> int:
        """A positive whole number. A field with a default may be missing or zero."""
        value = self[name]
        if not value and default is not None:
            return default
        if type(value) is not int or not 0 < value <= _MAX_SIZE:
            found = "is missing" if value is None else f"is {str(value)[:40]}, not a whole number from 1 to 2^40"
            raise InputError(f"cannot tell the shape of this {self['model_type']} model: {name} {found}")
        return value

    def mention(self, *words: str) -> list[str]:
        """The fields in use whose names contain one of these words."""
        return [name for name, value in self.config.items() if value and any(word in name for word in words)]

    def nesting(self) -> list[Fields]:
        """This config, then each one inside it down to the language model's."""
        inner = next((self[name] for name in _LANGUAGE_MODEL if isinstance(self[name], dict)), None)
        return [self, *(Fields(inner).nesting() if inner else ())]


def language_model(config: Mapping[str, Any]) -> Fields:
    """The config of the language model, which a multimodal model nests inside its own."""
    return Fields(config).nesting()[-1]


def family_of(config: Mapping[str, Any]) -> str:
    """The `model_type` of the language model."""
    return str(language_model(config)["model_type"] or config.get("model_type"))


@dataclass(frozen=True)
class Positions:
    rope_type: str | None
    scaled: int  # with linear or dynamic scaling, which the stated length never includes
    longest: int  # with YaRN too, which some configs include in the stated length and some do not


def stated_length(fields: Fields) -> int | None:
    """`fields` are the language model's. Cohere's and Baichuan's real length is in `model_max_length`."""
    lengths = [length for name in _LENGTH_FIELDS if (length := _number(fields[name]))]
    return int(_number(fields["model_max_length"]) or min(lengths, default=0)) or None


def read_positions(fields: Fields) -> Positions | None:
    """None if the config states no length."""
    if not (stated := stated_length(fields)):
        return None
    rope = _rope(fields)
    rope_type = rope.get("rope_type") or rope.get("type")
    factor = _number(rope.get("factor")) or 1
    is_scaled_already = str(fields["model_type"]).startswith("gemma3")
    scaled = int(stated * factor) if rope_type in ("linear", "dynamic") and not is_scaled_already else stated
    original = _number(rope.get("original_max_position_embeddings")) or stated
    longest = max(scaled, int(original * factor)) if rope_type == "yarn" else scaled
    return Positions(rope_type, scaled, longest)


def _rope(fields: Fields) -> Mapping[str, Any]:
    rope = fields["rope_parameters"] or fields["rope_scaling"]
    rope = rope.get("full_attention") or rope if isinstance(rope, dict) else None
    return rope if isinstance(rope, dict) else {}


def _number(value: Any) -> float:
    """0 for what cannot be a length or a factor, such as the 1e30 that stands for no limit."""
    return value if type(value) in (int, float) and 0 < value < 2**40 else 0
