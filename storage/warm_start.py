"""What a study took over from an earlier one. It is a copy, so the earlier study may change or be deleted."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class EarlierResult:
    config: dict[str, Any]
    objective: float | None = None
    is_bound: bool = False  # the run did not reach its end, so `objective` is the most that it could have reached
    roofline: float | None = None  # the objective that the roofline predicted for it in the earlier study
    figures: dict[str, float] = field(default_factory=dict)  # those that carry over, by the name of their limit
    broken: list[str] = field(default_factory=list)  # the limits that it broke, of those whose figures do not carry


@dataclass(frozen=True)
class EarlierFailures:
    builds: list[str] = field(default_factory=list)  # the cache entries that could not be built
    configs: list[dict[str, Any]] = field(default_factory=list)
    dropped: dict[str, list[Any]] = field(default_factory=dict)  # for each knob, the values that always failed
    # The following count only while the memory limit is no higher than `memory_limit`.
    memory_limit: int = 0
    out_of_memory: list[dict[str, Any]] = field(default_factory=list)
    too_much_bytes: int | None = None  # configs that are predicted to need more than this cannot fit


@dataclass(frozen=True)
class WarmStart:
    name: str
    differences: list[str] = field(default_factory=list)  # of model, device, backend, toolchain and workload
    results: list[EarlierResult] = field(default_factory=list)  # the fastest first
    failures: EarlierFailures = EarlierFailures()
    notes: list[str] = field(default_factory=list)  # sentences that tell the user what was taken over

    def as_json(self) -> dict[str, Any]:
        """Leaves out the figures: a study reports only its own."""
        return {"name": self.name, "differences": self.differences, "notes": self.notes}
