"""The routes of the OpenAI-compatible API."""

import asyncio
import contextlib
import functools
import hashlib
import itertools
import secrets
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from compile_backends.runtime.serving.completion import Completion, JobQueue
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.intake import Intake, RequestBudget
from compile_backends.runtime.serving.metrics import CONTENT_TYPE, Metrics
from compile_backends.runtime.serving.prompts import Prompts
from compile_backends.runtime.serving.reply import ReplyWriter
from compile_backends.runtime.serving.schema import ChatRequest, CompletionRequest, Parameters
from compile_backends.runtime.serving.text import token_bytes

_Handler = Callable[[Request], Awaitable[Response]]


class Api:
    def __init__(self, model: str, prompts: Prompts, queue: JobQueue, metrics: Metrics, keys: Sequence[str]) -> None:
        self._model, self._prompts, self._queue, self._metrics, self._keys = model, prompts, queue, metrics, keys
        self._intake = Intake(prompts)
        self._budget = RequestBudget(queue.capacity, prompts.planned_context)
        self._card = {"id": model, "object": "model", "created": int(time.time()), "owned_by": "tuner"}
        self._card["max_model_len"] = prompts.context

    def app(self) -> Starlette:
        routes = [
            Route("/v1/completions", self._with_key(self._complete), methods=["POST"]),
            Route("/v1/chat/completions", self._with_key(self._chat), methods=["POST"]),
            Route("/v1/models", self._with_key(self._models)),
            Route("/v1/models/{name:path}", self._with_key(self._one_model)),
            Route("/metrics", self._with_key(self._scrape)),
            Route("/health", self._health),
        ]
        errors = (RequestError, HTTPException, ClientDisconnect, Exception)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, self._refusal))

    def _with_key(self, handler: _Handler) -> _Handler:
        async def checked(request: Request) -> Response:
            request.state.client = _identify(request.headers.get("authorization", ""), self._keys)
            return await handler(request)

        return checked

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "stopping"}, 503) if self._queue.closed else JSONResponse({"status": "ok"})

    async def _scrape(self, _: Request) -> Response:
        return Response(self._metrics.text(), media_type=CONTENT_TYPE)

    async def _models(self, _: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._card]})

    async def _one_model(self, request: Request) -> Response:
        if request.path_params["name"] != self._model:
            raise RequestError(f"this server has only {self._model}", "model", status=404, code="model_not_found")
        return JSONResponse(self._card)

    async def _complete(self, request: Request) -> Response:
        return await self._answer(request, *await self._intake.read(request, CompletionRequest, self._prompts.for_text))

    async def _chat(self, request: Request) -> Response:
        return await self._answer(request, *await self._intake.read(request, ChatRequest, self._prompts.for_chat))

    async def _answer(self, request: Request, asked: Parameters, completions: Sequence[Completion]) -> Response:
        scope = _prefix_scope(request.state.client, asked.cache_salt)
        for completion in completions:
            completion.prefix_scope = scope
        reply, end = await self._accept(asked, completions)
        if asked.stream:
            return _Blocks(reply.events(), "text/event-stream", end)
        left = asyncio.ensure_future(request.receive())  # after the body, only a disconnect can arrive
        left.add_done_callback(lambda _: reply.close())
        try:
            body = await reply.whole()
            start = list(itertools.islice(body, 2))
        except BaseException:
            end()
            raise
        finally:
            left.cancel()
        if len(start) > 1:
            return _Blocks(_one_by_one(itertools.chain(start, body)), "application/json", end)
        end()
        return Response(start[0], media_type="application/json")

    async def _accept(
        self, asked: Parameters, completions: Sequence[Completion]
    ) -> tuple[ReplyWriter, Callable[[], None]]:
        """Queues a request. Returns its reply, and what to call once that has been sent or the client has left."""
        reply_bytes = self._budget.most_bytes(asked, completions)
        reply = ReplyWriter(self._model, asked, completions, functools.partial(token_bytes, self._prompts.tokenizer))
        with contextlib.ExitStack() as held:
            held.callback(reply.close)
            self._budget.take(reply_bytes)
            held.callback(self._budget.give_back, reply_bytes)
            await self._prompts.grammars.check(completions[0])
            self._queue.put(completions)
            release = held.pop_all().close

        def end() -> None:
            release()
            self._metrics.record(completions)

        return reply, end

    async def _refusal(self, request: Request, error: Exception) -> Response:
        if isinstance(error, RequestError):
            traceback.clear_frames(error.__traceback__)  # they hold the request's body until a garbage collection
        elif isinstance(error, HTTPException):
            error = RequestError(f"{request.method} {request.url.path}: {error.detail}", status=error.status_code)
        elif isinstance(error, ClientDisconnect):
            error = RequestError("the request did not arrive whole", status=408)
        else:
            error = RequestError("the server failed; its log says why", status=500)
        self._metrics.refusals.labels(error.status).inc()
        return JSONResponse(error.body(), error.status, {"Retry-After": "1"} if error.status == 429 else None)


def _identify(authorization: str, keys: Sequence[str]) -> int:
    """Returns the number of the client's key. Without keys, everyone is client 0."""
    scheme, _, given = authorization.partition(" ")
    matches = [secrets.compare_digest(given.encode(), key.encode()) for key in keys]
    if keys and not (scheme.lower() == "bearer" and any(matches)):
        raise RequestError("the API key is missing or wrong", status=401, code="invalid_api_key")
    return matches.index(True) if keys else 0


def _prefix_scope(client: int, cache_salt: str | None) -> bytes:
    """A cached prefix shows in `usage` and in the time to the first token, so it is shared only within a scope."""
    return hashlib.sha256(f"{client}:{cache_salt or ''}".encode()).digest()


async def _one_by_one(blocks: Iterable[str]) -> AsyncIterator[str]:
    for block in blocks:
        yield block


class _Blocks(StreamingResponse):
    """Sends a reply as fast as its client reads, and calls `end` when it is complete or the client has left."""

    def __init__(self, blocks: AsyncIterator[str], media_type: str, end: Callable[[], None]) -> None:
        super().__init__(blocks, media_type=media_type, headers={"Cache-Control": "no-cache"})
        self._end = end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_turn(message: Message) -> None:
            await send(message)
            await asyncio.sleep(0)  # other clients get their turn, even if this one never has to be waited for

        # Starlette's own method needs a task group from anyio, whose import would delay the first request.
        tasks = [asyncio.ensure_future(work) for work in (self.stream_response(send_in_turn), receive())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            self._end()
