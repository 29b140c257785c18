"""Runs tuner's modules, and an engine's programs, in the environment that has a vendor's packages."""

import functools
import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compile_backends.base.activation import activation
from compile_backends.base.command import Command, module_arguments
from compile_backends.base.interface import Subject, Toolchain
from compile_backends.devices.cards import attached_cards
from compile_backends.harness import write_json
from search_spaces.errors import InputError

_ANSWER_SECONDS = 180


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


def find_cards(subject: Subject, *, advice: str) -> Toolchain:
    """A toolchain with the attached devices and no versions. GPUs are those that PyTorch sees under `backend.python`.

    `advice` says what to install if they cannot be listed.
    """
    cards = attached_cards(
        subject.device, subject.python, functools.partial(ask, subject.python, advice=advice), advice
    )
    return Toolchain({}, cards.target, cards.ids, cards.missing, cards.name)


def task_command(
    python: str, module: str, task: str, file: Path, job: Mapping[str, Any], variables: Mapping[str, str | None]
) -> Command:
    """The command for a module that calls `run_task`. It writes the job beside `file`; the worker deletes it."""
    write_json(job_file := file.with_name("job.json"), dict(job))
    return Command(module_arguments(python, module, task, job_file, file), variables)
