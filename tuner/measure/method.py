"""How a study's configs are measured: in full batches, or under traffic. It is chosen once, by `method_of`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from compile_backends.base.command import Command
from compile_backends.base.interface import Backend, Folders
from compile_backends.base.outcome import Outcome
from compile_backends.harness import Report
from search_spaces.exam import ExamRequest
from search_spaces.knobs import Config
from search_spaces.timings import Timings, Turn
from search_spaces.traffic import Arrival
from storage.artifact_cache import ArtifactCache
from storage.trials import Purpose
from tuner.study.problem import Problem

Request = TypeVar("Request")


@dataclass(frozen=True)
class Repeat:
    """Marks a run of a config that has been measured before."""

    purpose: Purpose
    seed: int = 0  # chooses the requests of a served run; the trials all use 0, so that they see the same traffic
    capacity: float | None = None  # a served run's first reading, if this run is to confirm it in an open loop
    turns: tuple[Turn, ...] = ()  # the requests of a replay
    timings: Timings | None = None  # what is known of the server before that replay
    is_examined: bool = False  # its replies are checked again, with the server full
    seconds: float = math.inf  # about the most that a served run's timed part may take


@dataclass(frozen=True)
class Goal:
    """What the search wants of one run."""

    leader: float | None = None  # the throughput to beat
    repeat: Repeat | None = None
    exam: ExamRequest | None = None  # a method that has a server running takes it after the timed part
    give_up_below: float | None = None  # the run is cut short once this throughput is out of reach. None: never
    seconds: float = math.inf  # about the most that a served run's timed part may take

    @property
    def reuses_scores(self) -> bool:
        """Whether a server's cached perplexity may stand in for scoring it."""
        return not self.repeat or self.repeat.purpose != Purpose.CHECK


@dataclass(frozen=True)
class Workplace:
    """What a worker has for one run."""

    backend: Backend
    config: Config
    folders: Folders
    scratch: Path
    cache: ArtifactCache


@dataclass(frozen=True)
class PreparedRun:
    """The process that measures a config, and how to read what it leaves. The functions take its output."""

    command: Command
    read_report: Callable[[str], Report]  # raises OSError or ValueError if there is none
    after_failure: Callable[[Report, str], Report] = lambda report, _: report  # adds what the output still tells
    extra_seconds: float = 0  # allowed on top of `timeouts.run`
    extra_bytes: int = 0  # of the process's memory, what is not the config's
    is_timed: bool = True  # if not, it is not held to the study's memory limit
    outcomes: Mapping[int, Outcome] = field(default_factory=dict)  # by exit code, where the log names no cause
    arrivals: Sequence[Arrival] = ()  # the requests that it sends, which its output may quote


class Method(ABC, Generic[Request]):
    @abstractmethod
    def request(self, problem: Problem, config: Config, goal: Goal) -> Request:
        """In the driver: what a worker is asked to measure."""

    @abstractmethod
    def prepare(self, place: Workplace, request: Request) -> AbstractContextManager[PreparedRun]:
        """In the worker: holds what the run needs, for as long as it lasts."""
