"""A streaming client for the OpenAI API. It may share the server's cores, so it is one thread on bare sockets."""

import json
import math
import selectors
import socket
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from search_spaces.traffic import Arrival
from tuner.measure.traffic.api_key import key_header
from tuner.measure.traffic.call import Call
from tuner.measure.traffic.fault import Fault, refused
from tuner.measure.traffic.prompts import Prompts
from tuner.measure.traffic.response import Response
from tuner.measure.traffic.stream import Stream

_CHECK_SECONDS = 0.25  # how often to check the server's process, and look for silent calls


@dataclass(frozen=True)
class Dialect:
    """The form of request that a server accepts."""

    chat: bool = False
    extras: Mapping[str, bool] = field(default_factory=dict)  # parameters that OpenAI's own API lacks
    model: str = "model"

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.chat else "/v1/completions"

    def encode(self, prompt: str | list[int], output_tokens: int, port: int) -> bytes:
        # The temperature is left to the server, as most clients leave it, so that the cost of sampling counts.
        body: dict[str, Any] = {"messages": [{"role": "user", "content": prompt}]} if self.chat else {"prompt": prompt}
        body |= {"model": self.model, "max_tokens": output_tokens, "stream": True}
        body |= {"stream_options": {"include_usage": True}, **self.extras}
        content = json.dumps(body).encode()
        head = (
            f"POST {self.path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n"
        )
        key = b"".join(b"%s: %s\r\n" % (name.encode(), value) for name, value in key_header().items())
        return head.encode() + key + b"\r\n" + content


@dataclass
class Exchange:
    """The connection of one call."""

    call: Call
    connection: socket.socket
    unsent: bytes
    fewest_prompt_tokens: int
    heard_at: float  # when the server last showed that it works on this call
    response: Response = field(default_factory=Response)
    stream: Stream = field(default_factory=Stream)


class HttpClient:
    def __init__(self, port: int, dialect: Dialect, prompts: Prompts, check_server: Callable[[], None]) -> None:
        self.prompts = prompts
        self.pieces = 0
        self.patience = 30.0  # a call times out after this much silence, plus twice the longest that any has taken
        self.latest: Exchange | None = None  # the warm-up reads the server's own words and counts from it
        self.counts_prompts = False  # the server does, so each reply must show that it read all; the warm-up finds out
        self.check_server = check_server  # is called a few times a second, and raises an error to end the run
        self._port, self._dialect = port, dialect
        # The empty chunks that come before a reply's first token, as the latest reply that began with any showed.
        self._keep_alives = math.inf
        self._selector = selectors.DefaultSelector()
        self._exchanges: dict[Call, Exchange] = {}
        self._longest = self._checked_at = 0.0

    @property
    def in_flight(self) -> Collection[Call]:
        return self._exchanges.keys()

    def now(self) -> float:
        return time.monotonic()

    def send(self, arrival: Arrival, due: float | None = None) -> Call:
        prompt = self.prompts.make(arrival)
        data = self._dialect.encode(prompt, arrival.output_tokens, self._port)
        connection, now = socket.socket(), self.now()
        connection.setblocking(False)
        connection.connect_ex(("127.0.0.1", self._port))  # a refusal shows at the first write
        call = Call(arrival, now if due is None else due, now)
        self.latest = self._exchanges[call] = Exchange(
            call, connection, data, self.prompts.fewest_tokens(arrival, prompt), heard_at=now
        )
        self._selector.register(connection, selectors.EVENT_WRITE, self.latest)
        return call

    def wait(self, until: float) -> list[Call]:
        while True:
            ready = self._selector.select(min(until - self.now(), _CHECK_SECONDS))
            changed = [key.data.call for key, _ in ready if self._advance(key.data)] + self._check()
            if changed or self.now() >= until:
                return changed

    def abandon(self) -> None:
        for exchange in list(self._exchanges.values()):
            self._close(exchange)

    def _advance(self, exchange: Exchange) -> bool:
        """Returns whether the call has just got its first token, or ended."""
        call, had_begun = exchange.call, exchange.call.first is not None
        try:
            if exchange.unsent:
                exchange.unsent = exchange.unsent[exchange.connection.send(exchange.unsent) :]
                if not exchange.unsent:
                    self._selector.modify(exchange.connection, selectors.EVENT_READ, exchange)
                return False
            data, now = exchange.connection.recv(1 << 16), self.now()
            for event in exchange.response.feed(data):
                self._take(exchange, event, now)
            if exchange.response.finished or exchange.stream.has_failed:
                self._end(exchange, self._judge(exchange))
        except OSError:
            self._end(exchange, Fault.BROKEN_CONNECTION)
        except (ValueError, TypeError, AttributeError, OverflowError):
            self._end(exchange, Fault.MALFORMED)
        return call.ended or (call.first is not None and not had_begun)

    def _take(self, exchange: Exchange, event: Mapping[str, Any], now: float) -> None:
        """Follows a call as it streams. Which of its empty chunks were tokens is certain only at its end."""
        call, stream = exchange.call, exchange.stream
        chunks, text_chunks = stream.chunks, stream.text_chunks
        stream.take(event, now)
        if stream.chunks == chunks:
            return
        is_text = stream.text_chunks > text_chunks
        if not is_text and call.pieces >= call.arrival.output_tokens:
            return  # empty chunks without end must not keep a call alive
        if is_text or stream.chunks <= call.arrival.output_tokens:
            exchange.heard_at = now
        if stream.text_chunks or stream.leading_empty_chunks > self._keep_alives:
            call.first, call.last = call.first or now, now
            call.pieces += 1
            self.pieces += 1
            self._longest = max(self._longest, now - call.sent)

    def _judge(self, exchange: Exchange) -> str | None:
        """Returns what is wrong with a reply that has ended. If nothing is, its call gets the final count and times."""
        call, stream, status = exchange.call, exchange.stream, exchange.response.status
        if status != 200:
            return refused(status) if status else Fault.BROKEN_CONNECTION
        if stream.has_failed:
            return Fault.SERVER_ERROR
        if isinstance(tokens := stream.tokens(call.arrival.output_tokens), Fault):
            return tokens
        if (stream.prompt_tokens or self.counts_prompts) and not stream.has_read(exchange.fewest_prompt_tokens):
            return Fault.CUT_PROMPT if stream.prompt_tokens else Fault.NO_USAGE
        call.first, call.last = tokens.first, tokens.last
        call.tokens, call.with_first = tokens.count, tokens.with_first
        call.doubt = tokens.doubt
        if leading := stream.leading_empty_chunks:
            self._keep_alives = leading - tokens.empty_before_text if tokens.empty_before_text else math.inf
        return None

    def _check(self) -> list[Call]:
        """Ends the calls that have been silent for too long, and returns them."""
        if (now := self.now()) - self._checked_at < _CHECK_SECONDS:
            return []
        self._checked_at = now
        self.check_server()
        patience = self.patience + 2 * self._longest
        silent = [call for call, exchange in self._exchanges.items() if now - exchange.heard_at > patience]
        for call in silent:
            self._end(self._exchanges[call], Fault.TIMED_OUT)
        return silent

    def _end(self, exchange: Exchange, error: str | None) -> None:
        exchange.call.ended, exchange.call.error = True, error
        self._close(exchange)

    def _close(self, exchange: Exchange) -> None:
        self._selector.unregister(exchange.connection)
        exchange.connection.close()
        del self._exchanges[exchange.call]
