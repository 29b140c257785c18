"""The choices that shape our vector kernels for CPUs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VectorPlan:
    tile_rows: int  # how many tokens share one pass over the weights
