"""Finds the commands in pasted text: a shell script, a service of a compose file, or a container of a manifest."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from compile_backends.base.command_line import CommandLine, existing
from search_spaces.errors import InputError
from search_spaces.knobs import as_text
from search_spaces.units import MIB
from tuner.commands.starter.pasted.docker import mount_of, read_env_file
from tuner.commands.starter.pasted.expansion import Scope
from tuner.commands.starter.pasted.shell import commands_in, started_by

_STARTS_AS_YAML = re.compile(r"(?:\s*#.*\n)*+\s*(?:---|[\[{]\s*[\"']|(?:- +)?[\w.-]+:\s)")
_FENCE = re.compile(r"(?m)^```.*$")
_OF_A_CONTAINER = {"command", "args", "entrypoint"}
_ONLY_IN_KUBERNETES = {"args", "env", "envFrom", "volumeMounts"}
_MOST_VALUES = 100_000
_CONFIG_FILE = "/config.yaml"

Node = Mapping[str, Any]
ConfigMaps = Mapping[str, Mapping[str, str]]
_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")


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


def config_maps(documents: Sequence[Any]) -> ConfigMaps:
    maps = (each for each in documents if isinstance(each, dict) and each.get("kind") == "ConfigMap")
    return {each["metadata"]["name"]: each.get("data") or {} for each in maps}


def container_command(container: Node, pod: Node, maps: ConfigMaps) -> CommandLine:
    """A variable from a Secret, or from a ConfigMap that was not pasted, stays as $(NAME)."""
    variables: dict[str, str] = {}
    unknown: set[str] = set()
    notes = []

    def filled(value: Any) -> str:
        return _REFERENCE.sub(lambda match: value_of(match[1]) if match[1] else "$", as_text(value))

    def value_of(name: str) -> str:
        unknown.update([] if name in variables else [f"$({name})"])
        return variables.get(name, f"$({name})")

    for source in container.get("envFrom") or ():
        name = (source.get("configMapRef") or source.get("secretRef") or {}).get("name", "")
        if "configMapRef" in source and name in maps:
            variables |= {source.get("prefix", "") + key: as_text(value) for key, value in maps[name].items()}
        else:
            notes.append(f"Left out the variables in {name}, which the manifest does not show.")
    for entry in container.get("env") or ():
        place = (entry.get("valueFrom") or {}).get("configMapKeyRef") or {}
        value = maps.get(place.get("name", ""), {}).get(place.get("key", "")) if "valueFrom" in entry else ""
        value = entry.get("value", value)
        variables[entry["name"]] = value_of(entry["name"]) if value is None else filled(value)
    words = [filled(word) for key in ("command", "args") for word in _listed(container.get(key))]
    volumes = list(_volumes(container, pod))
    return CommandLine(
        words,
        variables,
        image=str(container.get("image") or ""),
        mounts={
            mount["mountPath"]: str(PurePosixPath(volume["hostPath"]["path"], mount.get("subPath", "")))
            for mount, volume in volumes
            if "hostPath" in volume
        },
        has_program=bool(container.get("command")),
        folder=container.get("workingDir") or "",
        files={path: text for mount, volume in volumes for path, text in _files(mount, volume, maps)},
        unknown=frozenset(unknown),
        notes=notes,
    )


def _volumes(container: Node, pod: Node) -> Iterator[tuple[Node, Node]]:
    by_name = {volume["name"]: volume for volume in pod.get("volumes") or ()}
    return ((mount, by_name.get(mount["name"], {})) for mount in container.get("volumeMounts") or ())


def _files(mount: Node, volume: Node, maps: ConfigMaps) -> Iterator[tuple[str, str]]:
    source = volume.get("configMap") or {}
    renamed = {item["key"]: item["path"] for item in source.get("items") or ()}
    for key, text in maps.get(source.get("name", ""), {}).items():
        name = renamed.get(key, key)
        if "subPath" not in mount:
            yield str(PurePosixPath(mount["mountPath"], name)), text
        elif mount["subPath"] == name:
            yield mount["mountPath"], text
