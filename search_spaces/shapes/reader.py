"""From a config to a shape. A model that cannot be sized exactly is refused with the reason, or marked as a guess."""

import functools
import json
from collections.abc import Mapping
from typing import Any

from search_spaces.errors import InputError
from search_spaces.shapes.description import Part, Terms, TermScope, Width, families, refusals, terms_of
from search_spaces.shapes.fields import MAX_LAYERS, Fields, family_of, language_model, stated_length
from search_spaces.shapes.quantization import quantization_method, quantized
from search_spaces.shapes.shape import KVCache, ModelShape, State, WeightTensor
from search_spaces.shapes.stored import StoredSizes, as_stored

_RECURRENT_WORDS = ("mamba", "ssm", "state_size", "conv_kernel", "lru_width", "rescale_every", "linear_attn")
_UNEVEN_WORDS = ("per_layer_input", "block_configs", "cross_attention")
_GENERATORS = ("CausalLM", "LMHeadModel", "ConditionalGeneration")

_GATED_TOWERS = ("pixtral", "gemma4_vision")
_CONFORMER_MATRICES = 24  # square ones in a layer: 16 in two MLPs, 5 in attention and 3 around the convolution


class _UnsizableError(Exception):
    """Carries the reason, to which `read_shape` adds the model's name."""


def read_shape(config: Mapping[str, Any], stored: StoredSizes | None = None) -> ModelShape:
    """The shape of the language model, from a config that transformers has completed.

    `stored` is what the checkpoint's safetensors headers say, if they were read.
    """
    return _read_shape(json.dumps([config, stored], default=str))


@functools.lru_cache(8)  # a plan asks once for each device and backend
def _read_shape(arguments: str) -> ModelShape:
    config, stored = json.loads(arguments)
    family = family_of(config)
    try:
        shape = _described(config, family)
    except _UnsizableError as error:
        raise InputError(f"cannot predict the memory of this {family} model: {error}") from None
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"cannot tell the shape of this {family} model: its config is malformed ({error})") from error
    try:
        shape = quantized(shape, config)
    except InputError:
        if not stored:
            raise
    return as_stored(shape, stored, quantization_method(config)) if stored else shape


def headers_would_help(config: Mapping[str, Any]) -> bool:
    """False if the config alone gives exact sizes, so that fetching the headers would only cost time."""
    is_multimodal = len(Fields(config).nesting()) > 1 or "vision_config" in config
    return is_multimodal or bool(quantization_method(config)) or family_of(config) not in families()


def _described(config: Mapping[str, Any], family: str) -> ModelShape:
    whole, text, is_known = Fields(config), language_model(config), family in families()
    if whole["is_encoder_decoder"]:
        raise _UnsizableError("it has an encoder")
    refusal = refusals().get(whole["model_type"]) or refusals().get(family)
    if reason := refusal or (None if is_known else _why_no_guess(whole, text)):
        raise _UnsizableError(reason)
    terms = terms_of(family if is_known else "unknown")
    # As in transformers, a multimodal wrapper decides whether the head is tied, if it has the field.
    ties = [part["tie_word_embeddings"] for part in whole.nesting() if part["tie_word_embeddings"] is not None]
    model = TermScope(terms, text, tied=any(ties[:1]))
    if (depth := model["depth"]) > MAX_LAYERS:
        raise _UnsizableError(f"it has {depth:,} layers, and the limit is {MAX_LAYERS:,}")
    for condition, reason in (terms["refused_if"] | terms["also_refused_if"]).items():
        if model.evaluate(condition):
            raise _UnsizableError(reason)
    layers = [_layer(terms, text, index) for index in range(depth)]
    parts = [*model.parts(model["model"], ()), *(part for layer in layers for part in layer)]
    caches = tuple(part for part in parts if isinstance(part, KVCache))
    if not caches:
        raise _UnsizableError("none of its layers has a KV cache")
    return ModelShape(
        family=family,
        vocabulary=model["vocabulary"],
        hidden=model["hidden"],
        heads=model["heads"],
        kv_heads=caches[0].heads,
        key_size=caches[0].key_size,
        value_size=caches[0].value_size,
        latent_size=caches[0].latent_size,
        windows=tuple(next((part.window for part in layer if isinstance(part, KVCache)), None) for layer in layers),
        feed_forward=max(sum(part.size for part in layer if isinstance(part, Width)) for layer in layers),
        gated=bool(model["gated"]),
        tensors=tuple(part for part in parts if isinstance(part, WeightTensor)),
        max_positions=stated_length(text),
        tower_parameters=tower_parameters(whole, model["hidden"]),
        is_guess=not is_known,
        caches=caches,
        states=tuple(part for part in parts if isinstance(part, State)),
    )


def _layer(terms: Terms, config: Fields, index: int) -> list[Part]:
    """transformers lists the fields in which a layer differs from the others in `per_layer_config`."""
    by_layer = config["per_layer_config"] or {}
    own: Mapping[str, Any] = next((fields for at, fields in by_layer.items() if int(at) == index), {})
    if own.get("skip"):
        raise _UnsizableError("some of its layers leave out modules (per_layer_config)")
    scope = TermScope(terms, Fields({**config.config, **own}), layer=index)
    if scope["kind"] not in (*terms["attention_kinds"], *terms["other_kinds"]):
        raise _UnsizableError(f"it has layers of the kind {str(scope['kind'])[:40]}")
    return list(scope.parts(scope["block"], ("layers", str(index))))


def _why_no_guess(whole: Fields, text: Fields) -> str | None:
    """Why a family that nobody has described cannot even be read as a Llama."""
    if fields := text.mention(*_RECURRENT_WORDS):
        return f"its architecture is unknown, and it keeps a recurrent state ({fields[0]})"
    if fields := text.mention(*_UNEVEN_WORDS):
        return f"its architecture is unknown, and its layers are not those of a Llama ({fields[0]})"
    has_usual_experts = text["num_experts"] and text["moe_intermediate_size"]
    if not has_usual_experts and (fields := text.mention("expert", "moe", "ffn_config")):
        return f"its experts are described in a way that is not known ({fields[0]})"
    if text["type_vocab_size"] or not any(str(n).endswith(_GENERATORS) for n in whole["architectures"] or _GENERATORS):
        return "it does not generate text"
    return None


def tower_parameters(config: Fields, text_hidden: int) -> int:
    """Approximates the image and sound encoders of a multimodal model from their configs."""
    towers = (part[name] for part in config.nesting() for name in ("vision_config", "audio_config"))
    # Gemma projects with one matrix, and most others with an MLP of two.
    second = 0 if str(config["model_type"]).startswith("gemma") else text_hidden**2
    return sum(_tower(Fields(tower), text_hidden, second) for tower in towers if isinstance(tower, dict))


def _tower(tower: Fields, text_hidden: int, second_projection: int) -> int:
    """A stack of transformer layers, the embedding of patches, and the MLPs that project into the language model."""

    def size(*spellings: str, default: int = 0) -> int:
        return next((tower[name] for name in spellings if type(tower[name]) is int and tower[name] > 0), default)

    hidden = size("embed_dim", "hidden_size", "vt_hidden_size")
    layers = size("num_hidden_layers", "depth", "encoder_layers", "conf_num_hidden_layers", "vt_num_hidden_layers")
    layers += size("num_global_layers")
    width = size("intermediate_size", "encoder_ffn_dim", "vt_intermediate_size", default=4 * hidden)
    if tower.mention("conv_kernel_size"):
        return layers * _CONFORMER_MATRICES * hidden**2
    is_gated = tower["model_type"] in _GATED_TOWERS or tower["hidden_act"] == "silu"
    stack = layers * hidden * (4 * hidden + (3 if is_gated else 2) * width)
    patches = 3 * size("patch_size") ** 2 * size("temporal_patch_size", default=1)
    embedding = hidden * (patches + size("num_position_embeddings") + 2 * size("position_embedding_size"))
    if merged := hidden * size("spatial_merge_size") ** 2:
        mergers = 1 + len(tower["deepstack_visual_indexes"] or ())
        return stack + embedding + mergers * merged * (merged + text_hidden)
    return stack + embedding + hidden * text_hidden + (second_projection if hidden else 0)
