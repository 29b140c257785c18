"""The settings that tell the runtime which function to call, with which inputs, on which devices."""

from dataclasses import dataclass

# The worker's last words, by which its failure is recognized.
STUDY_MISMATCH = "the study does not match the module"
CONFIG_MISMATCH = "this config does not match the module"


@dataclass(frozen=True)
class Job:
    module: str
    function: str | None  # None means the module's only function, or main
    inputs: list[str]
    parameters: list[tuple[str, str]]  # pairs of scope and file
    tokens_per_call: float
    driver: str
    devices: int
    allocator: str
    runtime_flags: list[str]
    shapes: str  # the knobs that decide the inputs; runs with the same ones must give the same outputs
    as_written: bool  # true if no knob or flag affects the function or its inputs
