"""Moves jobs forward. A job is a generator that yields calls, and is sent each one's result from a worker."""

import math
import time
from collections.abc import Callable, Collection, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

from tuner.measure.stage import stage_of
from tuner.workers.deadline import OutOfTimeError, deadline
from tuner.workers.remote import WorkerLostError
from tuner.workers.work import Done, Work

Result = TypeVar("Result")
_MOST_THREADS = 256
_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Assignment:
    label: str  # whose work it is, and
    activity: str  # what is done, for the progress display
    function: Work[Any]


Job = Generator[Assignment, Any, Result]  # WorkerLostError and OutOfTimeError may be thrown into it


class WorkSite(Protocol):
    """Where work is done: this machine, or a cluster."""

    @property
    def capacity(self) -> int: ...

    def start(self) -> None:
        """Prepares the site. It is called on the main thread before each build or run."""

    def perform(self, work: Work[Done]) -> Done:
        """Does the work and waits for its result. Each call has a thread of its own."""

    def keep(self, entries: Collection[str]) -> None:
        """Copies these cache entries into the driver's own cache, if any node still has them."""

    def interrupt(self) -> None:
        """Makes every waiting `perform` and `keep` return or raise."""


@dataclass
class _Waiting(Generic[Result]):
    job: Job[Result]
    deadline: float
    assignment: Assignment
    since: float  # a Unix time
    stage: str = ""  # the latest that was shown


class Dispatcher(Generic[Result]):
    def __init__(self, site: WorkSite, on_call: Callable[[str], None]) -> None:
        self._site, self._on_call = site, on_call
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._waiting: dict[Future[Any], _Waiting[Result]] = {}
        self._finished: list[Result] = []
        self._copies: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._site.interrupt()
        self._threads.shutdown(cancel_futures=True)

    @property
    def is_idle(self) -> bool:
        return not self._waiting and not self._finished

    @property
    def capacity(self) -> int:
        return max(self._site.capacity, 1)

    @property
    def has_room(self) -> bool:
        return not self._finished and len(self._waiting) < self._site.capacity

    def submit(self, job: Job[Result], seconds: float = math.inf) -> None:
        """After `seconds`, the job's work is stopped."""
        self._advance(job, time.monotonic() + seconds, job.send, None)

    def next_result(self) -> Result:
        while not self._finished:
            done, _ = wait(self._waiting, _POLL_SECONDS, FIRST_COMPLETED)
            # Errors are handled last, so that finished measurements are recorded before an error ends the study.
            if future := min(done, key=lambda future: future.exception() is not None, default=None):
                waiting = self._waiting.pop(future)
                try:
                    result = future.result()
                except (WorkerLostError, OutOfTimeError) as error:
                    self._advance(waiting.job, waiting.deadline, waiting.job.throw, error)
                else:
                    self._advance(waiting.job, waiting.deadline, waiting.job.send, result)
            else:
                self._show_stages()
        return self._finished.pop(0)

    def keep(self, entries: Collection[str]) -> None:
        """Starts copying these cache entries into the driver's cache, in the background."""
        self._copies.append(self._threads.submit(self._site.keep, entries))

    def finish_keeping(self) -> None:
        for copy in self._copies:
            copy.result()

    def _advance(self, job: Job[Result], until: float, resume: Callable[[Any], Assignment], value: Any) -> None:
        try:
            call = resume(value)
        except StopIteration as end:
            self._finished.append(end.value)
            return
        if time.monotonic() >= until:
            self._advance(job, until, job.throw, OutOfTimeError())
            return
        self._site.start()
        self._on_call(f"{call.label}: {call.activity}")
        waiting = _Waiting(job, until, call, time.time())
        self._waiting[self._threads.submit(self._perform, call.function, until)] = waiting

    def _perform(self, work: Work[Done], until: float) -> Done:
        with deadline(until):
            return self._site.perform(work)

    def _show_stages(self) -> None:
        for waiting in self._waiting.values():
            stage = stage_of(waiting.assignment.function.log, waiting.since)
            if stage and stage != waiting.stage:
                waiting.stage = stage
                self._on_call(f"{waiting.assignment.label}: {stage}")
