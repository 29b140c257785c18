"""A server whose slots each serve one request at a time, worked out without the product's simulation."""

import heapq
import random
from dataclasses import dataclass

import numpy as np

from search_spaces.timings import BusySpan, Replayed, Reply, Timings


def burst(seconds=60):
    """Ten requests a second, and a hundred for five seconds."""
    times = np.random.default_rng(0).random(10 * seconds + 450)
    return np.sort(np.concatenate([times[450:] * seconds, 30 + times[:450] * 5]))


@dataclass(frozen=True)
class Slots:
    """The first token takes 0.1 s and each of 40 more 10 ms. From `slows_at` on, all takes `pace` times as long."""

    slots: int
    pace: float = 1
    slows_at: float = 0
    limit: float = 2  # on the first token

    def timings(self):
        spans = [BusySpan(0.1 * self.pace, 1, prompts=1, prompt_tokens=20, prompt_pairs=200)]
        spans += [self._span(batch, self.pace) for batch in (1, self.slots)]
        return Timings(tuple(spans), self.slots, prompts_in_parallel=True)

    def replay(self, turns):
        times = [turn.at for turn in turns]
        replies = [Reply(at, wait, good=wait <= self.limit) for at, wait in zip(times, self._waits(times), strict=True)]
        spans = tuple(self._span(1, self._pace(time)) for time in np.linspace(0, times[-1], 12))
        return Replayed(tuple(replies), Timings(spans, self.slots), self._pace(times[-1]) / self._pace(0))

    def attainment(self, times, replicas):
        draw = random.Random(0)
        shares = [[] for _ in range(replicas)]
        for time in times:
            draw.choice(shares).append(time)
        return np.mean([wait <= self.limit for share in shares for wait in self._waits(share)])

    def _pace(self, time):
        return self.pace if time >= self.slows_at else 1

    def _span(self, batch, pace):
        return BusySpan(0.4 * pace, 40, 40 * batch, 1600 * batch)

    def _waits(self, times):
        free = [0.0] * self.slots
        for time in times:
            start = max(time, free[0])
            heapq.heapreplace(free, start + 0.5 * self._pace(start))
            yield start + 0.1 * self._pace(start) - time
