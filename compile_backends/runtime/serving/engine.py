"""What `run.py` needs of a backend: a module whose `load(folder, config, capacity)` returns an `Engine`.

`load` ends with `sys.exit(reason)` on a machine that the export was not built for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from compile_backends import harness

Sampler = Callable[[Any], int]  # takes one sequence's logits as a numpy vector, and returns its next token


@dataclass(frozen=True)
class Capacity:
    """The size of an engine's KV cache. It is the tuned size, except that `generate` asks for just its one prompt."""

    batch_size: int
    max_context: int


@dataclass(frozen=True)
class CacheUse:
    """The state of a paged KV cache, for the server's metrics."""

    fraction: float  # of the pages that running sequences hold
    preemptions: int  # how often a sequence has had to give up its pages


class Job(Protocol):
    """One sequence to generate. Its prompt and `max_tokens` together fit the engine's `longest_sequence`."""

    prompt: Sequence[int]
    max_tokens: int
    sampler: Sampler | None  # None asks for the likeliest token
    reused_tokens: int  # the engine sets this to the number of prompt tokens that it found in its cache
    prefix_scope: bytes  # a job may reuse only what jobs with the same scope have computed

    @property
    def finished(self) -> bool:
        """True after the last token, or at any moment once the client has left."""

    def add(self, token: int) -> None:
        """Takes the next token. Does nothing once the job has finished."""


class Jobs(Protocol):
    def take(
        self, count: int, *, patience_seconds: float = 0, fit: Callable[[Sequence[Job]], bool] | None = None
    ) -> list[Job]:
        """Returns up to `count` waiting jobs, oldest first, and perhaps none.

        An engine with static batches can wait `patience_seconds` for the batch to fill. Jobs after the first are
        added only while `fit` accepts the batch.
        """


class Engine(Protocol):
    """An engine is loaded and run on the main thread, as it is in a trial."""

    longest_sequence: int  # the tokens that one sequence can have if it gets the whole KV cache

    def run(self, jobs: Jobs) -> None:
        """Takes jobs whenever it has room, and returns when all that it took have finished. It is then called again."""

    def cache_use(self) -> CacheUse | None:
        """Is called from the HTTP thread. Returns None if the cache has no pages."""

    def bench(self, request: harness.Request) -> harness.Report:
        """Times full batches, as a trial does."""
