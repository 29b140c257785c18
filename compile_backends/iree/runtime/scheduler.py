"""Decides which tokens of which sequences the server computes in its next step, and which pages hold them."""

import itertools
from array import array
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from compile_backends.iree.runtime.engine import Generation
from compile_backends.iree.runtime.settings import IreeSettings, SchedulerSettings
from compile_backends.runtime.serving.engine import Job, Jobs

# A full page is identified by what comes before it, and by its own tokens. Before the first page comes the sequence's
# scope, and before any other the number of the prefix that ends there.
_Key = tuple[bytes | int, bytes]


@dataclass(eq=False)
class PagedGeneration(Generation):
    prefixes: list[int] = field(default_factory=list)  # for each full page, the number of the prefix that it ends
    scope: bytes = b""  # only sequences with the same scope share pages


@dataclass(frozen=True)
class _Prefix:
    number: int  # never reused, so that the pages after an evicted one cannot be found again
    page: int


class PagePool:
    """A page that nobody uses keeps its contents until it is needed, so reusing prefixes takes no more memory."""

    def __init__(self, pages: Iterable[int], page_size: int, *, prefix_caching: bool) -> None:
        self._empty, self._page_size, self._prefix_caching = list(pages), page_size, prefix_caching
        self.size = len(self._empty)
        self._users = Counter[int]()
        self._prefixes: dict[_Key, _Prefix] = {}
        self._keys: dict[int, _Key] = {}  # by page
        self._idle = OrderedDict[int, None]()  # unused pages that hold a prefix, least recently used first
        self._numbers = itertools.count()

    @property
    def available(self) -> int:
        return len(self._empty) + len(self._idle)

    def admit(self, generation: PagedGeneration) -> bool:
        """Gives a sequence its longest known prefix and pages for the rest, or returns False if too few are free."""
        found = self._longest_prefix(generation)
        if self._pages_for(generation) - len(found) > self.available - sum(p.page in self._idle for p in found):
            return False
        for prefix in found:
            self._idle.pop(prefix.page, None)
            self._users[prefix.page] += 1
            generation.pages.append(prefix.page)
            generation.prefixes.append(prefix.number)
        generation.cached = len(found) * self._page_size
        return self.grow(generation)

    def grow(self, generation: Generation, tokens: int = 0) -> bool:
        """Adds pages for the sequence's tokens, or for `tokens` if more. Returns False if the pool runs out first."""
        while len(generation.pages) * self._page_size < max(tokens, len(generation.tokens)):
            if not self.available:
                return False
            page = self._empty.pop() if self._empty else self._evict()
            self._users[page] = 1
            generation.pages.append(page)
        return True

    def publish(self, generation: PagedGeneration, tokens: int) -> None:
        """Lets later sequences reuse the full pages among this sequence's first `tokens` tokens."""
        if not self._prefix_caching:
            return
        for index in range(len(generation.prefixes), tokens // self._page_size):
            key = self._key(generation, index, generation.prefixes[-1] if index else generation.scope)
            if key not in self._prefixes:
                self._prefixes[key] = _Prefix(next(self._numbers), generation.pages[index])
                self._keys[generation.pages[index]] = key
            generation.prefixes.append(self._prefixes[key].number)

    def release(self, generation: PagedGeneration) -> None:
        for page in reversed(generation.pages):  # so that the end of a prefix is evicted before its start
            self._users[page] -= 1
            if self._users[page]:
                continue
            if page in self._keys:
                self._idle[page] = None
            else:
                self._empty.append(page)
        generation.pages, generation.prefixes, generation.cached = [], [], 0

    def _longest_prefix(self, generation: PagedGeneration) -> list[_Prefix]:
        """Never includes the last token, which has to be computed for its logits."""
        found: list[_Prefix] = []
        for index in range((len(generation.tokens) - 1) // self._page_size):
            key = self._key(generation, index, found[-1].number if found else generation.scope)
            if key not in self._prefixes:
                break
            found.append(self._prefixes[key])
        return found

    def _key(self, generation: Generation, index: int, before: bytes | int) -> _Key:
        start = index * self._page_size
        return before, array("i", generation.tokens[start : start + self._page_size]).tobytes()

    def _pages_for(self, generation: Generation) -> int:
        return -(-len(generation.tokens) // self._page_size)

    def _evict(self) -> int:
        page, _ = self._idle.popitem(last=False)
        del self._prefixes[self._keys.pop(page)]
        return page


@dataclass(eq=False)
class Stream(PagedGeneration):
    """A sequence that is generated for a client."""

    job: Job = field(kw_only=True)

    @property
    def pending(self) -> int:
        """Tokens that are not in the KV cache yet. It is 1 while the sequence decodes."""
        return len(self.tokens) - self.cached

    def emit(self, logits: NDArray[Any]) -> int:
        """Picks the next token, and hands it to the client."""
        token = self.job.sampler(logits) if self.job.sampler else int(logits.argmax())
        self.tokens.append(token)
        self.job.add(token)
        return token


Step = dict[Stream, int]  # how many tokens of each sequence to compute, in the order in which they must be computed


class StepScheduler:
    """Every step decodes one token of each running sequence, and computes a chunk of the oldest waiting prompts.

    Sequences take pages as they grow. When none is left, the youngest sequence gives its pages up, and is computed
    again once there is room. The oldest can therefore always finish.
    """

    def __init__(self, pool: PagePool, runtime: IreeSettings, settings: SchedulerSettings) -> None:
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
