"""The knobs that the IREE backend has only on a GPU, and the values worth trying there."""

from typing import Any

from compile_backends.interface import Subject
from compile_backends.toolchains.iree.targets import TARGETS
from search_spaces.devices import Device
from search_spaces.knobs import Config, Knob

_SWITCH = (False, True)


def knobs(device: Device) -> list[Knob]:
    switches = {
        "use_streams": "launch on streams, not as graphs",
        "async_allocations": "allocate in stream order",
        **({"async_caching": "keep what was allocated in stream order"} if device.family == "amd" else {}),
    }
    return [
        Knob("attention", "plain stores the scores, fused does not", "fused", ("plain", "fused")),
        *(Knob(name, purpose, True, _SWITCH, compile_time=False) for name, purpose in switches.items()),
    ]


def runtime_flags(device: Device, config: Config) -> list[str]:
    switches = [name for name in ("use_streams", "async_allocations", "async_caching") if name in config]
    return [f"--{TARGETS[device.family].driver}_{name}={str(config[name]).lower()}" for name in switches]


def full_batch_space(subject: Subject) -> dict[str, Any]:
    device = subject.device
    flags: dict[str, Any] = {"--iree-opt-level": [None, "O3"]}
    if device.family == "amd":
        flags["--iree-rocm-waves-per-eu"] = [None, 2]
    else:
        flags["--iree-llvmgpu-enable-shared-memory-reuse"] = [None, True]
    return {
        "tp_degree": [degree for degree in (1, 2, 4, 8) if degree <= device.count],
        "attention": ["plain", "fused"],
        "projections": ["separate", "fused"],
        "sampling": "device",
        "use_streams": list(_SWITCH),
        "async_allocations": list(_SWITCH),
        "flags": flags,
    }
