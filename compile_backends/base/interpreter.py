"""Runs tuner's modules under the Python interpreter that has a vendor's packages."""

import functools
import json
import os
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
    environment = {**os.environ, **activation(python, {})}
    try:
        return json.loads(_last_line(python, module, arguments, frozenset(environment.items())))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        cause = (str(getattr(error, "stderr", None) or "").strip() or str(error)).splitlines()[-1]
        raise InputError(f"the toolchain does not work under {python}: {cause}; {advice}") from error


@functools.cache
def _last_line(python: str, module: str, arguments: tuple[str, ...], environment: frozenset[tuple[str, str]]) -> str:
    command = module_arguments(python, module, *arguments)
    done = subprocess.run(
        command, env=dict(environment), capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=True
    )
    return done.stdout.splitlines()[-1]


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
