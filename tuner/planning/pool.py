"""The KV pool of an engine that allocates its whole cache at start-up, and how much it holds."""

from dataclasses import dataclass

from search_spaces.memory.estimate import Estimate


@dataclass(frozen=True)
class Pool:
    size_bytes: int  # on each device
    tokens: int
    requests: int  # how many of the workload's longest requests it holds at once


def pool_of(estimate: Estimate) -> Pool | None:
    """None for an engine that has no pool. What calibration adds to the other parts is taken from the pool."""
    profile = estimate.profile
    if not (pool := profile.kv_pool):
        return None
    correction = 0 if pool.is_fixed or not pool.size_bytes else estimate.peak.likely - profile.total.likely
    size = max(0, pool.size_bytes - correction)
    return Pool(size, pool.tokens_in(size), size // max(1, pool.request_bytes))
