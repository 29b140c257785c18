"""The choices that shape our vector kernels for CPUs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VectorPlan:
    tile_rows: int  # how many tokens share one pass over the weights
    activations: str  # the format in which a product takes its input: fp32, int16 or int8
    register_bits: int  # the width of the integer instructions
    has_vnni: bool
