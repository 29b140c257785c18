"""Tells what kind of text was pasted, and finds the commands in it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from compile_backends.base.command_line import CommandLine, existing
from search_spaces.errors import InputError
from search_spaces.units import MIB
from tuner.commands.starter.pasted.compose import service_command
from tuner.commands.starter.pasted.kubernetes import ConfigMaps, config_maps, container_command
from tuner.commands.starter.pasted.shell import commands_in, started_by

_STARTS_AS_YAML = re.compile(r"(?:\s*#.*\n)*+\s*(?:---|[\[{]\s*[\"']|(?:- +)?[\w.-]+:\s)")
_FENCE = re.compile(r"(?m)^```.*$")
_OF_A_CONTAINER = {"command", "args", "entrypoint"}
_ONLY_IN_KUBERNETES = {"args", "env", "envFrom", "volumeMounts"}
_MOST_VALUES = 100_000
_CONFIG_FILE = "/config.yaml"


def pasted_commands(given: str) -> list[CommandLine]:
    """`given` is the text, or the name of a file that holds it. No error quotes it, since it may hold a key."""
    file = existing(given)
    text = _FENCE.sub("", _read(file) if file else given.removeprefix("\ufeff"))
    try:
        if _STARTS_AS_YAML.match(text):
            return list(_in_yaml(text, str(file.parent) if file else ""))
        return list(commands_in(text, CommandLine([])))
    except RecursionError as error:
        raise InputError("cannot read the command: it is nested too deeply") from error


def _read(file: Path) -> str:
    try:
        if file.stat().st_size > MIB:
            raise InputError(f"{file} is larger than 1 MiB, which no command needs")
        return file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {file} as UTF-8 text") from error


def _in_yaml(text: str, folder: str) -> Iterator[CommandLine]:
    documents = _documents(text)
    first = next(iter(documents), None)
    try:
        if isinstance(first, list) and all(isinstance(word, str | int | float) for word in first):
            documents = [{"args": first}]
        commands = list(_containers(documents, {}, config_maps(documents), folder))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError("the text is YAML, but its containers are not as compose or Kubernetes has them") from error
    if not commands and isinstance(first, dict) and "model" in first:  # an engine's own config file
        yield CommandLine(["--config", _CONFIG_FILE], image="", has_program=False, files={_CONFIG_FILE: text})
    for command in commands:
        yield from started_by(command)


def _documents(text: str) -> list[Any]:
    try:
        pending = documents = [each for each in yaml.safe_load_all(text) if each]
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", at line {mark.line + 1}" if mark else ""
        raise InputError(f"the command is not valid YAML{place}. Give a template, such as Helm's, rendered") from None
    count = 0
    while pending:  # aliases can make a short text stand for very much
        nests = (each.values() if isinstance(each, dict) else each for each in pending if isinstance(each, dict | list))
        pending = [value for nest in nests for value in nest]
        if (count := count + len(pending)) > _MOST_VALUES:
            raise InputError("the command's YAML has too many values, once aliases are expanded")
    return documents


def _containers(node: Any, parent: dict[str, Any], maps: ConfigMaps, folder: str) -> Iterator[CommandLine]:
    """Looks at any depth, so a fragment will do, and so will any kind of object that has a pod in it."""
    if isinstance(node, list):
        for each in node:
            yield from _containers(each, parent, maps, folder)
    elif not isinstance(node, dict):
        return
    elif node.keys() & _OF_A_CONTAINER or isinstance(node.get("image"), str):
        is_kubernetes = "containers" in parent or node.keys() & _ONLY_IN_KUBERNETES
        yield container_command(node, parent, maps) if is_kubernetes else service_command(node, folder)
    else:
        for key, value in node.items():
            if key not in ("initContainers", "metadata", "data", "status") and not str(key).startswith("x-"):
                yield from _containers(value, node, maps, folder)
