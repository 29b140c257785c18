"""A backend's prediction of the memory that a config takes on its fullest device."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from importlib import resources

import yaml

from search_spaces.units import parse_size


@dataclass(frozen=True)
class Span:
    """A size in bytes: the likeliest value, and the lowest and highest that it may be."""

    low: int
    likely: int
    high: int

    @staticmethod
    def exactly(size: float) -> Span:
        return Span.around(size, 1, 1)

    @staticmethod
    def around(size: float, low_factor: float, high_factor: float) -> Span:
        return Span(round(size * low_factor), round(size), round(size * high_factor))

    def widened(self, low_factor: float, high_factor: float) -> Span:
        return Span(round(self.low * low_factor), self.likely, round(self.high * high_factor))

    def __add__(self, other: Span) -> Span:
        return Span(self.low + other.low, self.likely + other.likely, self.high + other.high)


@dataclass(frozen=True)
class Allocation:
    what: str
    size_bytes: int


@dataclass(frozen=True)
class KVPool:
    """The KV cache of an engine that allocates all of it at start-up, and shares it among the requests."""

    size_bytes: int  # on each device
    block_bytes: int  # the pool is handed out in blocks of this size
    tokens_per_block: Fraction  # what a block adds to the engine's own count of the pool's tokens
    request_bytes: int  # what the workload's longest request takes of it
    is_fixed: bool  # the config sets its size; otherwise it is whatever the other parts leave

    def tokens_in(self, size_bytes: int) -> int:
        return int(size_bytes // self.block_bytes * self.tokens_per_block)


@dataclass(frozen=True)
class MemoryProfile:
    weights: Span
    kv_cache: Span
    activations: Span
    runtime: Span
    kv_bytes_per_token: int
    largest_allocation: Allocation
    notes: tuple[str, ...] = ()  # sentences for the user, on what the figures leave open
    kv_pool: KVPool | None = None
    offloaded_bytes: int = 0  # weights that the engine keeps in the host's memory, and that are not among `weights`
    host_cache_bytes: int = 0  # of one replica: a second KV cache, in the host's memory beside an accelerator

    @property
    def parts(self) -> dict[str, Span]:
        return {
            "weights": self.weights,
            "kv_cache": self.kv_cache,
            "activations": self.activations,
            "runtime": self.runtime,
        }

    @property
    def total(self) -> Span:
        return self.weights + self.kv_cache + self.activations + self.runtime


@functools.cache
def overheads(package: str) -> Mapping[str, Span]:
    """Costs that have no formula, from the package's `overheads.yaml`.

    An entry has `high` and `source`. Where it lacks `low` or `likely`, that is zero.
    """
    entries = yaml.safe_load(resources.files(package).joinpath("overheads.yaml").read_text())
    return {
        name: Span(*(parse_size(entry[end]) if end in entry else 0 for end in ("low", "likely", "high")))
        for name, entry in entries.items()
    }
