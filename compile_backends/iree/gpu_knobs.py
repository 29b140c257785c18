"""The knobs that the IREE backend has only on a GPU, and the values worth trying there."""

from typing import Any

from compile_backends.iree.targets import TARGETS
from compile_backends.plugin import Config, Device, Knob, Subject

_CONTEXT_BUCKET = 256
_SWITCH = (False, True)
# The GPUs whose fp8 matrix instructions IREE can use, and the variant of E4M3 that they take.
_FLOAT8 = {"gfx942": "fp8_fnuz"} | dict.fromkeys(("gfx950", "sm_89", "sm_90", "sm_100", "sm_120"), "fp8_fn")


def stored_as(dtype: str, device: Device) -> str:
    """Returns the codec that stands for a value of `dtype` or `kv_dtype` on a GPU."""
    return {"mx6": "mx6_split", "fp8": _FLOAT8.get(device.architecture, "fp8_fn")}.get(dtype, dtype)


def why_illegal(subject: Subject, config: Config) -> list[str]:
    device = subject.device
    return [
        f"{knob}=fp8 needs fp8 instructions ({', '.join(_FLOAT8)}), and {device.name} is {device.architecture}"
        for knob in ("dtype", "kv_dtype")
        if config[knob] == "fp8" and device.architecture not in _FLOAT8
    ]


def knobs(device: Device) -> list[Knob]:
    switches = {
        "use_streams": "launch on streams, not as graphs",
        "async_allocations": "allocate in stream order",
        **({"async_caching": "keep what was allocated in stream order"} if device.family == "amd" else {}),
    }
    return [
        Knob("attention", "plain stores the scores of prefill, fused does not", "fused", ("plain", "fused")),
        Knob(
            "context_bucket",
            "the most cached tokens that one workgroup of a decode step attends to",
            _CONTEXT_BUCKET,
            minimum=16,
            compile_time=False,
        ),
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
    fp8 = ["fp8"] if device.architecture in _FLOAT8 else []
    return {
        "dtype": ["fp16", *fp8, "int8", "mx6", "nf4"],
        "kv_dtype": ["fp16", *fp8, "int8"],
        "block_seq_stride": [16, 32, 64],
        "context_bucket": [
            size for size in (64, 256, 1024) if size < 4 * subject.workload.context or size <= _CONTEXT_BUCKET
        ],
        "tp_degree": [degree for degree in (1, 2, 4, 8) if degree <= device.count],
        "projections": ["separate", "fused"],
        "sampling": "device",
        "use_streams": list(_SWITCH),
        "async_allocations": list(_SWITCH),
        "flags": flags,
    }
