"""Refuses a machine that cannot run the module, before it crashes there on an illegal instruction."""

import ctypes
import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compile_backends.iree.runtime.devices import attached

_CUDA_MAJOR, _CUDA_MINOR = 75, 76  # CUdevice_attribute
_HIP_PROPERTIES_BYTES = 1 << 14  # more than any release's hipDeviceProp_t


def cpu_field(*names: str) -> str:
    info = Path("/proc/cpuinfo")
    pairs = (line.partition(":") for line in (info.read_text() if info.exists() else "").splitlines())
    return next((value.strip() for name, _, value in pairs if name.strip() in names), "")


def cpu_flags() -> list[str]:
    """Returns the CPU's features, or an empty list if the system does not report them."""
    return cpu_field("flags", "Features").split()


def check_hardware(compiled_for: Mapping[str, Any], driver: str, devices: int) -> None:
    if not compiled_for:  # a target of the user's own that names no hardware, such as VMVX
        return
    problem = _cpu_problem(**compiled_for) if driver == "local-task" else _gpu_problem(compiled_for, driver, devices)
    if problem:
        sys.exit(f"cannot start: {problem}. Run it on the hardware that it was tuned for, or tune again on this.")


def _cpu_problem(architecture: str, features: list[str]) -> str | None:
    if architecture != (machine := platform.machine().replace("arm64", "aarch64")):
        return f"the module was compiled for {architecture}, and this CPU is {machine}"
    if (flags := cpu_flags()) and (missing := [feature for feature in features if feature not in flags]):
        return f"the module was compiled for instructions that this CPU lacks: {', '.join(missing)}"
    return None


def _gpu_problem(compiled_for: Mapping[str, Any], driver: str, devices: int) -> str | None:
    wanted, (count, absence) = compiled_for["architecture"], attached(driver)
    if count < devices:
        found = f"finds {count}" if count else f"finds none ({absence})"
        return f"the module was compiled for {devices} × {wanted}, and IREE's {driver} driver {found}"
    for device in range(devices):
        found = _hip_architecture(device) if driver == "hip" else _cuda_architecture(device)
        if found and not _runs_on(wanted, found):
            return f"the module was compiled for {wanted}, and GPU {device} is {found}"
    return None


def _runs_on(compiled: str, found: str) -> bool:
    """NVIDIA's driver compiles PTX for any later GPU. AMD's code is for one architecture."""
    if levels := re.fullmatch(r"sm_(\d+)\w* sm_(\d+)", f"{compiled} {found}"):
        return int(levels[1]) <= int(levels[2])
    return compiled == found


def _cuda_architecture(ordinal: int) -> str:
    """Returns a name such as `sm_90`, or an empty string if the driver does not answer."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    failed = (
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), _CUDA_MAJOR, device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CUDA_MINOR, device)
    )
    return "" if failed else f"sm_{major.value}{minor.value}"


def _hip_architecture(ordinal: int) -> str:
    """Searches the properties for their `gcnArchName`, whose place differs between releases."""
    properties = ctypes.create_string_buffer(_HIP_PROPERTIES_BYTES)
    try:
        failed = ctypes.CDLL("libamdhip64.so").hipGetDeviceProperties(properties, ordinal)
    except (OSError, AttributeError):
        return ""
    name = re.search(rb"gfx[0-9a-f]+", properties.raw)
    return name[0].decode() if name and not failed else ""
