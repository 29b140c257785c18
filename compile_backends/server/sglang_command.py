"""Reads the command of SGLang that a user runs today, as a study of the `server` backend."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compile_backends.plugin import CommandLine, InputError, RunningCommand
from search_spaces.privacy.keys import looks_secret
from search_spaces.study_file.yaml_document import plain_scalar

_OPTION = re.compile(r"(--?[A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_LEFT_OUT = {
    r"--(host|port|ssl-.*|nccl-port)": "each trial serves plain HTTP on a loopback port of its own",
    r"--((admin-)?api-key.*)": "a key is never stored",
    r"--(log-(requests.*|level.*)|.*dump.*)": "a log must not hold prompts",
}
_OF_OTHER_MACHINES = re.compile(r"--(nnodes|disaggregation-mode)")
_SGLANG_DEVICE_COUNTS = (r"--(tp|tp-size|tensor-parallel-size)", r"--(pp|pp-size|pipeline-parallel-size)")
_SGLANG_REPLICAS = r"--(dp|dp-size|data-parallel-size)"


@dataclass(frozen=True)
class _Lever:
    """A setting worth searching that changes neither the context nor the arithmetic."""

    option: str
    values: Sequence[int]

    @property
    def knob(self) -> str:
        return self.option.lstrip("-").replace("-", "_")


_LEVERS = (
    _Lever("--max-running-requests", (16, 64, 256)),
    _Lever("--chunked-prefill-size", (2048, 4096, 8192, 16384)),
)


@dataclass
class _Option:
    name: str
    values: list[str] = field(default_factory=list)


def read_command(command: CommandLine) -> RunningCommand | None:
    if not (found := _program(command)):
        return None
    program, words = found
    options = _options(words)
    if apart := [each.name for each in options if _OF_OTHER_MACHINES.fullmatch(each.name) and each.values != ["1"]]:
        raise InputError(f"{apart[0]} cannot be kept: a trial starts one server on one machine")
    reasons = {each.name: reason for each in options if (reason := _why_left_out(each))}
    notes = [f"Left out {name}: {reason}." for name, reason in reasons.items()]
    options = [each for each in options if each.name not in reasons]
    if unknown := command.unknown_in([program, options]):
        raise InputError(f"{unknown[0]} is a variable of your shell; write its value out")
    devices = _devices(options)
    for option in options:
        option.values = [_literal(_on_host(word, command)) for word in option.values]
    space = _space(options)
    arguments = [word for option in options for word in (option.name, *option.values) if word]
    backend: dict[str, Any] = {"serve": [*program, *arguments, "--host", "{host}", "--port", "{port}"]}
    if command.image and not command.unknown_in(command.image):
        backend["image"] = command.image
        notes.append(f"Trials run {program[0]} on this machine, outside the container, so install it here.")
    return RunningCommand(None, {}, backend, devices, notes, space)


def _program(command: CommandLine) -> tuple[list[str], Sequence[str]] | None:
    """The words that start the server, and those that follow them."""
    program, *rest = command.words or [""]
    name = Path(program).name
    program = name if command.image is not None or program == name else _on_host(command.on_host(program), command)
    if name == "sglang" and rest[:1] == ["serve"]:
        return [program, "serve"], rest[1:]
    if name.startswith("python") and "sglang.launch_server" in rest:
        start = rest.index("sglang.launch_server") + 1
        return [program, *rest[:start]], rest[start:]
    return None


def _options(words: Sequence[str]) -> list[_Option]:
    options = [_Option("")]  # takes the words before the first option
    for word in words:
        if match := _OPTION.fullmatch(word):
            options.append(_Option(match[1], [] if match[2] is None else [match[2]]))
        else:
            options[-1].values.append(word)
    return options


def _why_left_out(option: _Option) -> str | None:
    reasons = (reason for pattern, reason in _LEFT_OUT.items() if re.fullmatch(pattern, option.name))
    return next(reasons, "a key is never stored" if looks_secret(option.name, option.values) else None)


def _devices(options: Sequence[_Option]) -> int:
    shares_devices = any(option.name == "--enable-dp-attention" for option in options)
    devices = 1
    for pattern in (*_SGLANG_DEVICE_COUNTS, *([] if shares_devices else [_SGLANG_REPLICAS])):
        counts = ["".join(option.values) for option in options if re.fullmatch(pattern, option.name)]
        devices *= int(counts[-1]) if counts and counts[-1].isdecimal() else 1
    return devices


def _space(options: Sequence[_Option]) -> dict[str, Any]:
    """Gives each lever that the command sets a placeholder. The first of each knob's values is the command's."""
    space: dict[str, Any] = {}
    for lever in _LEVERS:
        if own := next((each for each in reversed(options) if each.name == lever.option and each.values), None):
            space[lever.knob] = list(dict.fromkeys([plain_scalar(own.values[0]), *lever.values]))
            own.values[0] = f"{{{lever.knob}}}"
        else:
            space.setdefault("flags", {})[lever.option] = [None, *lever.values]
    return space


def _on_host(word: str, command: CommandLine) -> str:
    """A trial runs in the study file's folder, so a file needs its whole path."""
    path = command.file_or_name(word) if "/" in word or "." in word.strip(".") else word
    return str(Path(path).expanduser().absolute()) if path.startswith(("/", "./", "../", "~/")) else word


def _literal(word: str) -> str:
    """Doubles the braces of a word that would be read as having a placeholder."""
    return re.sub(r"[{}]", r"\g<0>\g<0>", word) if re.search(r"\{[{\w]", word) else word
