"""Finds IREE under the backend's interpreter, and gives its compiler's command line."""

import functools
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compile_backends.base.activation import activation
from compile_backends.base.command import module_arguments
from compile_backends.base.interface import Subject, Toolchain
from compile_backends.devices.visibility import attached_ids
from compile_backends.iree.targets import TARGETS
from search_spaces.errors import InputError

_PROBE_SECONDS = 120
_CPU_FLAG = "--iree-llvmcpu-target-"


@functools.cache
def _look(python: str, driver: str) -> dict[str, Any]:
    command = module_arguments(python, "compile_backends.iree.runtime.probe", driver)
    environment = {**os.environ, **activation(python, {})}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_PROBE_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[-1]
        advice = "install iree-base-compiler, iree-base-runtime and ml_dtypes there"
        raise InputError(f"IREE does not work under {python}: {cause}; {advice}") from error
    return dict(json.loads(done.stdout.splitlines()[-1]))


def probe(subject: Subject) -> Toolchain:
    device, driver = subject.device, TARGETS[subject.device.family].driver
    found = _look(subject.python, driver)
    if device.is_cpu:
        return Toolchain(found["versions"], found["cpu"], ["0"], target_details=found["llvm"])
    devices = attached_ids(device.family, found["device_count"])
    missing = None if devices else f"IREE's {driver} driver finds no {device.name}: {found['problem']}"
    return Toolchain(found["versions"], device.architecture, devices, missing, found["device_name"])


def for_machine(subject: Subject, flags: Sequence[str], wanted: Toolchain) -> list[str]:
    """Replaces `host` in the flags by the CPU of the machine that runs the module, if that is another one."""
    if not subject.device.is_cpu or not wanted.target_details or probe(subject).target == wanted.target:
        return list(flags)
    given, spelt_out = dict(flag.partition("=")[::2] for flag in flags), {}
    for part, value in wanted.target_details.items():
        name = f"{_CPU_FLAG}{part}"
        if given.get(name, given.get(f"{_CPU_FLAG}cpu")) == "host":
            spelt_out[name] = f"{name}={value}"
    return [*(flag for flag in flags if flag.partition("=")[0] not in spelt_out), *spelt_out.values()]


def installed_versions(subject: Subject) -> dict[str, str]:
    """Returns the versions of the packages that the runtime imports."""
    return dict(_look(subject.python, TARGETS[subject.device.family].driver)["packages"])


def python_version(subject: Subject) -> str:
    return str(_look(subject.python, TARGETS[subject.device.family].driver)["python"])


def compile_arguments(subject: Subject, source: Path, output: Path, flags: Sequence[str]) -> list[str | Path]:
    """Calls the compiler's binary directly, since the `iree-compile` on the PATH is a Python wrapper around it."""
    return [_look(subject.python, TARGETS[subject.device.family].driver)["compiler"], source, *flags, "-o", output]
