"""One replica, as the simulation sees it. It is fitted to a server's timings, or predicted from a device's figures."""

from bisect import bisect_left
from dataclasses import dataclass, replace

# Pairs of a count and its seconds, joined by straight lines. It is flat before the first, and its last slope goes on.
Curve = tuple[tuple[float, float], ...]


def along(curve: Curve, count: float) -> float:
    if not curve or not count:
        return 0.0
    if len(curve) == 1 or count <= curve[0][0]:
        return curve[0][1]
    after = min(bisect_left(curve, (count,)), len(curve) - 1)
    (left, low), (right, high) = curve[after - 1 : after + 1]
    return low + (high - low) * (count - left) / (right - left)


@dataclass(frozen=True)
class StepTime:
    """The seconds that a step of continuous batching takes, as the sum of its parts."""

    by_tokens: Curve = ()  # at all the tokens in the step, decoded or of prompts
    by_sequences: Curve = ()  # at the sequences that decode
    by_prompt_tokens: Curve = ()
    context_token: float = 0.0  # for each token that a decoding sequence attends to
    prompt_pair: float = 0.0  # for each token that a prompt's token attends to
    prompt: float = 0.0  # for each prompt that begins

    def seconds(self, decoding: float, context: float = 0, prompt_tokens: float = 0, prompt_pairs: float = 0) -> float:
        return (
            along(self.by_tokens, decoding + prompt_tokens)
            + along(self.by_sequences, decoding)
            + along(self.by_prompt_tokens, prompt_tokens)
            + self.context_token * context
            + self.prompt_pair * prompt_pairs
        )

    def slower(self, factor: float) -> "StepTime":
        curves = (self.by_tokens, self.by_sequences, self.by_prompt_tokens)
        tokens, sequences, prompts = (tuple((count, factor * time) for count, time in curve) for curve in curves)
        return StepTime(
            tokens, sequences, prompts, factor * self.context_token, factor * self.prompt_pair, factor * self.prompt
        )


@dataclass(frozen=True)
class Replica:
    step: StepTime
    slots: int  # the most requests that run at once
    prompt_chunk: int | None = None  # the most tokens in a step; None takes prompts whole
    pool_tokens: int | None = None  # what the KV cache holds; None if it never fills
    preempts: bool = False  # a full pool evicts the newest request. Otherwise one is admitted only if its end fits
    cache_tokens: int = 0  # what the prefix cache holds
    latency: float = 0.0  # seconds that every reply takes outside the steps
    prompts_in_parallel: bool = False  # a prompt takes a slot, but holds up no other request
    error: float = 0.0  # the share by which real steps may take longer

    def slower(self, factor: float) -> "Replica":
        return replace(self, step=self.step.slower(factor))

    def at_worst(self) -> "Replica":
        return self.slower(1 + self.error)

    def prompt_seconds(self, tokens: int, cached: int = 0) -> float:
        """The time that an idle replica takes over a prompt, of which the first `cached` tokens need no work."""
        chunks, rest = divmod(tokens - cached, self.prompt_chunk or tokens + 1)
        steps = chunks * self.step.seconds(0, 0, self.prompt_chunk or 0) + self.step.seconds(0, 0, rest)
        return self.step.prompt + steps + self.step.prompt_pair * (tokens * tokens - cached * cached) / 2
