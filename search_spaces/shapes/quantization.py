"""Sizes the weights of a quantized checkpoint from its config."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from search_spaces.errors import InputError
from search_spaces.shapes.fields import Fields
from search_spaces.shapes.schemes import Settings, read_recipe
from search_spaces.shapes.shape import ModelShape, Quantization


def quantization_method(config: Mapping[str, Any]) -> str | None:
    """The method that the checkpoint was quantized with, or None if its config names none."""
    settings = _settings(config)
    if not settings:
        return None
    method = str(settings.get("quant_method") or "").lower()
    if method.startswith("modelopt") or "quant_algo" in settings:
        return "modelopt"
    return method or ("bitsandbytes" if settings.keys() & {"load_in_4bit", "load_in_8bit"} else "an unnamed method")


def asks_for_fp8_cache(config: Mapping[str, Any]) -> bool:
    """Whether the checkpoint was calibrated for an fp8 KV cache, and says so."""
    settings = _settings(config)
    scheme = settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo")
    return bool(scheme.get("num_bits") == 8 if isinstance(scheme, dict) else str(scheme).lower() == "fp8")


def quantized(shape: ModelShape, config: Mapping[str, Any]) -> ModelShape:
    """Gives each quantized matrix its stored size. Raises InputError if the config does not tell the sizes."""
    if not (method := quantization_method(config)):
        return shape
    try:
        recipe = read_recipe(method, _settings(config))
        schemes = [(tensor, recipe.scheme(tensor)) for tensor in shape.tensors]
        tensors = tuple(scheme.applied_to(tensor) if scheme else tensor for tensor, scheme in schemes)
        if any(scheme and not 0 < scheme.bits <= 16 for _, scheme in schemes):
            raise ValueError("the bits of a weight are not between 1 and 16")
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, re.error) as error:
        detail = f"{error} is missing or not known" if isinstance(error, KeyError) else error
        raise InputError(
            f"cannot size weights quantized with {method} from the quantization_config ({detail});"
            " give the model's folder or Hub id, so that its safetensors headers can be read"
        ) from error
    parameters: Counter[str] = Counter()
    for tensor, scheme in schemes:
        if scheme:
            parameters[scheme.dtype] += tensor.parameters
    if not parameters:  # only the activations or the cache are quantized
        return shape
    return replace(shape, tensors=tensors, quantization=Quantization(method, parameters.most_common(1)[0][0]))


def _settings(config: Mapping[str, Any]) -> Settings:
    found = (part[name] for part in Fields(config).nesting() for name in ("quantization_config", "compression_config"))
    settings: Settings = next((each for each in found if each and isinstance(each, dict)), {})
    nested = settings.get("quantization")  # ModelOpt's own layout
    return {**settings, **nested} if isinstance(nested, dict) else settings
