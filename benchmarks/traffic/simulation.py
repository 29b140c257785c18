"""Servers in simulated time, behind the client's interface, so that thousands of served runs cost seconds."""

import heapq
import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall

Process = Iterator[float]  # yields the seconds for which it sleeps


@dataclass(frozen=True)
class Slots:
    """An M/D/c or M/M/c queue, like the stand-in server of the tests."""

    slots: int
    service: float
    exponential: bool = False
    prefill: float = 0.25  # the share of the service before the first token

    @property
    def workers(self) -> int:
        return self.slots

    def work(self, world: "Simulation") -> Process:
        while world.queue:
            call = world.queue.popleft()
            service = world.random.expovariate(1 / self.service) if self.exponential else self.service
            for token in range(wanted := call.arrival.output_tokens):
                yield service * ((1 - self.prefill) / (wanted - 1) if token else self.prefill)
                world.emit(call)


@dataclass(frozen=True)
class Batching:
    """An engine with continuous batching, in which a prefill stalls every stream."""

    slots: int
    prefill_token: float = 0.001
    step: float = 0.008
    step_sequence: float = 0.001
    workers = 1

    def work(self, world: "Simulation") -> Process:
        batch: list[ApiCall] = []
        while batch := [call for call in batch if call in world.in_flight] or self._start(world):
            if world.queue and len(batch) < self.slots:
                batch.append(world.queue.popleft())
            fresh = [call for call in batch if not call.token_chunks]
            prefill = sum(call.arrival.input_tokens for call in fresh) * self.prefill_token
            yield self.step + self.step_sequence * len(batch) + prefill
            for call in batch:
                world.emit(call)

    def _start(self, world: "Simulation") -> list[ApiCall]:
        return [world.queue.popleft()] if world.queue else []


class Simulation:
    def __init__(self, server: Slots | Batching, seed: int) -> None:
        self.random, self.queue, self.in_flight, self.token_chunks = random.Random(f"server {seed}"), deque(), set(), 0
        self._work: Callable[[Simulation], Process] = server.work
        self._idle, self._clock, self._order = server.workers, 0.0, itertools.count()
        self._sleeping: list[tuple[float, int, Process]] = []
        self._changed: list[ApiCall] = []

    def now(self) -> float:
        return self._clock

    def send(self, arrival: Arrival, due: float | None = None) -> ApiCall:
        call = ApiCall(arrival, self._clock if due is None else due, self._clock)
        self.in_flight.add(call)
        self.queue.append(call)
        if self._idle:
            self._idle -= 1
            self._resume(self._work(self))
        return call

    def wait(self, until: float) -> list[ApiCall]:
        self._changed = []
        while not self._changed and self._sleeping and self._sleeping[0][0] <= until:
            self._clock, _, process = heapq.heappop(self._sleeping)
            self._resume(process)
        self._clock = self._clock if self._changed else max(self._clock, until)
        return self._changed

    def abandon(self) -> None:
        self.in_flight.clear()
        self.queue.clear()

    def emit(self, call: ApiCall) -> None:
        if call not in self.in_flight:
            return
        self.token_chunks += 1
        call.first, call.last, call.token_chunks = call.first or self._clock, self._clock, call.token_chunks + 1
        if call.token_chunks == call.arrival.output_tokens:
            call.tokens, call.ended = call.token_chunks, True
            self.in_flight.remove(call)
        if call.ended or call.token_chunks == 1:
            self._changed.append(call)

    def _resume(self, process: Process) -> None:
        if (seconds := next(process, None)) is None:
            self._idle += 1
        else:
            heapq.heappush(self._sleeping, (self._clock + seconds, next(self._order), process))
