"""Recognizes the settings that trade quality for speed or memory, in the words that engines have for them."""

import re

from search_spaces.knobs import Config, KnobValue, as_text, format_name, is_quantized

_FORMATS = (
    r"(?:mx|nv)?(?:fp|float)[468]|(?:mx|u)?int[2-8]|nf4|mx6|e[45]m[23]",
    r"[it]?q[1-8](?:_[0-9kmnsx]\w*|f\d+)|q[4-8]",  # GGUF's and MLC's types
    r"awq|gptq|bitsandbytes|bnb|exl[23]|hqq|w[2-8]a\d+|[2-8]-?bits?",
)
_FORMAT = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(_FORMATS)})(?![a-z0-9])", re.IGNORECASE)
_QUANTIZATION = re.compile(r"(?<![a-z])quant(?:i[sz]\w+)?(?![a-z])", re.IGNORECASE)
_OFF = ("null", "none", "false", "off", "no", "0", "auto", "")


def lossy_settings(config: Config) -> list[str]:
    """The names of the knobs, flags and variables that choose a quantized format."""
    return [name for name, value in config.items() if _is_lossy(name, value)]


def names_quantized_format(value: KnobValue) -> bool:
    """Also where the format is only a part of the value, as in `model-Q4_K_M.gguf`."""
    text = as_text(value)
    return bool(_FORMAT.search(text)) or is_quantized({"dtype": format_name(text)})


def _is_lossy(name: str, value: KnobValue) -> bool:
    if names_quantized_format(value):
        return True
    is_on = (text := as_text(value).lower()) not in _OFF and not format_name(text)
    return is_on and bool(_FORMAT.search(name) or _QUANTIZATION.search(name))
