"""Runs work on a cluster. Each build or run goes to a node that can do it, after its inputs are copied there."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.privacy.private_files import append_privately
from tuner.study.problem import Problem
from tuner.study.setup import Platform
from tuner.workers.cluster import on_node
from tuner.workers.cluster.demand import Choice, most_devices_per_run
from tuner.workers.cluster.survey import Member, Survey
from tuner.workers.cluster.transfer import NodeHome, call, parcel_of_entry, send
from tuner.workers.placement import Node, NoNodeError, Placement, WorkNeed
from tuner.workers.ray_adapter import free_resources
from tuner.workers.remote import NodeLostError, WorkerLostError
from tuner.workers.tasks import Built, already_built
from tuner.workers.work import BuildWork, Done, Work

_FORWARDED = ("HF_TOKEN", "HF_ENDPOINT")


# Keeps the list of the nodes that a running study works on, as they come and go, and asks for those that it lacks.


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

    def await_node(self, need: WorkNeed) -> str | None:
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
        is_costly = is_new and changes and member.resource and member.devices and self._survey.demand.can_scale_up()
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


class ClusterSite:
    def __init__(self, problem: Problem, survey: Survey, on_note: Callable[[str], None]) -> None:
        self._survey, self._remote, self._roster = survey, survey.remote, Roster(problem, survey, on_note)
        self._entry_locks = defaultdict[tuple[str | None, str], threading.Lock](threading.Lock)
        self._placement = Placement(problem, self._roster.nodes, self._roster.await_node)

    @property
    def capacity(self) -> int:
        return self._placement.capacity

    def start(self) -> None:
        """The cluster was joined when it was surveyed."""

    def interrupt(self) -> None:
        self._remote.close()

    def perform(self, work: Work[Done]) -> Done:
        done: Any = self._build(work) if isinstance(work, BuildWork) else self._on_a_node(work)[0]
        return done  # type: ignore[no-any-return]

    def keep(self, entries: Collection[str]) -> None:
        with contextlib.suppress(WorkerLostError):  # the export builds a lost entry again
            self._bring(entries, self._survey.driver)

    def _build(self, work: BuildWork) -> Built:
        with self._entry_locks["anywhere", work.entry]:  # trials that need the same entry build it once
            for place in self._holdings([work.entry]):
                with contextlib.suppress(WorkerLostError):
                    if found := call(self._remote, place, already_built, place.cache, work.step, work.entry):
                        return found  # type: ignore[no-any-return]
            built, node = self._on_a_node(work)
            most = max(other.machine.memory_bytes for other in self._roster.nodes() or [node])
            is_too_small = built.failure and built.failure.kind == Outcome.HOST_OOM and node.machine.memory_bytes < most
            if is_too_small and not work.devices:
                with contextlib.suppress(NoNodeError):  # the larger node has gone
                    return self._on_a_node(replace(work, memory_bytes=most))[0]
            return built

    def _on_a_node(self, work: Work[Done]) -> tuple[Done, Node]:
        held = {place.node: len(entries) for place, entries in self._holdings(work.inputs.values()).items()}

        def preference(node: Node) -> tuple[bool, int, int]:
            return self._is_unclaimed(node.id, work), held.get(node.id, 0), node.machine.memory_bytes

        with self._placement.take(WorkNeed(work.devices, work.memory_bytes), preference) as node:
            member = self._roster.members[node.id]
            self._bring(work.inputs.values(), member.place)
            variables = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
            spared = [packed.entry for packed in (self._survey.files.folder, self._survey.files.model) if packed]
            arguments = (self._moved(work, member.place), member.resource, variables, spared)
            claim = self._survey.claims.for_work(work.devices, member.resources)
            try:
                done, log = self._remote.work(node.id, claim, on_node.perform, *arguments)
            except WorkerLostError:
                self._remote.check_not_lost(node.id)
                raise
        # A full disk must not cost the measurement.
        with contextlib.suppress(OSError), append_privately(work.log) as file:
            file.write(f"# on {member.place.name}\n".encode() + log)
        if done.failure:  # a node that is shut down kills the command, which looks like the config's crash
            self._remote.check_not_lost(node.id)
        return done, node

    def _moved(self, work: Work[Done], place: NodeHome) -> Work[Done]:
        files, model = self._survey.files, work.study.model
        with self._entry_locks[place.node, "local files"]:
            folder = self._survey.unpack(files.folder, place)
            if model and files.model:
                model = replace(model, location=str(self._survey.unpack(files.model, place)))
        return replace(work, home=place.home, study=work.study.updated(folder=str(folder), model=model))

    def _is_unclaimed(self, node: str, work: Work[Any]) -> bool:
        claim = self._survey.claims.for_work(work.devices, self._roster.members[node].resources)
        free = free_resources(node)
        return all(free.get(resource, 0) >= amount for resource, amount in claim.items())

    def _bring(self, entries: Collection[str], destination: NodeHome) -> None:
        for entry in entries:
            with self._entry_locks[destination.node, entry]:
                if call(self._remote, destination, on_node.intact, destination.cache, [entry]):
                    continue
                for source in self._holdings([entry]):
                    if parcel := call(self._remote, source, parcel_of_entry, source.cache, entry):
                        send(self._remote, parcel, source, destination, entry)
                        break
                else:
                    raise NodeLostError(f"no node has {entry} any more")

    def _holdings(self, entries: Collection[str]) -> dict[NodeHome, set[str]]:
        """Finds which of these cache entries each place has. Places with none are left out."""
        if not (entries := list(entries)):
            return {}
        driver, places = self._survey.driver, {n.id: self._roster.members[n.id].place for n in self._roster.nodes()}
        asked = {place: self._remote.submit(n, on_node.cached, place.cache, entries) for n, place in places.items()}
        found = {}
        for place, reference in asked.items():
            with contextlib.suppress(WorkerLostError):
                found[place] = self._remote.result(reference, place.node)
        found[driver] = on_node.cached(driver.cache, entries)
        return {place: held for place, held in found.items() if held}
