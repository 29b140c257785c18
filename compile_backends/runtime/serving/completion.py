"""The sequences that are generated, and the queue that hands them from the server's thread to the engine's."""

from __future__ import annotations

import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from compile_backends.runtime.serving.engine import Job, Sampler
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.logprobs import Logprobs
from compile_backends.runtime.serving.structure import Structure
from compile_backends.runtime.serving.text import Transcriber

ABANDONED = "abandoned"


@dataclass(eq=False)
class Completion:
    """The `Job` that engines are given. It keeps only tokens, which a `Reader` turns into text at the client's pace."""

    prompt: Sequence[int]
    max_tokens: int
    new_transcriber: Callable[[], Transcriber]
    stop_tokens: Collection[int]
    stop_finder: Transcriber | None = None  # only a request with stop strings needs its text on the engine's thread
    sampler: Sampler | None = None
    scores: Logprobs | None = None  # the sampler adds a row for each token, if the request wants logprobs
    structure: Structure | None = None  # its sampler then keeps to the grammar
    prefix_scope: bytes = b""
    listener: Callable[[], object] = lambda: None  # is called after each token, and when the completion is abandoned
    echo: str = ""  # goes before the generated text
    tokens: array[int] = field(default_factory=lambda: array("i"))
    generated: int = 0
    reused_tokens: int = 0
    finish_reason: str | None = None
    failure: RequestError | None = None  # why it was abandoned, if its grammar failed
    arrived_at: float = field(default_factory=time.monotonic)
    first_token_at: float = 0
    last_token_at: float = 0

    @property
    def finished(self) -> bool:
        return self.finish_reason is not None

    def add(self, token: int) -> None:
        if self.finished:
            return
        self.last_token_at = time.monotonic()
        self.first_token_at = self.first_token_at or self.last_token_at
        self.tokens.append(token)
        if reason := self._reason_to_end(token):
            self.finish_reason = reason
        self.generated += 1  # last, so that another thread never reads the final token without its reason
        self.listener()

    def abandon(self, failure: RequestError | None = None) -> None:
        """Ends the completion because its client has left, or the engine or its grammar has failed."""
        if not self.finished:
            self.failure = failure
            self.finish_reason = ABANDONED
            self.listener()

    def _reason_to_end(self, token: int) -> str | None:
        if token in self.stop_tokens:
            return "stop"
        is_full = len(self.tokens) == self.max_tokens
        if self.stop_finder:
            self.stop_finder.add(token, last=is_full)
            if self.stop_finder.has_stopped:
                return "stop"
        return "length" if is_full else None


class Reader:
    """Reads a completion's text token by token, from any thread."""

    def __init__(self, completion: Completion) -> None:
        self.completion = completion
        self.position = 0  # the tokens that have been read
        self.finish_reason: str | None = None  # is set once the last token has been read
        self._transcriber = completion.new_transcriber()

    @property
    def has_more(self) -> bool:
        return self.position < self.completion.generated

    def read(self) -> str:
        """Returns the text that the next token adds, which may be none."""
        completion = self.completion
        token = completion.tokens[self.position]
        reason = completion.finish_reason
        self.position += 1
        if reason != ABANDONED and self.position == len(completion.tokens):
            self.finish_reason = reason
        is_text = token not in completion.stop_tokens
        return self._transcriber.add(token if is_text else None, last=self.finish_reason is not None)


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
