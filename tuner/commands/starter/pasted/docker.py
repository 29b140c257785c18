"""Reads `docker run`, and the same command of podman and nerdctl."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from compile_backends.base.command_line import CommandLine
from search_spaces.errors import InputError

_START = re.compile(r"(docker|podman|nerdctl|nvidia-docker) (container )?(run|create|exec) ")
_SWITCH = re.compile(
    r"--(rm|rmi|detach|interactive|tty|init|privileged|read-only|publish-all|no-healthcheck|quiet|replace|no-hosts"
    r"|oom-kill-disable|sig-proxy|env-host|tls-verify|use-api-socket)"
)
_SHORT = re.compile(r"-[ditPq]*(?:([a-zA-Z])=?(.*))?", re.DOTALL)  # switches, then an option with a value
_LONG_NAMES = {"e": "--env", "v": "--volume", "w": "--workdir"}


def in_container(outer: CommandLine) -> CommandLine | None:
    """The command inside the container. None unless `outer` starts one."""
    program, *rest = outer.words or [""]
    if not (start := _START.match(" ".join([PurePosixPath(program).name, *rest[:2], ""]))):
        return None
    words = rest[len(start[0].split()) - 1 :]
    variables: dict[str, str] = {}
    from_files: dict[str, str] = {}
    mounts: dict[str, str] = {}
    entry_point: list[str] = []
    folder = ""
    for option, value in _options(words):
        name, is_assigned, assigned = value.partition("=")
        if option == "--env":
            variables[name] = assigned if is_assigned else outer.variables.get(name, f"${name}")
        elif option == "--env-file":
            from_files |= read_env_file(outer.on_host(value))
        elif option in ("--volume", "--mount"):
            mounts |= mount_of(value if option == "--volume" else _fields(value), outer)
        elif option == "--entrypoint":
            entry_point = _entry_point(value)
        elif option == "--workdir":
            folder = value
    if not words:
        raise InputError("the container's command names no image")
    is_running = start[3] == "exec"  # the word is a container's name, and its image is not known
    return replace(
        outer,
        words=[*entry_point, *words[1:]],
        variables=from_files | variables,
        image="" if is_running else words[0],
        mounts=mounts,
        has_program=is_running or bool(entry_point),
        folder=folder,
        unknown=outer.unknown | {value for name, value in variables.items() if value == f"${name}"},
    )


def mount_of(given: str | dict[str, str], host: CommandLine) -> dict[str, str]:
    """The host's path under the container's. Empty for a named volume, whose files are out of reach."""
    if isinstance(given, str):
        given = dict(zip(("source", "target"), given.split(":"), strict=False))
    source = given.get("source") or given.get("src") or ""
    target = given.get("target") or given.get("destination") or given.get("dst")
    is_path = given.get("type") == "bind" or "/" in source or source.startswith((".", "~", "$"))
    if not (target and is_path):
        return {}
    return {target: source if source.startswith(("~", "$")) else host.on_host(source)}


def read_env_file(path: str) -> dict[str, str]:
    try:
        text = Path(path).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        advice = "put it there, or give the variables that matter in the command"
        raise InputError(f"cannot read the command's file of variables, {path}; {advice}") from error
    lines = re.findall(r"""(?m)^[ \t]*(?:export )?(\w+)=(["']?)(.*?)\2[ \t]*$""", text)
    return {name: value for name, _, value in lines}


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Takes the options off the front of `words`, and yields those that have a value."""
    while words and words[0].startswith("-"):
        option, has_value, value = words[0].partition("=")
        short = _SHORT.fullmatch(words.pop(0))
        if short:
            option, has_value, value = _LONG_NAMES.get(short[1], short[1]), short[2], short[2]
        if option and (has_value or (words and not _SWITCH.fullmatch(option))):
            yield option, value if has_value else words.pop(0)


def _fields(mount: str) -> dict[str, str]:
    return {name: value for name, _, value in (field.partition("=") for field in mount.split(","))}


def _entry_point(given: str) -> list[str]:
    """podman takes a JSON list too."""
    try:
        return list(map(str, json.loads(given))) if given.startswith("[") else [given] if given else []
    except ValueError as error:
        raise InputError("--entrypoint is not a valid JSON list") from error
