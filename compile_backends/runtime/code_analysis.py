"""What an analysis step writes."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class CodeAnalysis:
    """What the compiler's output says of a build. Nothing in it is measured, and None stands for unknown."""

    # The share of the workload's arithmetic that runs on matrix units, in all and in each phase, such as prefill.
    matrix_share: float | None = None
    matrix_share_by_phase: dict[str, float] = field(default_factory=dict)
    registers: int | None = None  # the most that a thread of any kernel uses
    spilled_bytes: int | None = None  # the most that a thread of any kernel moves from registers to memory
    spilling_kernel: str | None = None  # the kernel that spills that much
    notes: list[str] = field(default_factory=list)  # sentences for the user
