"""What a tile must respect on each GPU, as IREE describes it."""

from dataclasses import dataclass

from compile_backends.iree.targets import compiled_architecture
from compile_backends.plugin import Device


@dataclass(frozen=True)
class Instruction:
    """A matrix instruction that sums in fp32."""

    name: str
    rows: int
    outputs: int
    depth: int


@dataclass(frozen=True)
class Hardware:
    subgroup_size: int  # the threads of a wavefront or a warp
    registers: int  # the most that one thread can have
    shared_bytes: int  # the most that one workgroup can have
    instructions: dict[str, Instruction]  # by the type of their operands


def _amd(shared_kib: int, **depths: int) -> Hardware:
    instructions = {e: Instruction(f"MFMA_F32_16x16x{k}_{e.upper()}", 16, 16, k) for e, k in depths.items()}
    return Hardware(64, 512, shared_kib * 1024, instructions)


def _nvidia(shared_kib: int, **depths: int) -> Hardware:
    instructions = {e: Instruction(f"NV_MMA_SYNC_F32_16x8x{k}_{e.upper()}", 16, 8, k) for e, k in depths.items()}
    return Hardware(32, 255, shared_kib * 1024, instructions)


_HARDWARE = {
    "gfx90a": _amd(64, f16=16, bf16=8, f32=4),
    "gfx942": _amd(64, f16=16, bf16=16, f32=4, f8E4M3FNUZ=32),
    "gfx950": _amd(160, f16=16, bf16=16, f32=4, f8E4M3FN=32),
    "sm_80": _nvidia(163, f16=16, bf16=16),
    "sm_86": _nvidia(99, f16=16, bf16=16),  # IREE allows as much as on sm_80, which these GPUs do not have
    "sm_89": _nvidia(99, f16=16, bf16=16, f8E4M3FN=32),
    "sm_120": _nvidia(99, f16=16, bf16=16, f8E4M3FN=32),
}


def hardware_of(device: Device, dtype: str | None = None) -> Hardware | None:
    """None for a device for which we write no tuning specs."""
    return _HARDWARE.get(compiled_architecture(device, dtype))
