"""Decides which tokens of which sequences the server computes in its next step."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from compile_backends.iree.runtime.page_pool import PagedGeneration, PagePool
from compile_backends.iree.runtime.settings import RuntimeSettings, SchedulerSettings
from compile_backends.runtime.serving.engine import Job, Jobs


@dataclass(eq=False)
class Stream(PagedGeneration):
    """A sequence that is generated for a client."""

    job: Job = field(kw_only=True)

    @property
    def pending(self) -> int:
        """Tokens that are not in the KV cache yet. It is 1 while the sequence decodes."""
        return len(self.tokens) - self.cached


Step = dict[Stream, int]  # how many tokens of each sequence to compute, in the order in which they must be computed


class Scheduler:
    """Every step decodes one token of each running sequence, and computes a chunk of the oldest waiting prompts.

    Sequences take pages as they grow. When none is left, the youngest sequence gives its pages up, and is computed
    again once there is room. The oldest can therefore always finish.
    """

    def __init__(self, pool: PagePool, runtime: RuntimeSettings, settings: SchedulerSettings) -> None:
        self._pool, self._runtime, self._settings = pool, runtime, settings
        self._running: list[Stream] = []  # oldest first
        self._paused = deque[Stream]()  # taken from the queue and waiting for pages, oldest first
        self.preemptions = 0

    def next_step(self, jobs: Jobs) -> Step:
        """Returns an empty step when there is nothing left to do."""
        self._retire_finished()
        self._make_room()
        step = {stream: 1 for stream in self._running if stream.pending == 1}
        for stream in step:
            self._pool.publish(stream, stream.cached + 1)
        budget, multiple = self._settings.step_prompt_tokens, self._runtime.prompt_multiple
        for stream in itertools.chain([s for s in self._running if s not in step], self._admit(jobs)):
            step[stream] = count = min(stream.pending, budget, self._longest_chunk(stream))
            # Publishing before the step runs lets requests that arrive together compute their prefix only once.
            self._pool.publish(stream, stream.cached + count)
            if (budget := budget - -(-count // multiple) * multiple) <= 0:
                break
        return step

    def _retire_finished(self) -> None:
        for stream in [stream for stream in self._running if stream.job.finished]:
            self._pool.release(stream)
            self._running.remove(stream)
        self._paused = deque(stream for stream in self._paused if not stream.job.finished)

    def _make_room(self) -> None:
        """Gives each running sequence a slot for its newest token."""
        for stream in list(self._running):
            while stream.pages and not self._pool.grow(stream):
                youngest = self._running.pop()
                self._pool.release(youngest)
                self._paused.appendleft(youngest)
                self.preemptions += 1

    def _admit(self, jobs: Jobs) -> Iterator[Stream]:
        """Starts sequences in the order of their arrival, for as long as the batch and the pool have room."""
        while len(self._running) < self._runtime.batch_size:
            if not self._paused:
                self._paused += [Stream(list(job.prompt), scope=job.prefix_scope, job=job) for job in jobs.take(1)]
            if not self._paused or not self._pool.admit(self._paused[0]):
                return
            self._running.append(stream := self._paused.popleft())
            if len(stream.tokens) == len(stream.job.prompt):
                stream.job.reused_tokens = stream.cached
            yield stream

    def _longest_chunk(self, stream: Stream) -> int:
        """Attention that stores scores or a mask needs memory for the chunk times the context."""
        pairs = self._settings.attention_pairs
        return max(1, pairs // len(stream.tokens)) if pairs else stream.pending
