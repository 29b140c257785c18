"""The most tokens that one sequence of a model may have."""

from collections.abc import Mapping
from typing import Any

from search_spaces.model_source import ModelSource

_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")


def model_context(model: ModelSource | None) -> int | None:
    """None if the model's config gives no length."""
    config = (model.config.get("text_config") or model.config) if model else {}
    lengths = (config.get(key) for key in _LENGTH_KEYS)
    length = next((each for each in lengths if isinstance(each, int) and each > 0), None)
    return length and max(length, _stretched(config, length))


def too_long(tokens: int, context: int) -> str:
    return f"a request has {tokens:,} tokens, prompt and reply together, and the model's context is {context:,}"


def _stretched(config: Mapping[str, Any], length: int) -> int:
    """The length that scaled rotary positions reach. The other kinds of scaling are in `length` already."""
    rope = config.get("rope_parameters") or config.get("rope_scaling")
    if not isinstance(rope, dict) or not isinstance(factor := rope.get("factor"), int | float):
        return length
    kind = rope.get("rope_type") or rope.get("type")
    if kind == "yarn":
        return int((rope.get("original_max_position_embeddings") or length) * factor)
    is_scaled_already = str(config.get("model_type")).startswith("gemma3")
    return int(length * factor) if kind in ("linear", "dynamic") and not is_scaled_already else length
