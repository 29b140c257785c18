"""One request that was sent, and what the loads need of a client."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from search_spaces.traffic import Arrival
from tuner.measure.traffic.request import TrafficRequest

_FEW_TOKENS = 4  # so many may come together by chance


@dataclass(eq=False)
class Call:
    """Times are seconds on the client's clock."""

    arrival: Arrival
    due: float  # latencies count from here, so that a late client cannot hide a queue
    sent: float
    first: float | None = None  # when the first token came
    last: float | None = None  # when the latest token came
    pieces: int = 0  # chunks that carried tokens; a server may put several in one
    tokens: int = 0  # known once it has ended
    with_first: int = 1  # the tokens that had come when the first did, itself included
    ended: bool = False
    error: str | None = None  # what went wrong, in our words: the server's own might quote the prompt
    doubt: str | None = None  # becomes its error if most replies of its load have one

    @property
    def time_to_first_token(self) -> float | None:
        return None if self.first is None else self.first - self.due

    @property
    def time_per_output_token(self) -> float | None:
        if self.first is None or self.last is None or self.tokens < 2:
            return None
        later = self.tokens - self.with_first
        if not later or self.with_first > max(later, _FEW_TOKENS):
            return (self.last - self.sent) / self.tokens  # they were held back, so any of the wait may be theirs
        return (self.last - self.first) / later

    def is_good(self, request: TrafficRequest) -> bool:
        """Whether it has ended without an error and within every limit."""
        return (
            self.ended
            and not self.error
            and (self.time_to_first_token or 0) <= (request.time_to_first_token or math.inf)
            and (self.time_per_output_token or 0) <= (request.time_per_output_token or math.inf)
        )


class Client(Protocol):
    """Sends requests. The benchmarks have one that runs in simulated time."""

    pieces: int  # chunks with tokens that have come, over all calls

    @property
    def in_flight(self) -> Collection[Call]: ...

    def now(self) -> float: ...

    def send(self, arrival: Arrival, due: float | None = None) -> Call: ...

    def wait(self, until: float) -> list[Call]:
        """Returns as soon as some calls get their first token or end, with those calls; or at `until`, with none."""

    def abandon(self) -> None:
        """Hangs up on every call in flight."""


def complete(client: Client, arrival: Arrival) -> Call:
    """Sends one request, and waits for its end."""
    call = client.send(arrival)
    while not call.ended:
        client.wait(client.now() + 1)
    return call
