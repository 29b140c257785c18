"""IREE's driver and compiler flags for each family of devices."""

from dataclasses import dataclass

from compile_backends.iree.mlir.tensors import device_name
from compile_backends.plugin import Device

SPEC_FLAG = "--iree-codegen-tuning-spec-path"
LIBRARY_FLAG = "--iree-codegen-transform-dialect-library"


@dataclass(frozen=True)
class CompilerTarget:
    hal_device: str
    driver: str
    architecture_flag: str
    fixed_flags: tuple[str, ...] = ()
    image: str | None = None  # for an export, where the runtime needs more than Python and the host's driver
    spec_flag: str = SPEC_FLAG  # names a tuning spec


TARGETS = {
    "cpu": CompilerTarget(
        "local", "local-task", "--iree-llvmcpu-target-cpu", ("--iree-hal-local-target-device-backends=llvm-cpu",)
    ),
    "amd": CompilerTarget("hip", "hip", "--iree-rocm-target", image="rocm/dev-ubuntu-24.04:6.4.4"),
    # For CUDA the compiler silently ignores SPEC_FLAG, but it runs the same file as a transform library.
    "nvidia": CompilerTarget("cuda", "cuda", "--iree-cuda-target", spec_flag=LIBRARY_FLAG),
}
# IREE has no description of these GPUs. They get older PTX, which the driver compiles for them.
_UNDESCRIBED = ("sm_90", "sm_100")


def compiled_architecture(device: Device, dtype: str | None = None) -> str:
    if device.architecture == "sm_75":  # IREE gives it a matrix instruction that it lacks, and LLVM aborts
        return "sm_61"
    if device.architecture not in _UNDESCRIBED:
        return device.architecture
    return "sm_89" if dtype == "fp8" else "sm_80"  # sm_80 has more shared memory, but no fp8 instructions


def target_flags(device: Device, count: int, dtype: str | None = None) -> list[str]:
    target = TARGETS[device.family]
    devices = [f"--iree-hal-target-device={device_name(n)}={target.hal_device}[{n}]" for n in range(count)]
    return [*devices, *target.fixed_flags, f"{target.architecture_flag}={compiled_architecture(device, dtype)}"]
