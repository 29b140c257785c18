"""The figures that vLLM logs as it starts, and the knob that gives every later start the same KV pool."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from compile_backends.plugin import Config
from compile_backends.vllm.target import Target
from search_spaces.units import GIB

_NUMBER = r"(-?\d[\d,]{0,20}(?:\.\d{1,9})?)"
_IGNORES_COMPILING = (0, 36)  # the first release that leaves the compiler's own peak out of its profiling pass


@dataclass(frozen=True)
class StartUp:
    """A figure is None if the log lacks it. With several devices, it is that of the fullest or the slowest."""

    weights_bytes: int | None
    graphs_bytes: int | None
    kv_pool_bytes: int | None  # negative if the model left no room for a pool
    kv_pool_tokens: int | None
    compile_seconds: float | None


def read_startup(log: str) -> StartUp:
    def figure(pattern: str, pick: Callable[[Iterable[float]], float]) -> float | None:
        found = re.findall(pattern.format(_NUMBER), log)
        return pick(float(number.replace(",", "")) for number in found) if found else None

    def size(pattern: str, pick: Callable[[Iterable[float]], float]) -> int | None:
        return None if (gibibytes := figure(pattern, pick)) is None else round(gibibytes * GIB)

    tokens = figure("KV cache size: {} tokens", min)
    return StartUp(
        weights_bytes=size("Model loading took {} GiB", max),
        graphs_bytes=size(r"Graph capturing finished in \d+ secs, took {} GiB", max),
        kv_pool_bytes=size(r"(?:Available KV cache memory: |Explicitly set \(|KV cache blocks \(){}", min),
        kv_pool_tokens=None if tokens is None else int(tokens),
        compile_seconds=figure(r"torch\.compile (?:took|takes) {} s", max),
    )


def cold_start_shrinks_pool(target: Target) -> bool:
    """Whether a start that has to compile gets a smaller pool than one that finds its compile cache filled."""
    return target.is_gpu and target.release < _IGNORES_COMPILING


def settled_knobs(target: Target, config: Config, start_up: StartUp) -> Config:
    """The knobs that give every later start of this config the pool that this start had."""
    pool_bytes = start_up.kv_pool_bytes or 0
    if not cold_start_shrinks_pool(target) or config.get("kv_cache_memory_bytes") or pool_bytes <= 0:
        return {}
    return {"kv_cache_memory_bytes": pool_bytes}
