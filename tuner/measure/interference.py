"""Measures the share of a device that other work takes while a supervised run is timed."""

import contextlib
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from compile_backends.devices import nvidia
from search_spaces.machine import usable_cores
from tuner.measure.process_family import for_each

_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")  # the kernel rounds CPU times to this
_SHORTEST_SECONDS = 0.1  # over less time, that rounding hides the answer
_CPU_STAT_FILES = (Path("/sys/fs/cgroup/cpu.stat"), Path("/sys/fs/cgroup/cpu/cpu.stat"))
_NOTABLE_WAIT = 0.05


class Meter(ABC):
    """Keeps a running total of the device time lost, so that any part of the run can be asked about afterwards."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._totals: list[float] = []

    def sample(self, family: Iterable[psutil.Process]) -> None:
        """`family` is the run's own processes."""
        if (total := self._lost_seconds(family)) is not None:
            self._times.append(time.monotonic())
            self._totals.append(total)

    def share(self, start: float | None = None, end: float | None = None) -> float | None:
        """The share lost between these times of `time.monotonic()`; by default, in the whole run."""
        if not self._times:
            return None
        start, end = np.clip([start or 0, end or self._times[-1]], self._times[0], self._times[-1]).tolist()
        if not start or not end or end - start < _SHORTEST_SECONDS:
            return None
        before, after = np.interp([start, end], self._times, self._totals).tolist()
        return round(min(max(float(after - before - _TICK_SECONDS) / (end - start), 0), 1), 3)

    @abstractmethod
    def _lost_seconds(self, family: Iterable[psutil.Process]) -> float | None:
        """A running total, from any origin. None if it cannot be known."""


class CpuMeter(Meter):
    """Other processes' time on the cores that we may use, the hypervisor's steal, and a cgroup's throttling."""

    def __init__(self) -> None:
        super().__init__()
        self._cpus = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        self._cores = usable_cores()
        self._own: dict[int, float] = {}  # the last CPU time seen of each process, which may since have ended

    def _lost_seconds(self, family: Iterable[psutil.Process]) -> float | None:
        with_reaped = 0.0
        for pid, times in for_each(family, lambda member: member.cpu_times()).items():
            self._own[pid] = times.user + times.system
            with_reaped += self._own[pid] + times.children_user + times.children_system
        if not (busy := self._busy_seconds()):  # some sandboxes report only zeros
            return None
        others = busy - max(with_reaped, sum(self._own.values()))
        return others / len(self._cpus) + _throttled_seconds() / self._cores

    def _busy_seconds(self) -> float:
        """Time that is not idle. The kernel measures idle time exactly, and only samples the other kinds."""
        # psutil lists the CPUs without their numbers, so it would misplace those after one that is offline.
        rows = [row for row in map(str.split, Path("/proc/stat").read_text().splitlines()) if row[0] in self._cpus]
        idle = sum(int(row[4]) + int(row[5]) for row in rows) * _TICK_SECONDS
        return idle and time.monotonic() * len(rows) - idle


def _throttled_seconds() -> float:
    for file in _CPU_STAT_FILES:
        with contextlib.suppress(OSError):
            if found := re.search(r"throttled_(usec|time) (\d+)", file.read_text()):
                return int(found[2]) / (1e6 if found[1] == "usec" else 1e9)
    return 0


class AcceleratorMeter(Meter):
    """The time that the run waits for a host core, as beside a compile, and whatever NVIDIA's driver reports."""

    def __init__(self, nvidia_ids: str | None) -> None:
        super().__init__()
        self._cards = _NvidiaCards(nvidia_ids.replace(" ", "").split(",")) if nvidia_ids else None
        self._waits: dict[int, float] = {}
        self._on_cards = 0.0

    def share(self, start: float | None = None, end: float | None = None) -> float | None:
        share = super().share(start, end)
        # A quiet host says nothing about the device's other clients.
        return share if (self._cards and self._cards.has_answered) or (share or 0) > _NOTABLE_WAIT else None

    def _lost_seconds(self, family: Iterable[psutil.Process]) -> float:
        self._waits |= for_each(family, _seconds_waited_for_a_core)
        if self._cards and self._times:
            self._on_cards += self._cards.share_taken(set(self._waits)) * (time.monotonic() - self._times[-1])
        return self._on_cards + max(self._waits.values(), default=0)


def _seconds_waited_for_a_core(process: psutil.Process) -> float:
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9  # psutil lacks this figure


class _NvidiaCards:
    """Asks in the background, because a driver may take a second to answer."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.has_answered = False
        self._ids = ids
        self._thread = ThreadPoolExecutor(1)
        self._asked: Future[tuple[dict[int, float], float | None]] | None = None
        self._share = 0.0
        self._earlier_clients = nvidia.clients(ids)

    def share_taken(self, own: set[int]) -> float:
        """By the latest answer: the other clients' use of the card, plus the clock speed lost to throttling."""
        if self._asked and not self._asked.done():
            return self._share
        if self._asked:
            use, slowdown = self._asked.result()
            self.has_answered |= slowdown is not None
            # In a container the process ids are the host's, so only earlier clients are known to be others.
            others = use.keys() - own if use.keys() & own else self._earlier_clients
            self._share = min(sum(use.get(pid, 0) for pid in others) + (slowdown or 0), 1)
        self._asked = self._thread.submit(lambda: (nvidia.use_by_process(self._ids), nvidia.slowdown(self._ids)))
        return self._share
