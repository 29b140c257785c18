"""One replica's continuous batching, in simulated time.

In each step every running request gets a token, and prompts get the room that is left. A million requests pass through
here, so steps in which nothing starts or ends are taken in one jump.
"""

import functools
import math
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush

from tuner.fleet.demand import NONE, Demand
from tuner.fleet.replica import Replica

_UNLIMITED = 1 << 60
_ROUNDING = 1e-6


class Logbook:
    """What the replicas of a fleet share: the requests, and when each got its first and its last token."""

    def __init__(self, demand: Demand, replica: Replica, replicas: int) -> None:
        self.demand = demand
        self.replica = replica
        self.first = array("d", [math.inf]) * len(demand)
        self.last = array("d", [math.inf]) * len(demand)
        self.in_flight = [0] * replicas
        self.on_end: Callable[[int], None] | None = None

        @functools.cache
        def step_seconds(decoding: int, prompt_tokens: int = 0) -> float:
            return replica.step.seconds(decoding, prompt_tokens=prompt_tokens)

        self.step_seconds = step_seconds

    def scheduler(self, number: int) -> "Scheduler":
        return (ParallelScheduler if self.replica.prompts_in_parallel else Scheduler)(self, number)


class Scheduler:
    """Serves requests, each known by its index, first come first served."""

    def __init__(self, logbook: Logbook, number: int) -> None:
        demand, replica = logbook.demand, logbook.replica
        self._logbook = logbook
        self._number = number
        self._replica = replica
        # Plain views are quicker to index than numpy's arrays.
        self._inputs = demand.input_tokens.data
        self._outputs = demand.output_tokens.data
        self._cache = PrefixCache(demand, replica.cache_tokens) if replica.cache_tokens and demand.tree else None
        self._pool = replica.pool_tokens or _UNLIMITED

        self._clock = 0.0
        self._step = 0.0  # how many have been taken
        self._waiting = deque[int]()
        self._generated: dict[int, int] = {}  # the tokens that each preempted request had
        self._prefilling = NONE  # the request whose prompt is being computed
        self._length = 0  # of that prompt
        self._computed = 0  # of its tokens
        self._decoding: list[tuple[float, int]] = []  # a heap of each running request's last step
        self._context = 0.0  # the tokens of those requests
        self._held = 0.0  # the tokens that are taken from the KV pool

    def receive(self, request: int, now: float) -> None:
        self.run_until(now)
        if self._clock < now:
            self._clock = now
        self._waiting.append(request)
        self._logbook.in_flight[self._number] += 1

    def run_until(self, time: float) -> None:
        """Takes every step that begins before this time."""
        while self._clock < time:
            if self._prefilling != NONE or (self._waiting and self._admit(len(self._decoding))):
                self._prefill()
            elif self._decoding:
                self._decode(time)
            else:
                return

    def next_end(self) -> float:
        """The earliest time at which a step may begin that ends a request."""
        if self._prefilling != NONE or self._waiting:
            return self._clock
        if not self._decoding:
            return math.inf
        return self._clock + (self._decoding[0][0] - self._step - 1) * self._decode_seconds()

    def _admit(self, running: int) -> bool:
        """Begins the prompt of the first waiting request, if there is a slot and room in the pool."""
        if running >= self._replica.slots:
            return False
        request = self._waiting[0]
        length = self._inputs[request] + self._generated.get(request, 0)
        needed = length + 1 if self._replica.preempts else length + self._outputs[request]
        if self._cache:
            needed -= self._cache.in_use(request)
        if running and self._held + needed + running * self._replica.preempts > self._pool:
            return False
        self._prefilling = self._waiting.popleft()
        self._length = length
        self._computed = min(self._cache.acquire(request, self._held), length - 1) if self._cache else 0
        self._held += needed
        self._clock += 0 if self._replica.prompts_in_parallel else self._replica.step.prompt
        return True

    def _prefill(self) -> None:
        """Takes a step with prompts in it, or several that each have a full chunk of one prompt."""
        batch = len(self._decoding)
        chunk = self._replica.prompt_chunk or _UNLIMITED
        room = chunk - batch if chunk > 2 * batch else chunk
        steps = (self._length - self._computed - 1) // room or 1
        if steps > 1 and batch:
            steps = min(steps, int(self._decoding[0][0] - self._step))

        prompt_tokens = 0
        pairs = 0.0
        prefilled = []
        while True:
            tokens = min(self._length - self._computed, steps * room - prompt_tokens)
            prompt_tokens += tokens
            pairs += tokens * (self._computed + tokens / 2)
            self._computed += tokens
            if self._computed < self._length:
                break
            prefilled.append(self._prefilling)
            self._prefilling = NONE
            if not (self._waiting and self._admit(batch + len(prefilled))):
                break

        step = self._replica.step
        seconds = self._logbook.step_seconds(batch, prompt_tokens // steps) + step.context_token * self._context
        self._clock += steps * seconds + step.prompt_pair * pairs
        self._count(steps)
        for request in prefilled:
            self._start_decoding(request)
        self._retire()

    def _decode(self, until: float) -> None:
        """Takes steps without prompts, up to the next end of a request, a full pool, or this time."""
        batch = len(self._decoding)
        steps = self._decoding[0][0] - self._step
        if self._replica.preempts and batch > 1 and self._held + steps * batch > self._pool:
            steps = max(1, (self._pool - self._held) // batch)
        growth = self._replica.step.context_token * batch  # each step is this much longer than the one before
        first = self._decode_seconds() - growth / 2
        left = until - self._clock
        if steps * (first + growth * steps / 2) > left:
            steps = self._whole(2 * left / (first + math.sqrt(first * first + 2 * growth * left)))
        self._clock += steps * (first + growth * steps / 2)
        self._count(steps)
        self._retire()

    _whole: Callable[[float], float] = staticmethod(math.ceil)  # a step that has begun is finished

    def _decode_seconds(self) -> float:
        return self._logbook.step_seconds(len(self._decoding)) + self._replica.step.context_token * self._context

    def _count(self, steps: float) -> None:
        tokens = steps * len(self._decoding)
        self._step += steps
        self._context += tokens
        if self._replica.preempts:
            self._held += tokens

    def _start_decoding(self, request: int) -> None:
        generated = self._generated.pop(request, 0) + 1
        if generated == 1:
            self._logbook.first[request] = self._clock
        self._context += self._inputs[request] + generated
        heappush(self._decoding, (self._step + self._outputs[request] - generated, request))

    def _retire(self) -> None:
        """Ends the requests that have all their tokens. If the pool is still overfull, the newest must wait again."""
        logbook, decoding = self._logbook, self._decoding
        while decoding and decoding[0][0] <= self._step + _ROUNDING:
            _, request = heappop(decoding)
            self._free(request, self._outputs[request])
            logbook.last[request] = self._clock
            logbook.in_flight[self._number] -= 1
            if logbook.on_end:
                logbook.on_end(request)
        while self._held > self._pool and self._replica.preempts and len(decoding) > 1:
            last_step, request = newest = max(decoding, key=lambda entry: logbook.first[entry[1]])
            decoding.remove(newest)
            heapify(decoding)
            self._generated[request] = self._outputs[request] - math.ceil(last_step - self._step)
            self._free(request, self._generated[request])
            self._waiting.appendleft(request)

    def _free(self, request: int, generated: int) -> None:
        tokens = self._inputs[request] + generated
        self._context -= tokens
        self._held -= tokens - self._cache.release(request, tokens) if self._cache else tokens


class ParallelScheduler(Scheduler):
    """For a server whose requests share no steps: a prompt takes a slot, but holds up no other request."""

    def __init__(self, logbook: Logbook, number: int) -> None:
        super().__init__(logbook, number)
        self._prompts: list[tuple[float, int]] = []  # a heap of when each ends

    _whole = staticmethod(float)  # with no common beat, it can stop within a step

    def run_until(self, time: float) -> None:
        while self._clock < time - _ROUNDING and (self._waiting or self._prompts or self._decoding):
            while self._waiting and self._admit(len(self._decoding) + len(self._prompts)):
                seconds = self._replica.prompt_seconds(self._length, self._computed)
                heappush(self._prompts, (self._clock + seconds, self._prefilling))
                self._prefilling = NONE
            until = min(time, self._prompts[0][0]) if self._prompts else time
            if self._decoding:
                self._decode(until)
            else:
                self._clock = until
            while self._prompts and self._prompts[0][0] <= self._clock + _ROUNDING:
                self._start_decoding(heappop(self._prompts)[1])
            self._retire()

    def next_end(self) -> float:
        ends = [self._prompts[0][0]] if self._prompts else []
        if self._waiting and len(self._decoding) + len(self._prompts) < self._replica.slots:
            ends.append(self._clock + self._logbook.step_seconds(1))
        if self._decoding:
            ends.append(self._clock + (self._decoding[0][0] - self._step) * self._decode_seconds())
        return min(ends, default=math.inf)


class PrefixCache:
    """Drops the blocks that were used longest ago. The tokens of running requests take its room too."""

    def __init__(self, demand: Demand, capacity: int) -> None:
        self._prefixes = demand.prefixes.data
        self._path = demand.tree.path
        _, self._tokens = demand.tree.as_lists
        self._capacity = capacity
        self._users: dict[int, int] = {}  # how many running requests have each block
        self._idle = OrderedDict[int, int]()  # the tokens of the other blocks. A request's own rest has a negative key
        self._idle_tokens = 0

    def in_use(self, request: int) -> int:
        """How many of this prompt's tokens the running requests hold already."""
        return sum(self._tokens[block] for block in self._path(self._prefixes[request]) if block in self._users)

    def acquire(self, request: int, held: float) -> int:
        """Returns how many tokens were found. `held` is what the running requests hold."""
        while self._idle and self._idle_tokens + held > self._capacity:
            self._idle_tokens -= self._idle.popitem(last=False)[1]
        found = 0
        for block in self._path(self._prefixes[request]):
            if block in self._users:
                self._users[block] += 1
                found += self._tokens[block]
            else:
                self._users[block] = 1
                tokens = self._idle.pop(block, 0)
                self._idle_tokens -= tokens
                found += tokens
        return found

    def release(self, request: int, tokens: int) -> int:
        """Returns how many of the request's tokens other running requests still hold."""
        path = self._path(self._prefixes[request])
        rest = tokens - sum(self._tokens[block] for block in path)
        self._idle[NONE - request] = self._idle.get(NONE - request, 0) + rest
        shared = 0
        for block in path:
            self._users[block] -= 1
            if self._users[block]:
                shared += self._tokens[block]
            else:
                del self._users[block]
                self._idle[block] = self._tokens[block]
        self._idle_tokens += tokens - shared
        return shared
