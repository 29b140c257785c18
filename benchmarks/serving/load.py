"""Clients for an export's server. They share its cores, so they use bare sockets and parse only what they count."""

import asyncio
import json
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compile_backends.runtime.serving.text import load_tokenizer

Request = tuple[str, dict[str, Any]]  # the path and the body
_CHAT_OVERHEAD_TOKENS = 40  # the tokens that a chat template adds


class Traffic:
    def __init__(self, export: Path) -> None:
        tokenizer, self._random = load_tokenizer(export), random.Random(0)
        words = (tokenizer.decode([token]) for token in range(tokenizer.get_vocab_size()))
        self._words = [word for word in words if word.startswith(" ") and word[1:].isalpha()]

    def _text(self, tokens: int) -> str:
        return "".join(self._random.choices(self._words, k=tokens))

    def steady(self, shapes: Sequence[Sequence[int]]) -> list[Request]:
        """Returns greedy requests of the shapes that the study measured."""
        return [
            ("completions", {"prompt": self._text(given), "max_tokens": wanted, "temperature": 0})
            for given, wanted in shapes
        ]

    def ragged(self, count: int, context: int) -> list[Request]:
        """Returns requests that strain memory: sampled, half of them chats, and of any length up to `context`."""
        requests: list[Request] = []
        for number in range(count):
            given = self._random.randrange(1, context - _CHAT_OVERHEAD_TOKENS * (number % 2))
            body = {"max_tokens": self._random.randint(1, 24), "top_p": 0.9}
            if number % 2:
                body |= {"messages": [{"role": "user", "content": self._text(max(1, given - 24))}]}
            else:
                body |= {"prompt": self._text(given), "max_tokens": min(body["max_tokens"], context - given)}
            requests.append(("chat/completions" if number % 2 else "completions", body))
        return requests


def throughput(port: int, requests: Sequence[Request], clients: int) -> float:
    """Generated tokens per second, from the first byte sent to the last received. Every reply is streamed."""

    async def everyone() -> list[int]:
        pending = iter(requests)
        return await asyncio.gather(*(_client(port, pending) for _ in range(clients)))

    started = time.perf_counter()
    tokens = sum(asyncio.run(everyone()))
    return tokens / (time.perf_counter() - started)


async def _client(port: int, pending: Iterator[Request]) -> int:
    tokens = 0
    for path, asked in pending:
        body = json.dumps(asked | {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}})
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"POST /v1/{path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())
        reply = await reader.read()
        writer.close()
        if not reply.endswith(b"data: [DONE]\n\n"):
            raise RuntimeError(reply[-500:])
        tokens += json.loads(reply.rsplit(b"data: ", 2)[1])["usage"]["completion_tokens"]
    return tokens
