"""How long a sequence vLLM lets a model take, with the flags that change the model's config."""

from compile_backends.plugin import Config
from compile_backends.vllm.flags import flag_options, merged
from compile_backends.vllm.target import Target
from search_spaces.shapes.fields import Fields, language_model, read_positions

ALLOW_LONG_VARIABLE = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


def plain_length(target: Target, config: Config) -> int:
    """The `max_model_len` of a `vllm serve` that is given none."""
    fields = _overridden(target, config)
    if not (positions := read_positions(fields)):
        return target.model_length
    if positions.rope_type in ("longrope", "su") and fields["original_max_position_embeddings"]:
        return fields.size("original_max_position_embeddings")
    if flag_options(config).get("disable-sliding-window") is True:
        return min(positions.scaled, fields.size("sliding_window", positions.scaled))
    return positions.scaled


def longest_length(target: Target, config: Config) -> int | None:
    """The largest `max_model_len` that may be asked for. None if there is no limit."""
    positions = read_positions(_overridden(target, config))
    is_lifted = str(config.get(ALLOW_LONG_VARIABLE)).lower() in ("1", "true")
    return positions.longest if positions and not is_lifted else None


def is_stretched(target: Target, config: Config) -> bool:
    """Whether only YaRN reaches `max_model_len`. vLLM does not count YaRN, so it must be told to allow that."""
    positions = read_positions(_overridden(target, config))
    return bool(positions and positions.scaled < config["max_model_len"] <= (longest_length(target, config) or 0))


def _overridden(target: Target, config: Config) -> Fields:
    overrides = flag_options(config).get("hf-overrides")
    if not isinstance(overrides, dict):
        return target.fields
    own = dict(target.fields.config)
    given = dict(language_model(overrides).config)
    if "rope_scaling" in given:  # the older name, which the config's own `rope_parameters` must not hide
        own.pop("rope_parameters", None)
    return Fields(merged(own, given))
