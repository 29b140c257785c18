"""A streaming client for the OpenAI API. It may share the server's cores, so it is one thread on bare sockets."""

import contextlib
import json
import math
import resource
import selectors
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import ApiCall, Fault, refused
from tuner.measure.traffic.http import DEFAULT_MODEL, Endpoint, StreamedResponse
from tuner.measure.traffic.logged import Fields, RequestForm
from tuner.measure.traffic.pacer import Pacer
from tuner.measure.traffic.prompts import PromptMaker
from tuner.measure.traffic.stream import TokenStream

_CHAT_PATH = "/v1/chat/completions"
_COMPLETION_PATH = "/v1/completions"
_CHECK_SECONDS = 0.25  # how often to check the server's process, and look for silent calls
_THROTTLED = 429
_ENDLESS_CHUNKS = 100  # for each token that was asked for; some servers send a chunk for each letter
_OPEN_FILES = 8192  # each request in flight takes one


def allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))


@dataclass(frozen=True)
class Dialect:
    """The form of request that a server accepts."""

    chat: bool = False
    extras: Mapping[str, bool] = field(default_factory=dict)  # parameters that OpenAI's own API lacks
    model: str = DEFAULT_MODEL

    @property
    def path(self) -> str:
        return _CHAT_PATH if self.chat else _COMPLETION_PATH

    def encode(self, prompt: str | list[int] | Fields, arrival: Arrival, endpoint: Endpoint) -> bytes:
        # Unless a log has a temperature it is left to the server, so that the cost of sampling counts.
        body: Fields = dict(prompt) if isinstance(prompt, dict) else {"prompt": prompt}
        if self.chat and "prompt" in body:
            body["messages"] = [{"role": "user", "content": body.pop("prompt")}]
        body |= {"model": self.model, "max_tokens": arrival.output_tokens, "stream": True}
        body |= {"stream_options": {"include_usage": True}}
        if not RequestForm.of(arrival.body).may_end_early:
            body |= self.extras
        path = _CHAT_PATH if "messages" in body else _COMPLETION_PATH
        content = json.dumps(body).encode()
        headers = {**endpoint.headers, "Content-Length": b"%d" % len(content)}
        head = b"".join(b"%s: %s\r\n" % (name.encode(), value) for name, value in headers.items())
        return f"POST {endpoint.base}{path} HTTP/1.1\r\n".encode() + head + b"\r\n" + content


@dataclass
class Connection:
    """Each call has its own."""

    call: ApiCall
    socket: socket.socket
    descriptor: int  # stays when the socket is wrapped for TLS
    unsent: bytes
    message: bytes  # all of it, if it may have to be sent again
    others: int  # the connections that were open before it
    fewest_prompt_tokens: int
    heard_at: float  # when the server last showed that it works on this call
    stream: TokenStream
    response: StreamedResponse = field(default_factory=StreamedResponse)


class HttpClient:
    """Without a pacer, every request goes out at once and only once."""

    def __init__(
        self,
        endpoint: Endpoint,
        dialect: Dialect,
        prompts: PromptMaker,
        check_server: Callable[[], None],
        pacer: Pacer | None = None,
    ) -> None:
        self.prompts = prompts
        self.token_chunks = 0
        self.silence_timeout = 30.0  # seconds; twice the duration of the longest call so far is added
        self.latest: Connection | None = None  # the warm-up reads the server's own words and counts from it
        self.counts_prompts = False  # whether replies must report the prompt's length; the warm-up sets this
        self.check_server = check_server  # is called a few times a second, and raises an error to end the run
        self.endpoint = endpoint
        self._pacer = pacer
        self._dialect = dialect
        # How many empty chunks the server sends before a first token, learned from the replies so far.
        self._keep_alives = math.inf
        self._selector = selectors.DefaultSelector()
        self._calls = set[ApiCall]()
        self._held = deque[tuple[ApiCall, bytes, int]]()  # each with its message, and its fewest prompt tokens
        self._connections: dict[ApiCall, Connection] = {}
        self._longest = 0.0
        self._checked_at = 0.0

    @property
    def in_flight(self) -> Collection[ApiCall]:
        return self._calls

    def now(self) -> float:
        return time.monotonic()

    def send(self, arrival: Arrival, due: float | None = None) -> ApiCall:
        prompt = self.prompts.make(arrival)
        message = self._dialect.encode(prompt, arrival, self.endpoint)
        now = self.now()
        call = ApiCall(arrival, now if due is None else due, now, repeated_tokens=self.prompts.repeated_tokens)
        self._calls.add(call)
        self._held.append((call, message, self.prompts.fewest_tokens(arrival, prompt)))
        self._release()
        return call

    def wait(self, until: float) -> list[ApiCall]:
        while True:
            ready = self._selector.select(min(min(until, self._next_release()) - self.now(), _CHECK_SECONDS))
            changed = [key.data.call for key, _ in ready if self._advance(key.data)] + self._check()
            self._release()
            if changed or self.now() >= until:
                return changed

    def abandon(self) -> None:
        for connection in list(self._connections.values()):
            self._close(connection)
        self._held.clear()
        self._calls.clear()

    def _next_release(self) -> float:
        if not self._held:
            return math.inf
        return self._pacer.next_turn(self.now(), len(self._connections)) if self._pacer else -math.inf

    def _release(self) -> None:
        """Sends the held requests whose turn has come."""
        for call, _, _ in self._held:
            if call.was_held and not call.was_throttled:  # our own limit on the rate is not the server's latency
                waited = self.now() - call.sent
                call.due += waited
                call.sent += waited
        while self._next_release() <= self.now():
            self._open(*self._held.popleft())
        if self._pacer:
            self._pacer.note_backlog(self.now(), len(self._held))
            for call, _, _ in self._held:
                call.was_held = True
                call.was_throttled |= self._pacer.is_backing_off

    def _open(self, call: ApiCall, message: bytes, fewest_prompt_tokens: int) -> None:
        address = self.endpoint.address
        sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect_ex((address, self.endpoint.port))  # a refusal shows at the first write
        kept = message if self._pacer else b""
        others = len(self._connections)
        stream = TokenStream(RequestForm.of(call.arrival.body))
        connection = Connection(
            call, sock, sock.fileno(), message, kept, others, fewest_prompt_tokens, self.now(), stream
        )
        self.latest = self._connections[call] = connection
        self._selector.register(connection.descriptor, selectors.EVENT_WRITE, connection)
        if self._pacer:
            self._pacer.note_sent(self.now())

    def _write(self, connection: Connection) -> None:
        if (tls := self.endpoint.tls) and not isinstance(connection.socket, ssl.SSLSocket):
            connection.socket.getpeername()  # raises if the connection was refused
            connection.socket = tls.wrap_socket(
                connection.socket, server_hostname=self.endpoint.host, do_handshake_on_connect=False
            )
        if isinstance(connection.socket, ssl.SSLSocket):
            connection.socket.do_handshake()  # does nothing once it is complete
        connection.unsent = connection.unsent[connection.socket.send(connection.unsent) :]
        self._await(connection, selectors.EVENT_WRITE if connection.unsent else selectors.EVENT_READ)

    def _await(self, connection: Connection, event: int) -> None:
        self._selector.modify(connection.descriptor, event, connection)

    def _advance(self, connection: Connection) -> bool:
        """Returns whether the call has just got its first token, or ended."""
        call = connection.call
        had_begun = call.first is not None
        try:
            if connection.unsent:
                self._write(connection)
                return False
            data = connection.socket.recv(1 << 16)
            now = self.now()
            for event in connection.response.feed(data):
                self._take(connection, event, now)
            if connection.response.finished or connection.stream.has_failed:
                self._end(connection, self._judge(connection))
            elif connection.stream.text_chunks > _ENDLESS_CHUNKS * (call.arrival.output_tokens + 1):
                self._end(connection, Fault.ENDLESS)
        except ssl.SSLWantReadError:
            self._await(connection, selectors.EVENT_READ)
        except ssl.SSLWantWriteError:
            self._await(connection, selectors.EVENT_WRITE)
        except OSError:
            self._end(connection, Fault.BROKEN_CONNECTION)
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            self._end(connection, Fault.MALFORMED)
        return call.ended or (call.first is not None and not had_begun)

    def _take(self, connection: Connection, event: Mapping[str, Any], now: float) -> None:
        """Follows a call as it streams. Which of its empty chunks were tokens is certain only at its end."""
        call, stream = connection.call, connection.stream
        chunks, text_chunks = stream.chunks, stream.text_chunks
        stream.take(event, now)
        if stream.chunks == chunks:
            return
        is_text = stream.text_chunks > text_chunks
        if not is_text and call.token_chunks >= call.arrival.output_tokens:
            return  # endless empty chunks must not keep a call alive
        if is_text or stream.chunks <= call.arrival.output_tokens:
            connection.heard_at = now
        if stream.text_chunks or stream.leading_empty_chunks > self._keep_alives:
            call.first = call.first or now
            call.last = now
            call.token_chunks += 1
            self.token_chunks += 1
            self._longest = max(self._longest, now - call.sent)

    def _judge(self, connection: Connection) -> str | None:
        """Returns what is wrong with a reply that has ended. If nothing is, its call gets the final count and times."""
        call, stream, status = connection.call, connection.stream, connection.response.status
        if status != 200:
            return refused(status) if status else Fault.BROKEN_CONNECTION
        if stream.has_failed:
            return Fault.SERVER_ERROR
        if isinstance(tokens := stream.tokens(call.arrival.output_tokens), Fault):
            return tokens
        if (stream.prompt_tokens or self.counts_prompts) and not stream.has_read(connection.fewest_prompt_tokens):
            return Fault.CUT_PROMPT if stream.prompt_tokens else Fault.NO_USAGE
        call.first, call.last = tokens.first, tokens.last
        call.tokens, call.with_first = tokens.count, tokens.with_first
        call.missing_tokens = tokens.missing
        call.has_wrong_form = tokens.has_wrong_form
        call.suspected_fault = tokens.suspected_fault
        call.cached_tokens = stream.cached_tokens
        if leading := stream.leading_empty_chunks:
            self._keep_alives = leading - tokens.empty_before_text if tokens.empty_before_text else math.inf
        return None

    def _check(self) -> list[ApiCall]:
        """Ends the calls that have been silent for too long, and returns them."""
        if (now := self.now()) - self._checked_at < _CHECK_SECONDS:
            return []
        self._checked_at = now
        self.check_server()
        timeout = self.silence_timeout + 2 * self._longest
        silent = [call for call, connection in self._connections.items() if now - connection.heard_at > timeout]
        for call in silent:
            self._end(self._connections[call], Fault.TIMED_OUT)
        return silent

    def _end(self, connection: Connection, error: str | None) -> None:
        call = connection.call
        self._close(connection)
        if self._pacer and connection.response.status == _THROTTLED:
            self._pacer.back_off(self.now(), connection.response.retry_after, connection.others)
            call.was_held = call.was_throttled = True
            self._held.appendleft((call, connection.message, connection.fewest_prompt_tokens))
            return
        call.ended = True
        call.error = error
        self._calls.remove(call)
        if self._pacer:
            self._pacer.note_ended(self.now(), error)

    def _close(self, connection: Connection) -> None:
        self._selector.unregister(connection.descriptor)
        connection.socket.close()
        del self._connections[connection.call]
