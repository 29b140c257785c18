"""Stand-ins for the server's completions and its queue, to drive an engine without HTTP."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Job:
    prompt: list
    max_tokens: int
    sampler: object = None
    tokens: list = field(default_factory=list)
    reused_tokens: int = 0
    prefix_scope: bytes = b""

    @property
    def finished(self):
        return len(self.tokens) == self.max_tokens

    def add(self, token):
        self.tokens += [] if self.finished else [token]


class Queue(list):
    def take(self, count, *, patience_seconds=0, fit=bool):
        size = max((n for n in range(1, min(count, len(self)) + 1) if n == 1 or fit(self[:n])), default=0)
        return [self.pop(0) for _ in range(size)]
