"""Reads one service of a compose file."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compile_backends.base.command_line import CommandLine
from search_spaces.errors import InputError
from search_spaces.knobs import as_text
from tuner.commands.starter.pasted.docker import mount_of, read_env_file
from tuner.commands.starter.pasted.expansion import Scope


def service_command(service: Mapping[str, Any], folder: str) -> CommandLine:
    """`folder` is the compose file's."""
    host = CommandLine([], folder=folder)
    dot_env = host.on_host(".env")
    scope = Scope(read_env_file(dot_env) if Path(dot_env).is_file() else {}, folder=folder)
    service = _filled(dict(service), scope)
    entry_point = _words(service.get("entrypoint"))
    variables: dict[str, str] = {}
    for file in _listed(service.get("env_file")):
        if not isinstance(file, dict) or file.get("required") != "false" or Path(host.on_host(file["path"])).exists():
            variables |= read_env_file(host.on_host(file["path"] if isinstance(file, dict) else file))
    variables |= _environment(service.get("environment") or {}, scope)
    mounts = [mount_of(volume, host) for volume in _listed(service.get("volumes"))]
    return CommandLine(
        [*entry_point, *_words(service.get("command"))],
        variables,
        image=str(service.get("image") or ""),
        mounts={inside: outside for mount in mounts for inside, outside in mount.items()},
        has_program=bool(entry_point),
        folder=service.get("working_dir") or "",
        unknown=frozenset(scope.unknown),
        notes=scope.notes,
    )


def _filled(value: Any, scope: Scope) -> Any:
    """Every value as text with its variables filled in. `$$` is a dollar that compose leaves to the container."""
    if isinstance(value, dict):
        return {name: _filled(each, scope) for name, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, scope) for each in value]
    if isinstance(value, str):
        return "$".join(map(scope.expand, value.split("$$")))
    return as_text(value) if isinstance(value, int | float) else value and str(value)


def _environment(given: Any, scope: Scope) -> dict[str, str]:
    if isinstance(given, list):
        given = {name: value if has_value else None for name, has_value, value in (e.partition("=") for e in given)}
    return {name: scope.value_of(f"${name}") if value is None else value for name, value in given.items()}


def _words(given: str | list[str] | None) -> list[str]:
    try:
        return shlex.split(given.replace("\\\n", " ")) if isinstance(given, str) else given or []
    except ValueError as error:
        raise InputError(f"cannot read the service's command: {str(error).lower()}") from error


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []
