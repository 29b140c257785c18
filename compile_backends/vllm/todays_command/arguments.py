"""Parses the arguments of `vllm serve` as vLLM's own parser does. No error quotes a value, since it may be a key."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from compile_backends.plugin import CommandLine, InputError
from compile_backends.vllm.option_names import Kind, Option, find_option
from compile_backends.vllm.target import nested

_OPTION = re.compile(r"(--?[A-Za-z][\w-]*)((?:\.[^=\s]*)?)(?:=(.*))?", re.DOTALL)
_JOINED_SHORT = re.compile(r"^-([Oq])(?=[^=])")  # as in -O3
_SHORT_NUMBER = r"(\d+(?:\.\d+)?)([kmgtKMGT])"  # vLLM reads 1k as 1,000, and 1K as 1,024
_MOST_WORDS = {Kind.SWITCH: 0, Kind.BARE: 0, Kind.VALUE: 1, Kind.REPEATED: 1, Kind.OPTIONAL: 1}


class Dotted(dict[str, Any]):
    """The JSON of an option that was given field by field, as in `--speculative-config.method mtp`."""


@dataclass
class Arguments:
    options: dict[str, Any] = field(default_factory=dict)  # by their long names, as a config file has them
    model: str | None = None
    not_current: list[str] = field(default_factory=list)  # the options that the newest release lacks
    notes: list[str] = field(default_factory=list)


def parse_arguments(words: Sequence[str], command: CommandLine) -> Arguments:
    given = _parse(words, command)
    if (file := given.options.pop("config", None)) is None:
        return given
    content = _config_file(str(file), command)
    stored = _parse(list(_as_words(content)), command)
    # Fields are put together last, so those of the file outlast the command's whole JSON.
    for name, value in stored.options.items():
        if isinstance(value, Dotted):
            later = given.options.get(name)
            given.options[name] = _update(value, later) if isinstance(later, Dotted) else value
    notes = []
    if "--config" not in words:
        notes.append("The baseline has the config file's options. But vLLM reads the file only after `--config FILE`.")
    if off := [str(key) for key, value in content.items() if value is False and _is_on_by_default(str(key))]:
        notes.append(
            f"The baseline has {', '.join(off)} off, as the config file says. But `vllm serve` skips a false value, so"
            f" your server may have it on; `no-{off[0]}: true` turns it off."
        )
    options = stored.options | given.options
    return Arguments(options, given.model or stored.model, stored.not_current + given.not_current, notes)


def number(value: Any) -> Any:
    """Expands a number such as 32k. Any other value stays as it is."""
    if short := re.fullmatch(_SHORT_NUMBER, str(value).strip()):
        return int(float(short[1]) * (1024 if short[2].isupper() else 1000) ** ("kmgt".index(short[2].lower()) + 1))
    return value


def _parse(words: Sequence[str], command: CommandLine) -> Arguments:
    found = Arguments()
    dotted: dict[str, Dotted] = {}
    groups, stray = _grouped(words)
    for option, fields, values in groups:
        if not option.is_current:
            found.not_current.append(option.name)
        if fields:
            _update(dotted.setdefault(option.name, Dotted()), _field(fields, values[0]))
        elif option.name == "model":
            stray += values
        elif option.kind == Kind.REPEATED and option.name in found.options:
            raise InputError(f"--{option.name} cannot be kept: it is given twice, and vLLM's config file takes one")
        else:
            typed = [_typed(word) if len(values) == 1 else _scalar(word) for word in values] or [option.turns_on]
            found.options[option.name] = typed if len(typed) > 1 else typed[0]
    found.options |= dotted  # vLLM puts them last, where they replace the option's whole JSON
    if len(stray) > 1 and (unknown := command.unknown_in(stray)):
        raise InputError(f"{unknown[0]} is a variable of your shell; write its value out")
    if len(stray) > 1 or any(word.startswith("-") for word in stray):
        raise InputError("the command has a word that belongs to no option, which vLLM refuses; only the model may")
    found.model = next(iter(stray), None)
    return found


def _grouped(words: Sequence[str]) -> tuple[list[tuple[Option, str, list[str]]], list[str]]:
    """Each option with what follows its first dot and with its words, and then the words of no option."""
    groups: list[tuple[Option, str, list[str]]] = []
    stray = []
    room = 0
    for word in words:
        if match := _OPTION.fullmatch(_JOINED_SHORT.sub(r"-\1=", word)):
            spelling, fields, value = match.groups()
            option = find_option("--optimization-level" if spelling == "-O" else spelling.replace("_", "-"))
            if option.kind == Kind.UNKNOWN and not spelling.startswith("--"):
                raise InputError(f"{spelling} is not a short option of vLLM; write its long name")
            groups.append((option, fields[1:], [] if value is None else [value]))
            room = 0 if value is not None else _MOST_WORDS.get(option.kind, len(words))
        elif room:
            groups[-1][2].append(word)
            room -= 1
        elif word.strip():
            stray.append(word)
    for option, fields, values in groups:
        if values and option.kind in (Kind.SWITCH, Kind.BARE):
            raise InputError(f"--{option.name} is a switch, and vLLM refuses a value for it")
        if not values and (fields or option.kind in (Kind.VALUE, Kind.LIST, Kind.REPEATED)):
            raise InputError(f"--{option.name} needs a value")
    return groups, stray


def _field(fields: str, text: str) -> dict[str, Any]:
    try:
        value = text.split(",") if fields.endswith("+") else json.loads(text)
    except ValueError:
        value = number(text)
    return dict(nested(fields.removesuffix("+").split("."), value))


def _update(into: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _update(into[key], value)
        else:
            into[key] = into[key] + value if isinstance(value, list) and isinstance(into.get(key), list) else value
    return into


def _typed(word: str) -> Any:
    if word.lstrip().startswith("{"):
        outside_strings = rf'("(?:[^"\\]|\\.)*")|\b{_SHORT_NUMBER}\b'
        with contextlib.suppress(ValueError):
            return json.loads(re.sub(outside_strings, lambda match: match[1] or str(number(match[0])), word))
    return None if word in ("", "None") else _scalar(word)


def _scalar(word: str) -> Any:
    """A number only if it is written as Python would write it, so that a name such as 3.10 keeps its spelling."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if word[-1:].isdigit() and (str(kind(word)) == word or re.fullmatch(r"0?\.\d+", word)):
                return kind(word)
    return word


def _config_file(path: str, command: CommandLine) -> dict[Any, Any]:
    if unknown := command.unknown_in(on_host := command.on_host(path)):
        raise InputError(f"the path of --config has {unknown[0]}, a variable of your shell; write its value out")
    try:
        content = yaml.safe_load(command.files.get(path) or Path(on_host).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the command's config file, {on_host}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{on_host} is not valid YAML") from None
    if not isinstance(content, dict):
        raise InputError(f"{on_host} is not a config file of vLLM: expected keys such as model and max-num-seqs")
    return content


def _as_words(content: dict[Any, Any]) -> Iterator[str]:
    for key, value in content.items():
        if value is False:
            option = find_option(f"--{key}".replace("_", "-"))
            yield from [f"--no-{option.name}"] if option.kind == Kind.SWITCH and option.turns_on else []
        elif isinstance(value, list):
            yield from [f"--{key}", *map(_as_word, value)] if value else []
        elif value is not None:
            yield f"--{key}" if value is True else f"--{key}={_as_word(value)}"


def _as_word(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict) else str(value)


def _is_on_by_default(key: str) -> bool:
    return key.replace("_", "-") in ("enable-prefix-caching", "enable-chunked-prefill", "async-scheduling")
