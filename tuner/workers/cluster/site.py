"""Runs work on a cluster. Each build or run goes to a node that can do it, after its inputs are copied there."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.privacy.private_files import append_privately
from tuner.study.problem import Problem
from tuner.workers.cluster import on_node
from tuner.workers.cluster.roster import Roster
from tuner.workers.cluster.survey import Survey
from tuner.workers.cluster.transfer import Place, call, parcel_of_entry, send
from tuner.workers.placement import Need, Node, NoNodeError, Placement
from tuner.workers.ray_adapter import free_resources
from tuner.workers.remote import NodeLostError, WorkerLostError
from tuner.workers.tasks import Built, already_built
from tuner.workers.work import BuildWork, Done, Work

_FORWARDED = ("HF_TOKEN", "HF_ENDPOINT")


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

        with self._placement.take(Need(work.devices, work.memory_bytes), preference) as node:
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

    def _moved(self, work: Work[Done], place: Place) -> Work[Done]:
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

    def _bring(self, entries: Collection[str], destination: Place) -> None:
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

    def _holdings(self, entries: Collection[str]) -> dict[Place, set[str]]:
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
