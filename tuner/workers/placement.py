"""Shares nodes among one study's builds and runs. The locks on each host keep different studies apart."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from search_spaces.errors import TunerError
from search_spaces.machine import Machine
from search_spaces.units import format_size
from tuner.study.problem import Problem, configs_of_each_width

_POLL_SECONDS = 0.5
_CORES_PER_BUILD = 2


class NoNodeError(TunerError):
    """No node can do a piece of work, and none is coming."""


@dataclass(frozen=True)
class Node:
    id: str
    machine: Machine
    devices: int  # how many the study may run on; a node with none only builds

    @property
    def build_slots(self) -> int:
        return max(1, self.machine.cores // _CORES_PER_BUILD)


@dataclass(frozen=True, eq=False)
class WorkNeed:
    devices: int  # 0 for a build
    memory_bytes: int = 0

    def is_met_by(self, node: Node) -> bool:
        return node.devices >= self.devices and node.machine.memory_bytes >= self.memory_bytes


class Placement:
    def __init__(
        self,
        problem: Problem,
        nodes: Callable[[], Sequence[Node]],
        await_node: Callable[[WorkNeed], str | None] = lambda _: "",
    ) -> None:
        """`nodes` returns the nodes that are alive now. It may raise, which ends any wait for one.

        `await_node` is called when none of them can meet a need. It returns None once one can, or else the reason.
        """
        self._nodes, self._await_node, self._on_cpu = nodes, await_node, problem.device.is_cpu
        configs = configs_of_each_width(problem.space) or [problem.record.baseline]
        self._fewest_devices = min(map(problem.devices_for, configs))
        self._change = threading.Condition()
        self._taken: dict[WorkNeed, str] = {}
        self._waiting_runs: list[WorkNeed] = []

    @property
    def capacity(self) -> int:
        """The number of trials that keeps the nodes busy. More would only be proposed from fewer results."""
        nodes = self._nodes()
        if not (runs := sum(node.devices // self._fewest_devices for node in nodes)):
            return max(1, sum(node.build_slots for node in nodes))
        # On a CPU a compile would disturb a run. On other devices the next trial compiles during the run.
        return runs + sum(not (node.devices and self._on_cpu) for node in nodes)

    @contextmanager
    def take(self, need: WorkNeed, preference: Callable[[Node], Any] = lambda _: 0) -> Iterator[Node]:
        """Waits for a node with room, and takes the one whose `preference` is highest."""
        with self._change:
            self._waiting_runs += [need] if need.devices else []
        try:
            yield self._wait_for_room(need, preference)
        finally:
            with self._change:
                self._taken.pop(need, None)
                self._stop_waiting(need)

    def _wait_for_room(self, need: WorkNeed, preference: Callable[[Node], Any]) -> Node:
        while True:
            able = list(filter(need.is_met_by, self._nodes()))
            if not able and (reason := self._await_node(need)) is not None:
                wanted = f"{need.devices} of the study's devices" if need.devices else "the study's toolchain"
                memory = f" and {format_size(need.memory_bytes)} of RAM" if need.memory_bytes else ""
                raise NoNodeError(f"no node has {wanted}{memory}{reason and f' ({reason})'}; add one, and resume")
            with self._change:
                if free := [node for node in able if self._has_room(node, need)]:
                    # A build prefers a node without devices, to leave the others free for runs.
                    node = max(free, key=lambda node: (bool(need.devices) or not node.devices, preference(node)))
                    self._taken[need] = node.id
                    self._stop_waiting(need)
                    return node
                self._change.wait(_POLL_SECONDS)

    def _stop_waiting(self, need: WorkNeed) -> None:
        self._waiting_runs = [other for other in self._waiting_runs if other is not need]
        self._change.notify_all()

    def _has_room(self, node: Node, need: WorkNeed) -> bool:
        there = [other for other, node_id in self._taken.items() if node_id == node.id]
        if need.devices and need is not self._waiting_runs[0]:  # in order, or small runs would starve a large one
            return False
        if self._on_cpu and node.devices:
            return not there and bool(need.devices or not self._waiting_runs)
        if need.devices:
            return sum(other.devices for other in there) + need.devices <= node.devices
        builds = [other.memory_bytes for other in there if not other.devices]
        return len(builds) < node.build_slots and sum(builds) + need.memory_bytes <= node.machine.memory_bytes
