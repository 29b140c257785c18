"""A process with its descendants."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import psutil

_Value = TypeVar("_Value")


class ProcessFamily:
    """Iterates over the root and then the descendants, as of the latest `refresh`."""

    def __init__(self, pid: int) -> None:
        self.root = psutil.Process(pid)
        self.descendants: list[psutil.Process] = []

    def __iter__(self) -> Iterator[psutil.Process]:
        return iter([self.root, *self.descendants])

    def refresh(self) -> None:
        """Adds the new descendants, and keeps those that were orphaned. It reads all of /proc, so call it seldom."""
        with contextlib.suppress(psutil.Error):
            self.descendants = [member for member in self.descendants if member.is_running()]
            self.descendants = list({*self.descendants, *self.root.children(recursive=True)})

    def proportional_bytes(self) -> int:
        """Resident memory, with shared pages counted once. It walks the page tables, which is slow."""
        return sum(member.pss for member in for_each(self, psutil.Process.memory_full_info).values())

    def has_living_descendants(self) -> bool:
        return any(for_each(self.descendants, _is_alive).values())


def for_each(processes: Iterable[psutil.Process], action: Callable[[psutil.Process], _Value]) -> dict[int, _Value]:
    """The action's results by process id. A process that has ended, or that refuses access, is left out."""
    results = {}
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            results[process.pid] = action(process)
    return results


def _is_alive(process: psutil.Process) -> bool:
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
