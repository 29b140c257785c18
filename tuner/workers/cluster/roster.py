"""Keeps the list of the nodes that a running study works on, as they come and go, and asks for those that it lacks."""

import threading
from collections.abc import Callable, Sequence

from tuner.study.problem import Problem
from tuner.study.setup import Platform
from tuner.workers.cluster.claims import Choice, most_devices_per_run
from tuner.workers.cluster.survey import Member, Survey
from tuner.workers.placement import Need, Node


class Roster:
    def __init__(self, problem: Problem, survey: Survey, on_note: Callable[[str], None]) -> None:
        self._problem, self._survey, self._on_note = problem, survey, on_note
        self.members: dict[str, Member] = {}  # every node that has been a member, by its id
        self._width = 0 if problem.record.compile_only else most_devices_per_run(problem.definition, problem.backend)
        self._in_use: set[str] = set()
        self._told: set[str] = set()
        self._lock = threading.Lock()

    def nodes(self) -> Sequence[Node]:
        self._survey.remote.check_open()
        with self._lock:
            nodes = [node for member in self._survey.members() if (node := self._node(member))]
            for name, reason in self._survey.refused.items():
                self._tell(f"not using {name}: {reason}")
            if (in_use := {node.id for node in nodes}) != self._in_use:
                for node_id in self._in_use - in_use:
                    self._survey.demand.note_lost_node()
                    self._tell(f"{self.members[node_id].place.name} is leaving or has gone; its work is done elsewhere")
                self._in_use = in_use
                self._ask_for_the_rest(nodes)
        return nodes

    def await_node(self, need: Need) -> str | None:
        """Waits for a node that meets the need. Returns the reason if none came."""
        # A node that can run can also build, so a study that has lost all its nodes asks only for that.
        devices = self._width if need.devices or not need.memory_bytes or not self.nodes() else 0
        choices = self._choices(max(devices, need.devices), 0 if devices else need.memory_bytes)
        return self._survey.demand.wait(
            choices, lambda: any(map(need.is_met_by, self.nodes())), self._on_note, is_needed=True
        )

    def _ask_for_the_rest(self, nodes: Sequence[Node]) -> None:
        """Asks for the study's `count` of devices. While it has none at all, `await_node` does the asking."""
        missing, device = 0, self._problem.device
        if not device.is_cpu and any(node.devices for node in nodes):
            runs = device.count // self._width
            runs = min(runs, self._problem.definition.budget.trial_limit or runs)
            missing = runs - sum(node.devices // self._width for node in nodes)
        self._survey.demand.ask_for_more(self._choices(self._width), missing)

    def _choices(self, devices: int, memory_bytes: int = 0) -> list[Choice]:
        return self._survey.claims.choices(devices, self._problem.record.machine.accelerator, memory_bytes)

    def _node(self, member: Member) -> Node | None:
        problem, node_id, name = self._problem, member.place.node, member.place.name
        assert node_id
        is_new, self.members[node_id] = node_id not in self.members, member
        if not is_new and node_id not in self._in_use:
            return None
        changes = "; ".join(map(str, member.differences_from(Platform.of(problem.record), problem.device)))
        # Building on devices of another kind would keep an autoscaler from giving them back.
        is_costly = is_new and changes and member.resource and member.devices and self._survey.demand.is_heard()
        if is_costly or not problem.backend.can_build_with(member.platform.toolchain, problem.toolchain):
            self._tell(f"not using {name}: {changes}")
            self._survey.remote.release(node_id)
            return None
        if changes and member.devices:
            self._tell(f"only building on {name}: {changes}")
        elif is_new and self._in_use:
            self._tell(f"{name} has joined")
        devices = 0 if changes or problem.record.compile_only else member.devices
        return Node(node_id, member.platform.machine, min(devices, 1) if problem.device.is_cpu else devices)

    def _tell(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            self._on_note(note)
