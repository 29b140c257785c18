"""Stand-ins for the server's completions and its queue, to drive its engine without HTTP."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compile_backends.iree.runtime import served
from compile_backends.runtime.serving.engine import Capacity


@dataclass(eq=False)
class Job:
    prompt: Sequence[int]
    max_tokens: int
    sampler: Callable | None = None
    tokens: list[int] = field(default_factory=list)
    reused_tokens: int = 0
    prefix_scope: bytes = b""

    @property
    def finished(self) -> bool:
        return len(self.tokens) == self.max_tokens

    def add(self, token: int) -> None:
        self.tokens += [] if self.finished else [token]


class Queue(list):
    def take(self, count: int, *, patience_seconds: float = 0, fit: Callable = bool) -> list[Job]:
        size = max((n for n in range(1, min(count, len(self)) + 1) if n == 1 or fit(self[:n])), default=0)
        return [self.pop(0) for _ in range(size)]


def load_batcher(export: Path) -> served.ContinuousBatcher:
    config = json.loads((export / "config.json").read_text())
    return served.load(export, config, Capacity(config["serving"]["batch_size"], config["serving"]["max_context"]))
