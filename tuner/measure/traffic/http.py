"""HTTP to a server: where it is, whole replies, and replies that stream server-sent events."""

import http.client
import json
import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Any

DEFAULT_MODEL = "model"
_KEY_VARIABLES = ("TUNER_API_KEY", "VLLM_API_KEY", "LLAMA_API_KEY")
_MOST_BYTES = 1 << 26  # of a whole reply, or of one event
_KEPT_BYTES = 2000  # how much of an error's body is kept


@dataclass(frozen=True)
class Endpoint:
    port: int
    host: str = "127.0.0.1"
    address: str = "127.0.0.1"  # the host's, looked up once
    base: str = ""  # what comes before /v1 in a path
    tls: ssl.SSLContext | None = None
    key: bytes | None = field(default=None, repr=False)

    @staticmethod
    def of_own_server(port: int) -> "Endpoint":
        """It has the client's environment, so it may demand a key from there. Of several, the first is sent."""
        keys = re.findall(rb"[^\s,]+", os.fsencode(" ".join(os.environ.get(name, "") for name in _KEY_VARIABLES)))
        return Endpoint(port, key=keys[0] if keys else None)

    @property
    def headers(self) -> dict[str, bytes]:
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port != (http.client.HTTPS_PORT if self.tls else http.client.HTTP_PORT):
            host += f":{self.port}"
        key = {"Authorization": b"Bearer " + self.key} if self.key else {}
        return {"Host": host.encode("idna"), "Connection": b"close", "Content-Type": b"application/json", **key}

    def without_key(self, reply: bytes) -> bytes:
        """A server may echo the headers, and the part of its reply that we keep may end inside the key."""
        if not self.key:
            return reply
        cut = next((size for size in range(len(self.key), 0, -1) if reply.endswith(self.key[:size])), 0)
        return (reply[:-cut] if cut and len(reply) >= _KEPT_BYTES else reply).replace(self.key, b"***")

    def exchange(self, path: str, body: object = None, seconds: float = 2) -> tuple[int, bytes]:
        """Gets the path, or posts `body` to it as JSON. Raises OSError or HTTPException if there is no answer."""
        if self.tls:
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                self.host, self.port, timeout=seconds, context=self.tls
            )
        else:
            connection = http.client.HTTPConnection(self.address, self.port, timeout=seconds)
        try:
            content = None if body is None else json.dumps(body)
            connection.request("POST" if content else "GET", self.base + path, content, self.headers)
            response = connection.getresponse()
            return response.status, response.read(_MOST_BYTES)
        finally:
            connection.close()

    def fetch(self, path: str, body: object = None, seconds: float = 2) -> tuple[int | None, bytes]:
        """Like `exchange`, but the status is None if there was no answer."""
        try:
            return self.exchange(path, body, seconds)
        except (OSError, http.client.HTTPException):
            return None, b""

    def model_name(self) -> str:
        """Some servers answer only to the name that they list."""
        return next(iter(listed_models(self.fetch("/v1/models")[1])), DEFAULT_MODEL)


def listed_models(reply: bytes) -> list[str]:
    try:
        return [str(model["id"]) for model in json.loads(reply)["data"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


class StreamedResponse:
    """Parses a response as its bytes come. `feed` raises ValueError if they are malformed.

    With h11 the client took 65 µs of CPU time for each token instead of 34, and it may share the server's cores.
    """

    def __init__(self) -> None:
        self.status: int | None = None
        self.finished = False
        self.error_body = b""  # the start of the body, if the status is not 200
        self.retry_after = b""  # that header's value
        self._unread = b""
        self._line = b""  # the body's last line, which is not yet complete
        self._chunked = False
        self._bytes_left: int | None = None  # known if the response announced its length

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        """Returns the events that these bytes complete. No bytes means that the server has closed the connection."""
        self._unread += data
        self.finished = not data
        if len(self._unread) + len(self._line) > _MOST_BYTES:
            raise ValueError("a line has no end")
        if self.status is None and not self._read_head():
            return []
        body = self._read_chunks() if self._chunked else self._read_plain()
        if self.status != 200:
            self.error_body = (self.error_body + body)[:_KEPT_BYTES]
            return []
        *lines, self._line = (self._line + body + b"\n" * self.finished).split(b"\n")
        payloads = [line[5:].strip() for line in lines if line.startswith(b"data:")]
        payloads += [b'{"error": true}' for line in lines if line.startswith(b"error:")]  # older llama-servers' way
        self.finished |= b"[DONE]" in payloads
        return [json.loads(payload.decode(errors="replace")) for payload in payloads if payload.startswith(b"{")]

    def _read_head(self) -> bool:
        head, found, body = self._unread.partition(b"\r\n\r\n")
        if not found:
            return False
        first, *lines = head.lower().split(b"\r\n")
        headers = {name: value.strip() for name, _, value in (line.partition(b":") for line in lines)}
        self.status, self._unread = int(first.partition(b" ")[2][:3]), body
        self.retry_after = headers.get(b"retry-after", b"")
        self._chunked = headers.get(b"transfer-encoding") == b"chunked"
        self._bytes_left = int(headers[b"content-length"]) if b"content-length" in headers else None
        return True

    def _read_plain(self) -> bytes:
        body, self._unread = self._unread, b""
        if self._bytes_left is not None:
            self._bytes_left -= len(body)
            self.finished |= self._bytes_left <= 0
        return body

    def _read_chunks(self) -> bytes:
        chunks, position = [], 0
        while (line_end := self._unread.find(b"\r\n", position)) >= 0:
            size, start = int(self._unread[position:line_end].partition(b";")[0], 16), line_end + 2
            self.finished |= size == 0
            if size <= 0 or len(self._unread) < start + size + 2:
                break
            chunks.append(self._unread[start : start + size])
            position = start + size + 2
        self._unread = self._unread[position:]
        return b"".join(chunks)
