"""Bounds the number of clients, and the time of those that are slow to send or to read. Uvicorn bounds neither."""

import asyncio
import json
from http import HTTPStatus
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from compile_backends.runtime.serving.errors import RequestError

# asyncio reads 256 KiB from every ready socket before any handler can refuse its request.
_READ_BYTES = 16 << 10


class BoundedConnection(H11Protocol):
    slow_after_seconds = 1.0
    most_slow_clients = 64
    patience_seconds = 20.0  # how much longer a slow client gets to finish its request
    unread_seconds = 60.0  # how long a client may leave its reply unread

    _timer: asyncio.TimerHandle | None = None
    _unread_timer: asyncio.TimerHandle | None = None
    _is_slow = False

    def __init__(self, *arguments: Any, most_clients: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._most_clients = most_clients

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
        transport.set_write_buffer_limits(0)  # a reply waits as soon as the socket's own buffer is full
        self._start_timer()
        if len(self.connections) > self._most_clients:
            self.connections.discard(self)  # at once, so that it does not count against the next client
            self._answer(HTTPStatus.TOO_MANY_REQUESTS, f"{self._most_clients} clients are already connected")
            transport.close()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread_timer = self.loop.call_later(self.unread_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_unread_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # The state is also IDLE while the headers are incomplete.
        if self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
            self._start_timer()
        else:
            self._stop_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        self._stop_unread_timer()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Does not let a request that is still arriving hold up the server's exit."""
        if self._timer:
            self.transport.close()
        else:
            super().shutdown()

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(self.slow_after_seconds, self._count_as_slow)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._is_slow = None, False

    def _stop_unread_timer(self) -> None:
        if self._unread_timer:
            self._unread_timer.cancel()

    def _count_as_slow(self) -> None:
        if (
            sum(isinstance(other, BoundedConnection) and other._is_slow for other in self.connections)
            >= self.most_slow_clients
        ):
            self._refuse(HTTPStatus.TOO_MANY_REQUESTS, f"{self.most_slow_clients} slow clients are already connected")
        else:
            late = f"the request did not arrive within {self.patience_seconds:g} s"
            self._timer = self.loop.call_later(self.patience_seconds, self._refuse, HTTPStatus.REQUEST_TIMEOUT, late)
            self._is_slow = True

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        if self.conn.our_state is h11.SEND_RESPONSE:  # the headers have arrived, and nothing has been answered
            self._answer(status, message)
        self.transport.close()

    def _answer(self, status: HTTPStatus, message: str) -> None:
        body = json.dumps(RequestError(message, status=status).body())
        head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
        self.transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{head}\r\n\r\n{body}".encode())
