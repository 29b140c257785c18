"""Reads the bodies of requests and turns them into completions, in bounded memory."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request

from compile_backends.serving.completion import Completion
from compile_backends.serving.errors import RequestError, too_long
from compile_backends.serving.heap import release_free_memory
from compile_backends.serving.prompts import Prompts
from compile_backends.serving.schema import Body, parse

_SMALL_BODY_BYTES = 16 << 10
_LARGE_BODIES = 6  # all the bodies in memory together may be as large as this many of the largest size


class Intake:
    def __init__(self, prompts: Prompts) -> None:
        self._context, self._largest_body = prompts.context, prompts.largest_body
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
            self._check_nesting(body)
            return await asyncio.get_running_loop().run_in_executor(self._tokenizing, convert)
        finally:
            self._held_bytes -= len(body)
            if len(body) > _SMALL_BODY_BYTES:
                self._tokenizing.submit(release_free_memory)

    def _check_nesting(self, body: bytearray) -> None:
        """An empty list takes 3 bytes as JSON, and nearly 200 once it is parsed."""
        if body.count(b"[") + body.count(b"{") > (most := _SMALL_BODY_BYTES + 2 * self._context):
            raise RequestError(f"the body has more than {most} opening brackets")

    def _check_size(self, size: int) -> None:
        if size > self._largest_body:
            raise too_long(
                f"a request of over {self._largest_body} bytes exceeds the context of {self._context} tokens"
            )
        if size > _SMALL_BODY_BYTES and self._held_bytes > _LARGE_BODIES * self._largest_body:
            raise RequestError("too many large requests are arriving; try again shortly", status=429, code="queue_full")
