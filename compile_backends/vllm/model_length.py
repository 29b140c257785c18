"""How long a sequence vLLM lets a model take, with the flags that change the model's config."""

from collections.abc import Mapping
from typing import Any

from compile_backends.plugin import Config
from compile_backends.vllm.flags import flag_options, merged
from compile_backends.vllm.target import Target
from search_spaces.shapes.fields import Fields, language_model

ALLOW_LONG_VARIABLE = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"
_UNSCALED_ROPES = ("linear", "dynamic")  # with any other kind, the config's positions already include the factor


def plain_length(target: Target, config: Config) -> int:
    """The `max_model_len` of a `vllm serve` that is given none."""
    fields = _overridden(target, config)
    rope = _rope(fields)
    if _kind(rope) in ("longrope", "su") and fields["original_max_position_embeddings"]:
        return fields.size("original_max_position_embeddings")
    length = _positions(target, fields)
    if flag_options(config).get("disable-sliding-window") is True:
        return min(length, fields.size("sliding_window", length))
    return length


def longest_length(target: Target, config: Config) -> int | None:
    """The largest `max_model_len` that may be asked for. None if there is no limit."""
    fields = _overridden(target, config)
    is_lifted = str(config.get(ALLOW_LONG_VARIABLE)).lower() in ("1", "true")
    if is_lifted or not fields["max_position_embeddings"]:
        return None
    rope = _rope(fields)
    stretched = _number(rope, "original_max_position_embeddings") * _number(rope, "factor")
    return max(_positions(target, fields), int(stretched) if _kind(rope) == "yarn" else 0)


def is_stretched(target: Target, config: Config) -> bool:
    """Whether only YaRN reaches `max_model_len`. vLLM does not count YaRN, so it must be told to allow that."""
    length = config["max_model_len"]
    return bool(_positions(target, _overridden(target, config)) < length <= (longest_length(target, config) or 0))


def _overridden(target: Target, config: Config) -> Fields:
    overrides = flag_options(config).get("hf-overrides")
    if not isinstance(overrides, dict):
        return target.fields
    own = dict(target.fields.config)
    given = dict(language_model(overrides).config)
    if "rope_scaling" in given:  # the older name, which the config's own `rope_parameters` must not hide
        own.pop("rope_parameters", None)
    return Fields(merged(own, given))


def _positions(target: Target, fields: Fields) -> int:
    rope = _rope(fields)
    is_unscaled = _kind(rope) in _UNSCALED_ROPES and "gemma3" not in target.shape.family
    positions = fields.size("max_position_embeddings", target.model_length)
    return int(positions * (_number(rope, "factor") if is_unscaled else 1))


def _rope(fields: Fields) -> Mapping[str, Any]:
    rope = fields["rope_parameters"] or fields["rope_scaling"]
    return (rope.get("full_attention") or rope) if isinstance(rope, dict) else {}


def _kind(rope: Mapping[str, Any]) -> str | None:
    return rope.get("rope_type") or rope.get("type")


def _number(rope: Mapping[str, Any], name: str) -> float:
    return value if isinstance(value := rope.get(name), int | float) else 1
