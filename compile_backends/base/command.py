"""Processes that a backend asks to have run, and runs itself, in the environment that has a vendor's packages."""

import functools
import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compile_backends.harness import write_json
from compile_backends.runtime import launch
from search_spaces.errors import InputError

_ANSWER_SECONDS = 180


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    folder: Path | None = None
    shared_memory: Path | None = None  # a folder such as /dev/shm; the files that it maps there go when it ends


def module_arguments(python: str, module: str, *arguments: str | Path) -> list[str | Path]:
    """The command line that runs one of our modules under this interpreter."""
    return [python, Path(launch.__file__), module, *arguments]


def ask(python: str, module: str, *arguments: str, advice: str) -> Any:
    """Runs one of tuner's modules and returns the JSON that it prints last. The answer is cached in this process."""
    try:
        done = _run(tuple(module_arguments(python, module, *arguments)), _environment(python))
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise InputError(f"the toolchain does not work under {python}: {_cause(error)}; {advice}") from error


def program_output(python: str, command: Sequence[str], *, advice: str) -> str:
    """All that a program prints, when it is run as in the interpreter's activated environment."""
    try:
        done = _run(tuple(command), _environment(python))
    except (OSError, subprocess.SubprocessError, ValueError) as error:
        raise InputError(f"`{shlex.join(command)}` does not work: {_cause(error)}; {advice}") from error
    return done.stdout + done.stderr


def _environment(python: str) -> frozenset[tuple[str, str]]:
    return frozenset({**os.environ, **activation(python, {})}.items())


@functools.cache
def _run(command: tuple[str | Path, ...], environment: frozenset[tuple[str, str]]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, env=dict(environment), capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=True
    )


def _cause(error: Exception) -> str:
    return (str(getattr(error, "stderr", None) or "").strip() or str(error)).splitlines()[-1]


def package_versions(
    python: str, required: Sequence[str], optional: Sequence[str] = (), *, advice: str
) -> dict[str, str]:
    """The version of each distribution. Raises InputError, ending with `advice`, if a required one is missing."""
    found = dict(ask(python, "compile_backends.runtime.frameworks.packages", *required, *optional, advice=advice))
    if absent := [name for name in required if name not in found]:
        raise InputError(f"{python} lacks {', '.join(absent)}; {advice}")
    return found


def task_command(
    python: str, module: str, task: str, file: Path, job: Mapping[str, Any], variables: Mapping[str, str | None]
) -> Command:
    """The command for a module that calls `run_task`. It writes the job beside `file`; the worker deletes it."""
    write_json(job_file := file.with_name("job.json"), dict(job))
    return Command(module_arguments(python, module, task, job_file, file), variables)


def activation(python: str, variables: Mapping[str, str | None]) -> dict[str, str]:
    """What activating the interpreter's environment sets, where `variables` are the process's own.

    Engines look for their tools, such as ninja, on the PATH.
    """
    path = variables.get("PATH") or os.environ.get("PATH", os.defpath)
    if not (program := shutil.which(python, path=path)):
        return {}
    programs = Path(program).absolute().parent  # not resolved: a virtual environment's interpreter is a link
    root = programs.parent
    in_front = {"PATH": f"{programs}{os.pathsep}{path}"}
    if (root / "pyvenv.cfg").is_file():
        return in_front | {"VIRTUAL_ENV": str(root)}
    if (root / "conda-meta").is_dir():
        return in_front | {"CONDA_PREFIX": str(root)}
    # Moved to the front, a folder such as /usr/bin would hide the tools that the user has put before it.
    return {} if str(programs) in path.split(os.pathsep) else in_front
