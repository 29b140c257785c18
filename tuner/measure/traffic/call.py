"""One request that was sent, the ways in which it can fail, and what the loads need of a client."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from search_spaces.traffic import Arrival
from tuner.measure.traffic.request import NOT_ALLOWED, REFUSED, SERVER_FAILED, TIMED_OUT, TrafficRequest

_FEW_TOKENS = 4  # this many may arrive together by chance


class Fault(StrEnum):
    """Each continues "the request got". We use our own words, because the server's might quote the prompt."""

    TIMED_OUT = "no answer in time"
    BROKEN_CONNECTION = "a broken connection"
    MALFORMED = "a malformed reply"
    SERVER_ERROR = "an error in mid-stream"
    NO_TOKENS = "a reply that streamed no tokens"
    NO_TEXT = "a reply of only empty chunks"
    UNSENT_TOKENS = "a reply that claims more tokens than it sent"
    SHORT_REPLY = "a reply with fewer tokens than asked for"
    ENDLESS = "a reply that goes on far past `max_tokens`"
    CUT_PROMPT = "a reply to only part of the prompt, by the server's own `usage`"
    NO_USAGE = "a reply that lacks the server's usual count of the prompt"


def refused(status: int) -> str:
    return f"HTTP status {status}"


def exit_code_of(error: str) -> int:
    """The kind of failure of a run that this error of a request has ended."""
    if error == Fault.TIMED_OUT:
        return TIMED_OUT
    if error in map(refused, (401, 403)):
        return NOT_ALLOWED
    if error in (Fault.BROKEN_CONNECTION, Fault.MALFORMED, Fault.SERVER_ERROR, *map(refused, range(500, 600))):
        return SERVER_FAILED
    return REFUSED


@dataclass(eq=False)
class ApiCall:
    """Times are seconds on the client's clock."""

    arrival: Arrival
    due: float  # latencies count from here, so that a late client cannot hide a queue
    sent: float
    first: float | None = None  # when the first token came
    last: float | None = None  # when the latest token came
    token_chunks: int = 0  # a server may put several tokens in one chunk
    tokens: int = 0  # known once it has ended
    with_first: int = 1  # the tokens that had come when the first did, itself included
    missing_tokens: int = 0  # how far a reply that may end early fell short of its logged length
    has_wrong_form: bool = False  # its reply lacks the JSON, or the call of a tool, that it demands
    ended: bool = False
    error: str | None = None  # a `Fault`, or an HTTP status
    suspected_fault: str | None = None  # counts as an error if most replies of the same load have one
    cached_tokens: int | None = None  # of its prompt, by the server's count; None if it gave none
    repeated_tokens: int = 0  # how many tokens at its prompt's start have been sent before
    was_held: bool = False  # the client kept it back for a while, so the server may have been idle meanwhile
    was_throttled: bool = False  # it waited because of a 429, and its latencies include that

    @property
    def time_to_first_token(self) -> float | None:
        return None if self.first is None else self.first - self.due

    @property
    def time_per_output_token(self) -> float | None:
        if self.first is None or self.last is None or self.tokens < 2:
            return None
        later = self.tokens - self.with_first
        if not later or self.with_first > max(later, _FEW_TOKENS):
            return (self.last - self.sent) / self.tokens  # the server buffered, so spread the whole wait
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

    token_chunks: int  # the total over all calls

    @property
    def in_flight(self) -> Collection[ApiCall]: ...

    def now(self) -> float: ...

    def send(self, arrival: Arrival, due: float | None = None) -> ApiCall: ...

    def wait(self, until: float) -> list[ApiCall]:
        """Returns as soon as some calls get their first token or end, with those calls; or at `until`, with none."""

    def abandon(self) -> None:
        """Hangs up on every call in flight."""


def complete(client: Client, arrival: Arrival) -> ApiCall:
    """Sends one request, and waits for its end."""
    call = client.send(arrival)
    while not call.ended:
        client.wait(client.now() + 1)
    return call
