"""The answer to one request, whole or as server-sent events, in the shapes of OpenAI's API."""

import asyncio
import functools
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from compile_backends.runtime.serving.completion import ABANDONED, Completion, Reader
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.lazy_json import LazyList, LazyText, blocks
from compile_backends.runtime.serving.logprobs import LogprobWriter
from compile_backends.runtime.serving.schema import ChatRequest, Parameters, StreamOptions


class Reply:
    """A reply listens to its completions, so it must be made before they are queued.

    Its text is made only as it is sent, so neither a long reply nor a slow client adds to its memory.
    """

    def __init__(
        self, model: str, asked: Parameters, completions: Sequence[Completion], token_bytes: Callable[[int], bytes]
    ) -> None:
        self._asked, self.completions, self._chat = asked, completions, isinstance(asked, ChatRequest)
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._readers = [Reader(completion) for completion in completions]
        self._logprobs = [
            None if c.scores is None else LogprobWriter(c.scores, token_bytes, chat=self._chat) for c in completions
        ]
        kind = ("chat.completion.chunk" if asked.stream else "chat.completion") if self._chat else "text_completion"
        identity = f"{'chatcmpl' if self._chat else 'cmpl'}-{secrets.token_hex(12)}"
        self._head = {"id": identity, "object": kind, "created": int(time.time()), "model": model}
        for completion in completions:
            completion.listener = functools.partial(self._wake, completion)

    def close(self) -> None:
        """Abandons what is unfinished, and breaks the reference cycles that would keep the request in memory."""
        for completion in self.completions:
            completion.abandon()
            completion.listener = lambda: None

    async def whole(self) -> Iterator[str]:
        """Waits for the last token, and returns the body in blocks."""
        while not all(c.finished and c.finish_reason != ABANDONED for c in self.completions):
            await self._next_change()
        choices = map(self._whole_choice, range(len(self.completions)))
        usage = self._usage(sum(len(completion.tokens) for completion in self.completions))
        return blocks(self._head | {"choices": LazyList(choices), "usage": usage})

    async def events(self) -> AsyncIterator[str]:
        options = self._asked.stream_options or StreamOptions()
        head = self._head | ({"usage": None} if options.include_usage else {})
        read = 0
        try:
            while not all(reader.finish_reason for reader in self._readers):
                ready = [index for index, reader in enumerate(self._readers) if reader.has_more]
                if not ready:
                    await self._next_change()
                for index in ready:
                    read += 1
                    chunk = head | {"choices": LazyList([self._next_token(index)])}
                    usage = {"usage": self._usage(read)} if options.continuous_usage_stats else {}
                    for block in _event(chunk | usage):
                        yield block
            last = _event(head | {"choices": [], "usage": self._usage(read)}) if options.include_usage else ()
            yield "".join(last) + "data: [DONE]\n\n"
        except RequestError as error:
            yield "".join(_event(error.body()))

    def _wake(self, completion: Completion) -> None:
        """Runs on the engine's thread."""
        if (self._asked.stream or completion.finished) and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._changed.set)

    async def _next_change(self) -> None:
        if any(completion.finish_reason == ABANDONED for completion in self.completions):
            raise RequestError("the server stopped before it had finished; its log says why", status=500)
        await self._changed.wait()
        self._changed.clear()

    def _whole_choice(self, index: int) -> dict[str, Any]:
        reader, completion = self._readers[index], self.completions[index]
        pieces = itertools.chain([completion.echo], (reader.read() for _ in completion.tokens))
        return self._choice(index, LazyText(pieces), len(completion.tokens), completion.finish_reason, is_first=True)

    def _next_token(self, index: int) -> dict[str, Any]:
        """Clients count and time tokens by their chunks, so even a token without text gets one."""
        reader = self._readers[index]
        text = reader.read()
        is_first = reader.position == 1
        piece = LazyText([reader.completion.echo, text]) if is_first else text
        return self._choice(index, piece, reader.position, reader.finish_reason, is_first=is_first)

    def _choice(
        self, index: int, text: str | LazyText, generated: int, finish_reason: str | None, *, is_first: bool
    ) -> dict[str, Any]:
        content: dict[str, Any] = {"text": text}
        if self._chat:
            role = {"role": "assistant"} if is_first else {}
            content = {"delta" if self._asked.stream else "message": {**role, "content": text}}
        writer = self._logprobs[index]
        logprobs = writer.up_to(generated) if writer else None
        return {"index": index, **content, "logprobs": logprobs, "finish_reason": finish_reason}

    def _usage(self, generated: int) -> dict[str, Any]:
        one_for_each_prompt = self.completions[:: self._asked.n]
        given = sum(len(completion.prompt) for completion in one_for_each_prompt)
        return {
            "prompt_tokens": given,
            "completion_tokens": generated,
            "total_tokens": given + generated,
            "prompt_tokens_details": {"cached_tokens": sum(c.reused_tokens for c in one_for_each_prompt)},
        }


def _event(content: dict[str, Any]) -> Iterator[str]:
    return blocks(content, "data: ", "\n\n")
