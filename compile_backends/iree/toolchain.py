"""Finds IREE under the backend's interpreter, and knows its compiler's command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compile_backends.iree.targets import TARGETS
from compile_backends.plugin import Subject, Toolchain, ask, attached_ids

_CPU_FLAG = "--iree-llvmcpu-target-"


def _look(python: str, driver: str) -> dict[str, Any]:
    advice = "install iree-base-compiler, iree-base-runtime and ml_dtypes there"
    return dict(ask(python, "compile_backends.iree.runtime.probe", driver, advice=advice))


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


# The prefixes of flags that IREE has renamed. The compiler's own guess for --iree-hip-target is --iree-cuda-target.
_RENAMED = {
    "--iree-hip-": "--iree-rocm-",
    "--iree-hal-cuda-llvm-target-arch": "--iree-cuda-target",
    "--iree-rocm-target-chip": "--iree-rocm-target",
    "--iree-flow-enable-aggressive-fusion": "--iree-dispatch-creation-enable-aggressive-fusion",
    "--iree-flow-enable-fuse-": "--iree-dispatch-creation-enable-fuse-",
    "--iree-global-opt-enable-fuse-horizontal-": "--iree-dispatch-creation-enable-fuse-horizontal-",
    "--iree-opt-splat-parameter-archive-export-file": "--iree-opt-splat-parameters",
}


def new_name(flag: str) -> str | None:
    name = flag.partition("=")[0]
    return next((new + name.removeprefix(old) for old, new in _RENAMED.items() if name.startswith(old)), None)
