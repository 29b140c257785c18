"""Hands completions from the server's thread to the engine's."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from compile_backends.runtime.serving.completion import Completion
from compile_backends.runtime.serving.engine import Job
from compile_backends.runtime.serving.errors import RequestError


class JobQueue:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity  # the most unfinished completions, running or waiting
        self._waiting, self._taken = deque[Completion](), list[Completion]()
        self._changed = threading.Condition()
        self.closed = False

    def put(self, completions: Sequence[Completion]) -> None:
        """Queues all the completions, or raises RequestError and queues none."""
        with self._changed:
            self._forget_finished()
            if self.closed:
                raise RequestError("the server is shutting down", status=500)
            if len(self._waiting) + len(self._taken) + len(completions) > self.capacity:
                raise RequestError("the queue is full; try again shortly", status=429, code="queue_full")
            self._waiting += completions
            self._changed.notify()

    def wait(self, seconds: float) -> bool:
        """Waits up to `seconds` for a completion, and returns whether there is one to take."""
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._waiting), seconds)

    def take(
        self, count: int, *, patience_seconds: float = 0, fit: Callable[[Sequence[Job]], bool] | None = None
    ) -> list[Job]:
        batch: list[Job] = []
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) >= count, patience_seconds)
            self._forget_finished()
            while self._waiting and len(batch) < count and (not batch or not fit or fit([*batch, self._waiting[0]])):
                self._taken.append(self._waiting.popleft())
                batch.append(self._taken[-1])
        return batch

    def counts(self) -> tuple[int, int]:
        """Returns how many completions are running, and how many are waiting."""
        with self._changed:
            self._forget_finished()
            return len(self._taken), len(self._waiting)

    def close(self) -> None:
        """Abandons every unfinished completion, and refuses new ones."""
        with self._changed:
            self.closed = True
            for completion in (*self._taken, *self._waiting):
                completion.abandon()

    def _forget_finished(self) -> None:
        self._waiting = deque(completion for completion in self._waiting if not completion.finished)
        self._taken = [completion for completion in self._taken if not completion.finished]
