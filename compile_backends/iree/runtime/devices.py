"""Opens IREE's devices, checks that they can run a module, and watches their memory."""

import ctypes
import platform
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import iree.runtime as rt

_POLL_SECONDS = 0.02


def open_devices(driver_name: str, count: int, allocator: str) -> list[rt.HalDevice]:
    driver = rt.get_driver(driver_name)
    allocators: Any = None if allocator == "default" else [allocator]
    if driver_name == "local-task":
        return [driver.create_default_device(allocators) for _ in range(count)]
    return [driver.create_device_by_uri(f"{driver_name}://{n}", allocators) for n in range(count)]


def attached(driver_name: str) -> tuple[int, str]:
    """Returns how many devices the driver finds, and the reason to report if it finds none."""
    try:
        return len(rt.get_driver(driver_name).query_available_devices()), "none is attached"
    except (RuntimeError, ValueError) as error:
        return 0, str(error).splitlines()[0]


def kind_attached(driver_name: str) -> str:
    return ", ".join(sorted({str(device["name"]) for device in rt.get_driver(driver_name).query_available_devices()}))


# Refuses a machine that cannot run the module, before it crashes there on an illegal instruction.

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


class GpuPeak:
    """Polls the vendor's driver, and so can miss a brief spike. `bytes` is None if the driver does not answer."""

    def __init__(self, driver: str, devices: int) -> None:
        self.bytes: int | None = None
        threading.Thread(target=self._watch, args=(driver, devices), daemon=True).start()

    def _watch(self, driver: str, devices: int) -> None:
        try:
            gauges = [(_hip_gauge if driver == "hip" else _cuda_gauge)(device) for device in range(devices)]
        except OSError:
            return
        while used := max(gauge() for gauge in gauges):
            self.bytes = max(self.bytes or 0, used)
            time.sleep(_POLL_SECONDS)


def _hip_gauge(device: int) -> Callable[[], int]:
    hip = ctypes.CDLL("libamdhip64.so")
    return lambda: 0 if hip.hipSetDevice(device) else _in_use(hip.hipMemGetInfo)


def _cuda_gauge(device: int) -> Callable[[], int]:
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):  # the context that IREE uses
        raise OSError("no CUDA context")
    return lambda: 0 if cuda.cuCtxSetCurrent(context) else _in_use(cuda.cuMemGetInfo_v2)


def _in_use(query: Callable[..., int]) -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    return 0 if query(ctypes.byref(free), ctypes.byref(total)) else total.value - free.value
