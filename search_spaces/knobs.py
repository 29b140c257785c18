"""A knob is one setting that can be tuned. A config gives a value to every knob."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from search_spaces.errors import hint
from search_spaces.units import parse_whole

KnobValue = str | int | float | bool | None
# A config is flat: knobs, compiler flags and environment variables are each under their own name.
Config = Mapping[str, Any]

_SPELLINGS = {
    spelling: name
    for name, spellings in {
        "fp32": "f32 float32 float",
        "fp16": "f16 float16 half",
        "bf16": "bfloat16",
        "fp8": "f8 float8",
        "int8": "i8",
        "int4": "i4",
        "mx6": "mxfp6",
    }.items()
    for spelling in spellings.split()
}
_QUANTIZED = ("fp8", "int8", "int5", "int4", "mx6", "nf4")
_SWITCH = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}

_FORMATS = (
    r"(?:mx|nv)?(?:fp|float)[468]|(?:mx|u)?int[2-8]|nf4|mx6|e[45]m[23]",
    r"[it]?q[1-8](?:_[0-9kmnsx]\w*|f\d+)|q[4-8]",  # GGUF's and MLC's types
    r"awq|gptq|bitsandbytes|bnb|exl[23]|hqq|w[2-8]a\d+|[2-8]-?bits?",
)
_FORMAT = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(_FORMATS)})(?![a-z0-9])", re.IGNORECASE)
_QUANTIZATION = re.compile(r"(?<![a-z])quant(?:i[sz]\w+)?(?![a-z])", re.IGNORECASE)
_OFF = ("null", "none", "false", "off", "no", "0", "auto", "")


@dataclass(frozen=True)
class Knob:
    """A knob takes one of its `choices`, or else a whole number from `minimum` up. With neither, it takes any value."""

    name: str
    help: str
    default: KnobValue | Callable[[Config], KnobValue]  # a function gets the earlier knobs, and whatever else is set
    choices: Sequence[KnobValue] = ()
    minimum: int | None = None
    compile_time: bool = True
    active: Callable[[Config], bool] = lambda _: True  # an inactive knob keeps its default
    aliases: Sequence[str] = ()  # the engine's own names for it, which a user may write too
    convert: Callable[[KnobValue], KnobValue] | None = None  # respells or checks a value first; may raise ValueError
    savings: Sequence[KnobValue] = ()  # values that `tuner estimate` may suggest when memory is short, mildest first
    names_model: bool = False  # a value is a folder, a file or a Hub id, which a study pins as it does its `model`
    former_defaults: Sequence[KnobValue] = ()  # what stored studies may have had as the default

    def default_in(self, config: Config) -> KnobValue:
        return self.default(config) if callable(self.default) else self.default

    def kept_as(self, baseline: Config) -> "Knob":
        """The knob with the default that a stored study began with, so that its trials stay comparable."""
        stored = baseline.get(self.name)
        has_changed = stored in self.former_defaults and stored != self.default_in(baseline)
        return replace(self, default=stored) if has_changed else self

    def parse(self, given: KnobValue) -> KnobValue:
        given = self.convert(given) if self.convert else given
        if self.choices:
            return self._choice(given)
        if self.minimum is None:
            return given
        if (number := parse_whole(given)) < self.minimum:
            raise ValueError(f"must be at least {self.minimum}, not {number}")
        return number

    def _choice(self, given: KnobValue) -> KnobValue:
        by_text = {as_text(choice).lower(): choice for choice in self.choices}
        text = as_text(given).strip().lower()
        for spelling in (text, format_name(text), as_text(_SWITCH.get(text, text))):
            if spelling in by_text:
                return by_text[spelling]
        raise ValueError(f"{given!r} is not a value of {self.name}; {hint(text, by_text)}")


def format_name(text: str) -> str | None:
    """Returns our name for a number format, such as fp16 for float16, or None if the text names no format."""
    name = _SPELLINGS.get(tidy := text.strip().lower(), tidy)
    return name if name in (*_SPELLINGS.values(), *_QUANTIZED) else None


def as_text(value: KnobValue) -> str:
    """Writes a value as it is spelled in a study file or on a command line."""
    return value if isinstance(value, str) else json.dumps(value)


def config_key(config: Config) -> str:
    """Returns text that identifies a config. A flag or variable that is left out counts as null."""
    return json.dumps({name: value for name, value in config.items() if value is not None}, sort_keys=True)


def is_flag(name: str) -> bool:
    return name.startswith("-")


def flag_arguments(config: Config) -> list[str]:
    """Returns a config's compiler flags as arguments. `true` gives the bare flag, and null leaves the flag out."""
    flags = {name: value for name, value in config.items() if is_flag(name) and value is not None}
    return [name if value is True else f"{name}={as_text(value)}" for name, value in sorted(flags.items())]


def variables(config: Config, knobs: Sequence[Knob]) -> dict[str, str | None]:
    """Returns the environment variables of a config. A value of None means that the variable is to be unset."""
    names = config.keys() - {knob.name for knob in knobs}
    return {
        name: None if config[name] is None else as_text(config[name]) for name in sorted(names) if not is_flag(name)
    }


def is_quantized(config: Config) -> bool:
    return any(config.get(name) in _QUANTIZED for name in ("dtype", "kv_dtype"))


def lossy_settings(config: Config) -> list[str]:
    """The names of the knobs, flags and variables that choose a quantized format, in any engine's words."""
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
