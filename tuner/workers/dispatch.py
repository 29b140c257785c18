"""Moves jobs forward. A job is a generator that yields calls, and is sent each one's result from a worker."""

from collections.abc import Callable, Collection, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

from tuner.workers.remote import WorkerLostError
from tuner.workers.work import Done, Work

Result = TypeVar("Result")
_MOST_THREADS = 256
_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Assignment:
    activity: str  # what the progress display shows
    function: Work[Any]


Job = Generator[Assignment, Any, Result]  # WorkerLostError may be thrown into it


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


class Dispatcher(Generic[Result]):
    def __init__(self, site: WorkSite, on_call: Callable[[str], None]) -> None:
        self._site, self._on_call = site, on_call
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._waiting: dict[Future[Any], Job[Result]] = {}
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
    def has_room(self) -> bool:
        return not self._finished and len(self._waiting) < self._site.capacity

    def submit(self, job: Job[Result]) -> None:
        self._advance(job, job.send, None)

    def next_result(self) -> Result:
        while not self._finished:
            done, _ = wait(self._waiting, _POLL_SECONDS, FIRST_COMPLETED)
            # Errors are handled last, so that finished measurements are recorded before an error ends the study.
            if future := min(done, key=lambda future: future.exception() is not None, default=None):
                job = self._waiting.pop(future)
                try:
                    result = future.result()
                except WorkerLostError as error:
                    self._advance(job, job.throw, error)
                else:
                    self._advance(job, job.send, result)
        return self._finished.pop(0)

    def keep(self, entries: Collection[str]) -> None:
        """Starts copying these cache entries into the driver's cache, in the background."""
        self._copies.append(self._threads.submit(self._site.keep, entries))

    def finish_keeping(self) -> None:
        for copy in self._copies:
            copy.result()

    def _advance(self, job: Job[Result], resume: Callable[[Any], Assignment], value: Any) -> None:
        try:
            call = resume(value)
        except StopIteration as end:
            self._finished.append(end.value)
            return
        self._site.start()
        self._on_call(call.activity)
        self._waiting[self._threads.submit(self._site.perform, call.function)] = job
