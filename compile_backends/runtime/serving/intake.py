"""Reads the bodies of requests and turns them into completions, in bounded memory."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from starlette.requests import Request

from compile_backends.runtime.serving.completion import Completion
from compile_backends.runtime.serving.errors import RequestError, too_long
from compile_backends.runtime.serving.heap import release_free_memory
from compile_backends.runtime.serving.prompts import Prompts
from compile_backends.runtime.serving.schema import Body, parse

_SMALL_BODY_BYTES = 16 << 10
_MOST_CONTAINERS = 4096  # lists and objects, such as messages; an empty one takes up to a kilobyte once it is parsed
_SPARE_VALUES = 32 << 10  # beyond the token ids of the longest prompt
_LARGE_BODIES = 4  # all the bodies in memory together may be as large as this many of the largest size


class Intake:
    def __init__(self, prompts: Prompts) -> None:
        self._largest_body = prompts.largest_body
        self._most_values = _SPARE_VALUES + prompts.context
        self._held_bytes = 0
        self._tokenizing = ThreadPoolExecutor(1)

    async def read(
        self, request: Request, kind: type[Body], prepare: Callable[[Body], list[Completion]]
    ) -> tuple[Body, list[Completion]]:
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            # A web page may post other types to loopback without the browser asking the server first.
            raise RequestError("send the header Content-Type: application/json")
        body = bytearray()

        def convert() -> tuple[Body, list[Completion]]:
            self._check_structure(body)
            asked = parse(kind, body)
            return asked, prepare(asked)

        try:
            async for part in request.stream():
                body += part
                self._held_bytes += len(part)
                self._check_size(len(body))
            if len(body) <= _SMALL_BODY_BYTES:
                return convert()
            # Large bodies take turns on another thread, so that streams and /health go on meanwhile.
            return await asyncio.get_running_loop().run_in_executor(self._tokenizing, convert)
        finally:
            self._held_bytes -= len(body)
            if len(body) > _SMALL_BODY_BYTES:
                self._tokenizing.submit(release_free_memory)

    def _check_structure(self, body: bytearray) -> None:
        """Parsing takes far more memory than the body itself if that has many small values."""
        if len(body) <= _MOST_CONTAINERS:
            return
        marks = _outside_strings(body)
        if marks.count(b"[") + marks.count(b"{") > _MOST_CONTAINERS or marks.count(b",") >= self._most_values:
            message = f"the body has over {_MOST_CONTAINERS} lists and objects, or over {self._most_values} values"
            raise RequestError(message, code="request_too_large")

    def _check_size(self, size: int) -> None:
        if size > self._largest_body:
            raise too_long(f"the request has over {self._largest_body} bytes, which is more than this server can take")
        if size > _SMALL_BODY_BYTES and self._held_bytes > _LARGE_BODIES * self._largest_body:
            raise RequestError("too many large requests are arriving; try again shortly", status=429, code="queue_full")


def _outside_strings(body: bytearray) -> bytes:
    plain = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    is_inside = np.logical_xor.accumulate(plain == ord('"'))
    return plain[~is_inside].tobytes()
