"""Reads one container of a Kubernetes manifest."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from compile_backends.base.command_line import CommandLine
from search_spaces.knobs import as_text

Node = Mapping[str, Any]
ConfigMaps = Mapping[str, Mapping[str, str]]
_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")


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


def _listed(words: Any) -> list[Any]:
    return words if isinstance(words, list) else [words] if words else []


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
