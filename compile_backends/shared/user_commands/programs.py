"""Finds the programs that the user's commands start, so that a replaced compiler is noticed."""

import itertools
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from compile_backends.plugin import BuildStep, Command, Folders, user_files
from compile_backends.shared.user_commands.template import ARTIFACT, CONFIG, Template
from search_spaces.knobs import KnobValue, as_text

_MOST_CHOICES = 1000  # of the knobs that choose the program


def why_it_cannot_start(program: str, folder: Path) -> str | None:
    """None if the program can be started in `folder`, or if a placeholder chooses it."""
    if "{" in program:
        return None
    if "/" not in program:
        advice = f"; write ./{program}" if (folder / program).is_file() else ""
        return None if shutil.which(program) else f"cannot find {program} on the PATH{advice}"
    if not (path := folder / program).is_file():
        return f"cannot find {path}"
    return None if os.access(path, os.X_OK) else f"{path} is not executable"


def versions(command: Template, values: Mapping[str, Sequence[KnobValue]], folder: Path) -> dict[str, str]:
    """The digest of each installed program that the command may start, given every knob's and variable's values."""
    first = Template(command.arguments[:1])
    names = [name for name in values if name in first.names or name == "PATH"]
    found: dict[str, str] = {}
    for chosen in itertools.islice(itertools.product(*(values[name] for name in names)), _MOST_CHOICES):
        config = dict(zip(names, chosen, strict=True))
        search_path = None if config.get("PATH") is None else as_text(config["PATH"])
        arguments = [*first.fill(config, {ARTIFACT: ARTIFACT, CONFIG: CONFIG}), *command.arguments[1:]]
        found |= _digests(arguments, search_path, folder)
    return found


def keyed_by_programs(step: BuildStep, recorded: Mapping[str, str], folder: Path) -> BuildStep:
    """Adds the recorded digests of the programs that a `user_step` starts to its cache key."""
    arguments, search_path = step.key["arguments"], step.key["variables"].get("PATH")
    used = {name: recorded[name] for name in _names(arguments, search_path) if name in recorded}

    def command(output: Path, folders: Folders) -> Command:
        now = _digests(arguments, search_path, folder)
        if changed := [name for name, digest in used.items() if now.get(name) != digest]:
            raise OSError(f"{changed[0]} has changed since the study started")
        return step.command(output, folders)

    return replace(step, key={**step.key, "programs": used}, command=command)


def _names(arguments: Sequence[str], search_path: str | None) -> dict[str, str]:
    """Maps each name in a toolchain's versions to its program. Scripts in the study's folder are keyed as files."""
    names = {f"the program {name}": name for name in user_files.executed(arguments) if not user_files.is_within(name)}
    if "/" not in (program := arguments[0]):
        names[f"the program {program}" + (f" in {search_path}" if search_path else "")] = program
    return names


def _digests(arguments: Sequence[str], search_path: str | None, folder: Path) -> dict[str, str]:
    folders = ":".join(str(folder / part) for part in (search_path or os.getenv("PATH", "")).split(":"))
    paths = {
        name: str(folder / program) if "/" in program else shutil.which(program, path=folders) or ""
        for name, program in _names(arguments, search_path).items()
    }
    readable = {name: path for name, path in paths.items() if os.access(path, os.R_OK) and Path(path).is_file()}
    return {name: user_files.digest(Path(path)) for name, path in readable.items()}
