"""Runs work on this machine. Ray starts with the first build or run, so a study with neither never waits for it."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack

from search_spaces.machine import Machine
from search_spaces.units import format_size
from tuner.study.problem import Problem
from tuner.workers.placement import Node, Placement, WorkNeed
from tuner.workers.ray_adapter import check_embedded_ray, embedded_ray
from tuner.workers.remote import Remote, WorkerLostError
from tuner.workers.work import Done, Work


class LocalSite:
    def __init__(self, problem: Problem, on_exit: ExitStack, on_activity: Callable[[str], None]) -> None:
        self._problem, self._on_exit, self._on_activity = problem, on_exit, on_activity
        devices = 0 if problem.record.compile_only else min(problem.device.count, len(problem.toolchain.devices))
        self._node = Node("local", Machine.here(), min(devices, 1) if problem.device.is_cpu else devices)
        self._remote: Remote | None = None
        self._placement = Placement(problem, self._nodes)

    @property
    def capacity(self) -> int:
        return self._placement.capacity

    def start(self) -> None:
        if not self._remote:
            self._fetch_weights()
            self._on_activity("starting Ray")
            self._remote = Remote(self._on_exit.enter_context(embedded_ray(self.capacity)))

    def perform(self, work: Work[Done]) -> Done:
        assert self._remote
        # There is no larger machine to turn to, so a build that may not fit is tried, alone.
        with self._placement.take(WorkNeed(work.devices, min(work.memory_bytes, self._node.machine.memory_bytes))):
            try:
                done: Done = self._remote.work(None, {"CPU": 1}, work)
            except WorkerLostError:
                check_embedded_ray()
                raise
        return done

    def keep(self, entries: Collection[str]) -> None:
        """Local builds are already in the driver's cache."""

    def interrupt(self) -> None:
        if self._remote:
            self._remote.close()

    def _nodes(self) -> Sequence[Node]:
        if self._remote:
            self._remote.check_open()
        return [self._node]

    def _fetch_weights(self) -> None:
        model, backend = self._problem.record.model, self._problem.backend
        is_used = backend.needs_model and not self._problem.record.compile_only  # compiling needs only the config
        if model and is_used and (size := model.bytes_to_download()):
            self._on_activity(f"downloading {model.location} ({format_size(size)})")
            model.folder()
            backend.check_weights()
