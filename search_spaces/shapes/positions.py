"""How long a sequence a model takes: the length that its config states, and what scaled rotary positions make of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from search_spaces.shapes.fields import Fields

_LENGTH_FIELDS = ("max_position_embeddings", "seq_length", "max_sequence_length", "max_seq_length", "seq_len")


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
