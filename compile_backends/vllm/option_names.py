"""The names of the options of `vllm serve`, and the ways in which its parser lets them be spelled."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from importlib import resources
from typing import Any

import yaml

from compile_backends.plugin import InputError


class Kind(StrEnum):
    SWITCH = "switch"
    BARE = "bare"
    VALUE = "value"
    LIST = "list"
    REPEATED = "repeated"
    OPTIONAL = "optional"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Option:
    name: str  # the long name, without its dashes
    kind: Kind
    turns_on: bool = True  # false for a switch's opposite, such as --no-enforce-eager
    is_current: bool = True  # the newest release has it


def find_option(spelling: str) -> Option:
    """`spelling` has its dashes. As in vLLM, the start of a name will do if no other option starts that way."""
    current = _spellings("options")
    if option := current.get(spelling) or _spellings("former").get(spelling):
        return option
    matches = sorted(name for name in current if name.startswith(spelling))
    if len(matches) > 1:
        raise InputError(f"{spelling} is short for several options of vLLM, such as {', '.join(matches[:4])}")
    return current[matches[0]] if matches else Option(spelling.lstrip("-"), Kind.UNKNOWN, is_current=False)


def long_names() -> list[str]:
    return sorted({option.name for option in _spellings("options").values()})


def as_config_file(options: Mapping[str, Any]) -> dict[str, Any]:
    """`vllm serve` skips a key whose value is false, and makes a word of each item of a list."""
    known = _spellings("options")
    entries = dict(options)
    for name, value in options.items():
        if value is False and f"--no-{name}" in known:
            entries[f"no-{name}"] = True
        elif isinstance(value, list) and known.get(f"--{name}") == Option(name, Kind.VALUE):
            entries[name] = json.dumps(value)
    return entries


@functools.cache
def _table() -> dict[str, dict[str, str]]:
    return dict(yaml.safe_load((resources.files(__package__) / "option_names.yaml").read_text("utf-8")))


@functools.cache
def _spellings(section: str) -> dict[str, Option]:
    is_current = section == "options"
    found = {}
    for kind, names in _table()[section].items():
        for name in names.split():
            found[f"--{name}"] = Option(name, Kind(kind), is_current=is_current)
            if kind == Kind.SWITCH:
                found |= dict.fromkeys(_opposites(name), Option(name, Kind.SWITCH, False, is_current))
    if is_current:
        found |= {alias: found[f"--{name}"] for alias, name in _table()["aliases"].items()}
    return found


def _opposites(switch: str) -> Iterator[str]:
    yield f"--no-{switch}"
    verb, _, rest = switch.partition("-")
    if opposite := {"enable": "disable", "disable": "enable"}.get(verb):
        yield f"--{opposite}-{rest}"
