"""The answer to one request, whole or as server-sent events, in the shapes of OpenAI's API."""

import asyncio
import copy
import functools
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Any

from compile_backends.runtime.serving.completion import ABANDONED, Completion, Reader
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.lazy_json import LazyList, LazyObject, LazyText, blocks
from compile_backends.runtime.serving.logprobs import LogprobWriter
from compile_backends.runtime.serving.schema import ChatRequest, Parameters, StreamOptions
from compile_backends.runtime.serving.structure import Piece, Splitter, Structure


class ReplyWriter:
    """It listens to its completions, so it must be made before they are queued.

    Its text is made only as it is sent, so neither a long reply nor a slow client adds to its memory.
    """

    def __init__(
        self, model: str, asked: Parameters, completions: Sequence[Completion], token_bytes: Callable[[int], bytes]
    ) -> None:
        self._asked, self.completions, self._chat = asked, completions, isinstance(asked, ChatRequest)
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._readers = [Reader(completion) for completion in completions]
        self._messages = [_Message(r, r.completion.structure) for r in self._readers if r.completion.structure]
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
        if failure := next((c.failure for c in self.completions if c.failure), None):
            raise copy.copy(failure)  # raising the one that is kept would tie the request into a cycle
        if any(completion.finish_reason == ABANDONED for completion in self.completions):
            raise RequestError("the server stopped before it had finished; its log says why", status=500)
        await self._changed.wait()
        self._changed.clear()

    def _whole_choice(self, index: int) -> dict[str, Any] | LazyObject:
        if self._messages:
            return LazyObject(self._structured_choice(index))
        reader, completion = self._readers[index], self.completions[index]
        pieces = itertools.chain([completion.echo], (reader.read() for _ in completion.tokens))
        return self._choice(index, LazyText(pieces), len(completion.tokens), completion.finish_reason, is_first=True)

    def _next_token(self, index: int) -> dict[str, Any] | LazyObject:
        """Clients count and time tokens by their chunks, so even a token without text gets one."""
        if self._messages:
            return LazyObject(self._structured_choice(index))
        reader = self._readers[index]
        text = reader.read()
        is_first = reader.position == 1
        piece = LazyText([reader.completion.echo, text]) if is_first else text
        return self._choice(index, piece, reader.position, reader.finish_reason, is_first=is_first)

    def _structured_choice(self, index: int) -> Iterator[tuple[str, Any]]:
        """The whole choice, or its next token. Its finish reason is known only once its message has been written."""
        message, writer = self._messages[index], self._logprobs[index]
        yield "index", index
        yield ("delta", message.next_delta()) if self._asked.stream else ("message", LazyObject(message.whole()))
        yield "logprobs", writer.up_to(self._readers[index].position) if writer else None
        yield "finish_reason", message.finish_reason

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


class _Message:
    """Reads a structured completion as the assistant's message, with its thought, its content and its calls."""

    def __init__(self, reader: Reader, structure: Structure) -> None:
        self._reader = reader
        self._splitter = Splitter(structure)
        self._calls = 0

    @property
    def finish_reason(self) -> str | None:
        reason = self._reader.finish_reason
        return "tool_calls" if reason == "stop" and self._splitter.is_after_call else reason

    def next_delta(self) -> dict[str, Any]:
        delta: dict[str, Any] = {} if self._reader.position else {"role": "assistant"}
        calls: dict[int, dict[str, Any]] = {}
        for field, text in self._read():
            if field == "name":
                calls[self._calls] = _call(text, "")
                self._calls += 1
            elif field == "arguments":
                calls.setdefault(self._calls - 1, {"function": {}})["function"]["arguments"] = text
            else:
                delta[field] = text
        return delta | ({"tool_calls": [{"index": index, **call} for index, call in calls.items()]} if calls else {})

    def whole(self) -> Iterator[tuple[str, Any]]:
        tokens = self._reader.completion.tokens
        runs = itertools.groupby((piece for _ in tokens for piece in self._read()), lambda piece: piece.field)
        fields = ((field, (piece.text for piece in run)) for field, run in runs)
        yield "role", "assistant"
        has_content = False
        for field, pieces in fields:
            if field == "name":
                yield "tool_calls", LazyList(_whole_calls(itertools.chain([(field, pieces)], fields)))
            else:
                has_content |= field == "content"
                yield field, LazyText(pieces)
        if not has_content:
            yield "content", None if self._splitter.has_called else ""

    def _read(self) -> list[Piece]:
        text = self._reader.read()
        return self._splitter.add(text, last=self._reader.finish_reason is not None)


def _whole_calls(fields: Iterator[tuple[str, Iterable[str]]]) -> Iterator[dict[str, Any]]:
    """Names and arguments take turns."""
    for _, pieces in fields:
        name = "".join(pieces)
        _, arguments = next(fields, ("arguments", ()))
        yield _call(name, LazyText(arguments))


def _call(name: str, arguments: str | LazyText) -> dict[str, Any]:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _event(content: dict[str, Any]) -> Iterator[str]:
    return blocks(content, "data: ", "\n\n")
