"""The windows of five minutes over a trace, each of which must keep the attainment, and which of them are hardest."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.fleet.demand import WINDOW_SECONDS, Demand, Indices, Seconds

LEAD_SECONDS = 60  # a window is simulated from so long before it, as its replicas would not be idle
_STARTS_PER_WINDOW = 60
_BURST_SECONDS = 10

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Windows:
    """They overlap. A trace that is shorter than a window is one window."""

    demand: Demand
    starts: Indices  # each window's first request
    ends: Indices  # the one after its last

    @staticmethod
    def over(demand: Demand, seconds: float = WINDOW_SECONDS) -> "Windows":
        times = demand.times
        tick = seconds / _STARTS_PER_WINDOW
        # A window opens at the first request of each tick, and none runs past the end.
        opens = times[np.flatnonzero(np.diff(times // tick, prepend=-math.inf))]
        opens = np.unique(np.minimum(opens, max(times[0], times[-1] - seconds)))
        ends = times.searchsorted(opens + seconds)
        ends[-1] = len(times)
        return Windows(demand, times.searchsorted(opens), ends)

    def sums(self, values: Seconds | Flags) -> Seconds:
        """Adds up a value for each request to one for each window."""
        running = np.concatenate([[0.0], np.cumsum(values)])
        return np.asarray(running[self.ends] - running[self.starts])

    def attainments(self, good: Flags) -> Seconds:
        return np.asarray(1 - self.sums(~good) / np.maximum(self.ends - self.starts, 1))

    def hardness(self, work: Seconds) -> Seconds:
        """The work of each window, plus that of its busiest ten seconds, each as a share of the greatest."""
        bursts = np.append(self._bursts(work), 0)
        edges = np.unique(np.concatenate([self.starts, self.ends]))
        between_edges = np.maximum.reduceat(bursts, edges)
        spans = zip(edges.searchsorted(self.starts).tolist(), edges.searchsorted(self.ends).tolist(), strict=True)
        busiest = np.array([between_edges[start:end].max(initial=0) for start, end in spans])
        total = self.sums(work)
        return np.asarray(total / total.max() + busiest / busiest.max())

    def share_in_burst(self, work: Seconds) -> Seconds:
        """The share of each window's requests that fall in the trace's busiest ten seconds."""
        times = self.demand.times
        start = times[self._bursts(work).argmax()]
        is_in_burst = (start <= times) & (times < start + _BURST_SECONDS)
        return np.asarray(self.sums(is_in_burst) / np.maximum(self.ends - self.starts, 1))

    def _bursts(self, work: Seconds) -> Seconds:
        """The work of the ten seconds from each request on."""
        times = self.demand.times
        running = np.concatenate([[0.0], np.cumsum(work)])
        return np.asarray(running[times.searchsorted(times + _BURST_SECONDS)] - running[:-1])

    def hardest_requests(self, hardness: Seconds, most: int) -> Flags:
        """Marks the hardest window with its lead, and further ones while they add up to at most `most` requests."""
        times = self.demand.times
        opens = times[self.starts]
        is_marked = np.zeros(len(times), bool)
        hardness = hardness.copy()
        while hardness[window := hardness.argmax()] > -math.inf:
            start, end = self.starts[window], self.ends[window]
            is_marked[times.searchsorted(opens[window] - LEAD_SECONDS) : end] = True
            hardness[np.abs(opens - opens[window]) < WINDOW_SECONDS / 2] = -math.inf
            most -= end - start
            if most < end - start:
                break
        return is_marked

    def within(self, is_kept: Flags) -> "Windows":
        """Keeps these requests, and the windows that have no others."""
        is_whole = self.sums(~is_kept) == 0
        return Windows(self.demand, self.starts[is_whole], self.ends[is_whole]).thinned(is_kept)

    def thinned(self, is_kept: Flags) -> "Windows":
        """Keeps these requests, and all windows."""
        kept = np.flatnonzero(is_kept)
        return Windows(self.demand.take(kept), kept.searchsorted(self.starts), kept.searchsorted(self.ends))
