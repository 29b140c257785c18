"""Servers and a balancer in simulated time. They import nothing of the product, and break its assumptions.

A step takes the longer of its memory traffic and its arithmetic, not their sum. Batches are padded, memory is paged,
speed wanders, and the process sometimes stalls. Every step is taken by itself.
"""

import bisect
import heapq
import itertools
import math
import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

Process = Iterator[float]  # yields the seconds for which it sleeps
_PADDED = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_PAGE = 16


@dataclass(frozen=True)
class Row:
    """One line of a trace."""

    time: float
    prompt: int
    reply: int
    blocks: tuple[tuple[int, int], ...] = ()  # that the prompt starts with, each as (name, tokens)
    chat: int | None = None


@dataclass(eq=False)
class Job:
    row: Row
    sent: float
    on_end: Callable[["Job"], None]
    on_token: Callable[["Job"], None] | None = None
    first: float | None = None
    last: float | None = None
    done: int = 0  # the tokens that it had when it was last admitted
    todo: int = 0  # prompt tokens that are yet to be computed
    since: int = 0  # the step in which it began to decode
    is_dropped: bool = False


class World:
    def __init__(self, seed: object) -> None:
        self.now = 0.0
        self.random = random.Random(str(seed))
        self.sleeping: list[tuple[float, int, Process]] = []
        self._order = itertools.count()

    def resume(self, process: Process) -> None:
        if (seconds := next(process, None)) is not None:
            heapq.heappush(self.sleeping, (self.now + seconds, next(self._order), process))

    def tick(self) -> None:
        self.now, _, process = heapq.heappop(self.sleeping)
        self.resume(process)


@dataclass(frozen=True)
class Threads:
    """Each request has a thread of its own, and they slow each other a little."""

    slots: int
    first: float  # seconds to the first token, without the prompt's tokens
    prompt_token: float
    token: float
    contention: float = 0.0  # how much slower a request is with all slots taken
    slows: tuple[float, float] = (math.inf, 1)  # from this age on, it takes so many times as long

    def start(self, world: World) -> "_ThreadServer":
        return _ThreadServer(self, world)

    def alone(self, prompt: float) -> tuple[float, float]:
        return self.first + prompt * self.prompt_token, self.token

    def busy_seconds(self, prompt: float, reply: float) -> float:
        return (self.alone(prompt)[0] + reply * self.token) * (1 + self.contention) / self.slots


class _ThreadServer:
    def __init__(self, spec: Threads, world: World) -> None:
        self._spec, self._world = spec, world
        self._queue = deque[Job]()
        self._busy = 0

    def submit(self, job: Job) -> None:
        self._queue.append(job)
        if self._busy < self._spec.slots:
            self._world.resume(self._thread())

    def _thread(self) -> Process:
        spec, world = self._spec, self._world
        self._busy += 1
        while self._queue:
            job = self._queue.popleft()
            if job.is_dropped:
                continue
            pace = world.random.lognormvariate(0, 0.03) * (spec.slows[1] if world.now > spec.slows[0] else 1)
            yield pace * spec.alone(job.row.prompt)[0]
            job.first = world.now
            left = job.row.reply - 1
            while not job.is_dropped:
                if job.on_token:
                    job.on_token(job)
                if not left:
                    job.last = world.now
                    job.on_end(job)
                    break
                tokens = 1 if job.on_token else min(left, 32)
                left -= tokens
                yield tokens * pace * spec.token * (1 + spec.contention * (self._busy - 1) / spec.slots)
        self._busy -= 1


@dataclass(frozen=True)
class Engine:
    """Continuous batching on an accelerator."""

    slots: int
    weights: float  # seconds to read the weights
    cached_token: float  # to read one token of the KV cache
    arithmetic: float  # for each token in a step
    attention: float  # for each pair of tokens in a prompt
    host: float  # for each sequence in a step
    pool: int
    chunk: int | None  # the tokens in a step. Without it, prompts go first and whole, while the others wait
    preempts: bool  # otherwise a request reserves room for its whole reply
    caches: bool
    slows: tuple[float, float] = (math.inf, 1)

    def start(self, world: World) -> "_EngineServer":
        return _EngineServer(self, world)

    def step(self, decoding: int, context: float, prompt_tokens: float = 0, pairs: float = 0) -> float:
        tokens = decoding + prompt_tokens if prompt_tokens else _PADDED[bisect.bisect_left(_PADDED, decoding)]
        memory = self.weights + self.cached_token * context
        arithmetic = self.arithmetic * tokens + self.attention * pairs
        return (memory**3 + arithmetic**3) ** (1 / 3) + self.host * decoding

    def alone(self, prompt: float) -> tuple[float, float]:
        return self.step(0, 0, prompt, prompt**2 / 2), self.step(1, prompt)

    def busy_seconds(self, prompt: float, reply: float) -> float:
        batch = max(1, min(self.slots, int(self.pool / (prompt + reply))))
        return self.alone(prompt)[0] + reply * self.step(batch, batch * (prompt + reply / 2)) / batch


@dataclass
class _EngineServer:
    spec: Engine
    world: World
    queue: deque[Job] = field(default_factory=deque)
    prefilling: list[Job] = field(default_factory=list)
    decoding: dict[Job, None] = field(default_factory=dict)  # in the order of their admission
    ending: defaultdict[int, list[Job]] = field(default_factory=lambda: defaultdict(list))  # by step
    cache: OrderedDict[int, int] = field(default_factory=OrderedDict)
    cache_tokens: int = 0
    steps: int = 0
    context: int = 0
    used: int = 0
    drift: float = 0.0
    is_awake: bool = False
    is_watched: bool = False

    def submit(self, job: Job) -> None:
        self.queue.append(job)
        self.is_watched = job.on_token is not None
        if not self.is_awake:
            self.world.resume(self._loop())

    def _loop(self) -> Process:
        spec, world = self.spec, self.world
        self.is_awake = True
        yield 0.001
        while self.queue or self.prefilling or self.decoding:
            if self.is_watched:
                self._drop_abandoned()
            prompt_tokens, pairs = self._schedule() if self.queue or self.prefilling else (0, 0)
            batch = 0 if prompt_tokens and not spec.chunk else len(self.decoding)
            if not self.steps % 50:
                self.drift = 0.9 * self.drift + world.random.gauss(0, 0.01)
            luck = world.random.random()
            pace = (0.94 + 0.12 * luck + self.drift) * (spec.slows[1] if world.now > spec.slows[0] else 1)
            yield pace * spec.step(batch, self.context if batch else 0, prompt_tokens, pairs) + 0.15 * (luck < 0.001)
            if batch:
                self._decoded(batch)
            while self.prefilling and not self.prefilling[0].todo:
                self._prefilled(self.prefilling.pop(0))
            while self.used > spec.pool and len(self.decoding) > 1:
                self.queue.appendleft(self._stop(next(reversed(self.decoding))))
        self.is_awake = False

    def _room(self, job: Job) -> int:
        return job.row.prompt + (job.done if self.spec.preempts else job.row.reply) + _PAGE // 2

    def _schedule(self) -> tuple[int, float]:
        spec = self.spec
        budget = spec.chunk - len(self.decoding) if spec.chunk else 8192
        spent, pairs = 0, 0.0
        for index in itertools.count():
            if spent >= budget or (index == len(self.prefilling) and not self._admit()):
                break
            job = self.prefilling[index]
            tokens = min(job.todo, budget - spent) if spec.chunk else job.todo
            pairs += tokens * (job.row.prompt + job.done - job.todo + tokens / 2)
            job.todo -= tokens
            spent += tokens
        return spent, pairs

    def _admit(self) -> bool:
        spec = self.spec
        running = len(self.prefilling) + len(self.decoding)
        if not self.queue or running >= spec.slots:
            return False
        if running and self.used + self._room(self.queue[0]) > 0.99 * spec.pool:
            return False
        job = self.queue.popleft()
        found = sum(tokens for _, tokens in itertools.takewhile(lambda each: each[0] in self.cache, job.row.blocks))
        job.todo = max(1, job.row.prompt + job.done - found // _PAGE * _PAGE)
        self.used += self._room(job)
        self.prefilling.append(job)
        while self.cache and self.cache_tokens + self.used > spec.pool:
            self.cache_tokens -= self.cache.popitem(last=False)[1]
        return True

    def _remember(self, job: Job, rest: int) -> None:
        if self.spec.caches:
            for name, tokens in [(-id(job) - self.steps, rest), *reversed(job.row.blocks)]:
                self.cache_tokens += tokens - self.cache.pop(name, 0)
                self.cache[name] = tokens

    def _prefilled(self, job: Job) -> None:
        job.first = job.first or self.world.now
        job.done += 1
        job.since = self.steps
        self.used += self.spec.preempts
        self.context += job.row.prompt + job.done
        self.decoding[job] = None
        self._remember(job, 0)
        if job.on_token:
            job.on_token(job)
        if job.done == job.row.reply:
            self._end(job)
        else:
            self.ending[self.steps + job.row.reply - job.done].append(job)

    def _decoded(self, batch: int) -> None:
        self.steps += 1
        self.context += batch
        self.used += batch * self.spec.preempts
        if self.is_watched:
            for job in self.decoding:
                job.on_token(job)
        for job in self.ending.pop(self.steps, ()):
            if job in self.decoding and job.done + self.steps - job.since == job.row.reply:
                self._end(job)

    def _end(self, job: Job) -> None:
        self._stop(job).last = self.world.now
        job.on_end(job)

    def _stop(self, job: Job) -> Job:
        del self.decoding[job]
        job.done += self.steps - job.since
        self.context -= job.row.prompt + job.done
        self.used -= self._room(job)
        self._remember(job, max(0, job.row.prompt + job.done - sum(tokens for _, tokens in job.row.blocks)))
        return job

    def _drop_abandoned(self) -> None:
        self.queue = deque(job for job in self.queue if not job.is_dropped)
        for job in [job for job in self.decoding if job.is_dropped]:
            self._stop(job)
        self.used -= sum(self._room(job) for job in self.prefilling if job.is_dropped)
        self.prefilling = [job for job in self.prefilling if not job.is_dropped]


def serve(rows: Sequence[Row], spec: Threads | Engine, replicas: int, routing: str, seed: int) -> list[Job]:
    """Returns a job for each row. Nobody sends a turn before the reply to their last, or types faster afterwards."""
    world = World(f"fleet {seed}")
    servers = [spec.start(world) for _ in range(replicas)]
    open_jobs = [0] * replicas
    homes = defaultdict(lambda: world.random.randrange(replicas))
    chats = defaultdict(list)
    for number, row in enumerate(rows):
        chats[-1 - number if row.chat is None else row.chat].append(row)
    jobs = []

    def send(chat: int, turn: int, delay: float) -> Process:
        yield delay
        if routing == "least_loaded":
            chosen = min(world.random.sample(range(replicas), replicas), key=open_jobs.__getitem__)
        else:
            chosen = homes[chat] if routing == "sticky" else world.random.randrange(replicas)

        def on_end(job: Job) -> None:
            open_jobs[chosen] -= 1
            if turn + 1 < len(chats[chat]):
                due = job.sent + chats[chat][turn + 1].time - job.row.time
                world.resume(send(chat, turn + 1, max(0, due - world.now)))

        jobs.append(Job(chats[chat][turn], world.now, on_end))
        open_jobs[chosen] += 1
        servers[chosen].submit(jobs[-1])

    for chat, turns in chats.items():
        world.resume(send(chat, 0, turns[0].time))
    while world.sleeping:
        world.tick()
    assert len(jobs) == len(rows)
    return jobs


def worst_five_minutes(jobs: Sequence[Job], first_token: float, each_token: float | None) -> float:
    """The share of good requests, in the worst of the stretches that begin with a request."""
    jobs = sorted(jobs, key=lambda job: job.row.time)
    times = [job.row.time for job in jobs]
    good = [0]
    for job in jobs:
        is_fluent = not each_token or job.last - job.first <= each_token * (job.row.reply - 1)
        good.append(good[-1] + (job.first - job.sent <= first_token and is_fluent))
    starts = range(max(1, bisect.bisect_right(times, times[-1] - 300)))
    ends = (bisect.bisect_left(times, times[start] + 300) for start in starts)
    return min((good[end] - good[start]) / (end - start) for start, end in zip(starts, ends, strict=True))
