"""Bounds the memory of requests: while their bodies are read, and then until their replies have been."""

import asyncio
import ctypes
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from starlette.requests import Request

from compile_backends.runtime.serving.completion import Completion
from compile_backends.runtime.serving.errors import RequestError, too_long
from compile_backends.runtime.serving.prompts import Prompts
from compile_backends.runtime.serving.schema import Body, Parameters, parse

_SMALL_BODY_BYTES = 16 << 10
_MOST_CONTAINERS = 4096  # lists and objects, such as messages; an empty one takes up to a kilobyte once it is parsed
_DEEPEST = 48  # a template that indents its tools makes each value as long as it is deep
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1
_NO_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_SPARE_VALUES = 32 << 10  # beyond the token ids of the longest prompt
_LARGE_BODIES = 4  # all the bodies in memory together may be as large as this many of the largest size
_REQUEST_BYTES = 32 << 10  # its headers, its tasks, and what waits to be sent
_COMPLETION_BYTES = 8 << 10
_TOKEN_BYTES, _SCORE_BYTES, _BIAS_BYTES = 4, 8, 128
_SPARE_BYTES = 2 << 20

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def release_free_memory() -> None:
    """Returns freed memory to the system, so that the process holds only what it uses."""
    if _trim:
        _trim(0)


class Intake:
    """Reads the bodies of requests, and turns them into completions."""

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
        brackets = np.frombuffer(marks.translate(_DEPTH_CHANGES, _NO_BRACKETS), np.int8)
        if brackets.cumsum(dtype=np.int32).max(initial=0) > _DEEPEST:
            raise RequestError(f"the body is nested over {_DEEPEST} levels deep", code="request_too_large")

    def _check_size(self, size: int) -> None:
        if size > self._largest_body:
            raise too_long(f"the request has over {self._largest_body} bytes, which is more than this server can take")
        if size > _SMALL_BODY_BYTES and self._held_bytes > _LARGE_BODIES * self._largest_body:
            raise RequestError("too many large requests are arriving; try again shortly", status=429, code="queue_full")


def _outside_strings(body: bytearray) -> bytes:
    plain = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    is_inside = np.logical_xor.accumulate(plain == ord('"'))
    return plain[~is_inside].tobytes()


class RequestBudget:
    """A full queue of the longest plain requests fits. Log-probabilities, echoes, schemas and the like take extra."""

    def __init__(self, completions: int, context: int) -> None:
        self._size = _SPARE_BYTES + completions * (_REQUEST_BYTES + _COMPLETION_BYTES + context * _TOKEN_BYTES)
        self._context = context
        self._taken = 0

    def take(self, size: int) -> None:
        if size > self._size:
            raise RequestError(
                f"the request may need {size >> 10} KiB, and this server has {self._size >> 10} KiB for its requests; "
                "lower n, max_tokens or the number of logprobs",
                code="request_too_large",
            )
        if self._taken + size > self._size:
            raise RequestError("the queue's memory is full; try again shortly", status=429, code="queue_full")
        self._taken += size

    def give_back(self, size: int) -> None:
        self._taken -= size

    def most_bytes(self, asked: Parameters, completions: Sequence[Completion]) -> int:
        """What a request holds if all its completions run to their full length, and its client reads nothing."""
        stops = [sys.getsizeof(stop) for stop in asked.stop]
        size = _REQUEST_BYTES + len(asked.logit_bias) * _BIAS_BYTES + sum(stops)
        for completion in completions[:: asked.n]:  # the choices of one prompt share these
            size += len(completion.prompt) * _TOKEN_BYTES + sys.getsizeof(completion.echo)
        if structure := completions[0].structure:
            size += sum(map(sys.getsizeof, (structure.grammar, *structure.bare_starts)))
        held_back = 2 * max(stops, default=0)  # the start of a stop string, on each of the two threads
        copies = 2 if asked.presence_penalty or asked.frequency_penalty else 1  # the sampler then keeps the tokens too
        for completion in completions:
            scores = completion.scores.width if completion.scores else 0
            tokens = completion.max_tokens
            if len(completions) == 1 and not scores:
                # A chat's default is the whole KV cache, which only one at a time can fill.
                tokens = min(tokens, self._context)
            size += _COMPLETION_BYTES + held_back + tokens * (copies * _TOKEN_BYTES + scores * _SCORE_BYTES)
        return size
