"""A study's own `flags`, read as options of `vllm serve`."""

import functools
import json
from typing import Any

from compile_backends.plugin import Config
from search_spaces.knobs import is_flag


def flag_options(config: Config) -> dict[str, Any]:
    """The flags as keys and values of a config file. JSON, and a name with dots, become a mapping."""
    options: dict[str, Any] = {}
    for flag in sorted(name for name, value in config.items() if is_flag(name) and value is not None):
        option, *fields = flag.lstrip("-").split(".")
        options = merged(options, nested([option.replace("_", "-"), *fields], _json_or_text(config[flag])))
    return options


def flag_field(config: Config, option: str, field: str) -> Any:
    """A field of a flag that holds JSON. None if it is not set."""
    value = flag_options(config).get(option)
    return value.get(field) if isinstance(value, dict) else None


def nested(keys: list[str], value: Any) -> Any:
    return functools.reduce(lambda inner, key: {key: inner}, reversed(keys), value)


def merged(ours: Any, theirs: Any) -> Any:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return theirs
    return ours | {key: merged(ours.get(key), value) for key, value in theirs.items()}


def _json_or_text(value: Any) -> Any:
    try:
        return json.loads(value) if str(value).lstrip().startswith(("{", "[")) else value
    except ValueError:
        return value  # vLLM says what is wrong with it
