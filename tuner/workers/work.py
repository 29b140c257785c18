"""What a trial asks of a worker. It names cache entries, not folders, so that it can be done on any node."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from compile_backends.base.interface import Folders
from search_spaces.knobs import Config
from storage.artifact_cache import ArtifactCache
from storage.home import Home
from storage.records import StudyRecord
from tuner.study.problem import Problem
from tuner.study.quality.gate import all_steps
from tuner.workers.tasks import Built, Ran, Tasks

Done = TypeVar("Done", Built, Ran)


def tasks_for(problem: Problem, home: Home, config: Config, log: Path) -> Tasks:
    timeouts, backend = problem.definition.timeouts, problem.backend
    return Tasks(
        backend=backend,
        cache=ArtifactCache(home.cache),
        log=log,
        devices=problem.devices_for(config),
        memory_limit=problem.record.run_memory_limit,
        compile_timeout=timeouts.compile or backend.compile_timeout_seconds,
        run_timeout=problem.run_timeout,
    )


@dataclass(frozen=True, kw_only=True)
class Work(ABC, Generic[Done]):
    study: StudyRecord
    home: Home
    log: Path
    config: Config
    inputs: Mapping[str, str] = field(default_factory=dict)  # the cache entry of each step that it builds on
    devices: int = 0  # how many devices it holds
    memory_bytes: int = 0  # host RAM that it needs; 0 if unknown
    granted: Sequence[str] = ()  # the devices' ids, where Ray has chosen them
    pause_seconds: float = 0

    def __call__(self) -> Done:
        time.sleep(self.pause_seconds)
        problem = Problem.of(self.study)
        tasks = tasks_for(problem, self.home, self.config, self.log)
        folders = {step: self.home.cache / entry for step, entry in self.inputs.items()}
        with tasks.cache.using(self.inputs.values()):
            return self._do(problem, replace(tasks, granted=self.granted), folders)

    @abstractmethod
    def _do(self, problem: Problem, tasks: Tasks, folders: Folders) -> Done: ...


@dataclass(frozen=True, kw_only=True)
class BuildWork(Work[Built]):
    step: str
    entry: str

    def _do(self, problem: Problem, tasks: Tasks, folders: Folders) -> Built:
        # Steps hold the paths of the machine that made them, so they are made again here.
        steps = all_steps(problem, self.config)
        return tasks.build({self.entry: next(step for step in steps.values() if step.name == self.step)}, folders)


@dataclass(frozen=True, kw_only=True)
class RunWork(Work[Ran]):
    request: object  # as the study's method has made it
    patience_seconds: float = 0  # how long to wait for a quiet machine

    def _do(self, problem: Problem, tasks: Tasks, folders: Folders) -> Ran:
        return replace(tasks, patience_seconds=self.patience_seconds).run(self.config, folders, self.request)
