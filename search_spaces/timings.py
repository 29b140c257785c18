"""What a running server was seen to do, as plain data: the timings that a step model is fitted to, and a replay."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from search_spaces.traffic import Arrival


@dataclass(frozen=True)
class BusySpan:
    """The totals over a time in which the server was never idle. It is one row of a fit."""

    seconds: float
    steps: float  # the tokens that one running stream got. A prompt with no stream beside it counts as one step
    decoded: float = 0  # tokens, over all streams, without each reply's first
    context: float = 0  # the sum, over those tokens, of their sequence's length
    prompts: int = 0  # that were computed
    prompt_tokens: float = 0  # of those prompts, less what came from a prefix cache
    prompt_pairs: float = 0  # the sum, over those tokens, of their position


@dataclass(frozen=True)
class Timings:
    """Sizes are what was seen, so the server may have more."""

    spans: tuple[BusySpan, ...]
    slots: int  # the most requests that streamed at once
    pool_tokens: int | None = None  # what the KV cache held when it was full; None if it was never seen full
    held_tokens: int = 0  # the most that it held. Unless it `preempts`, a request counts with its whole reply
    prompt_chunk: int | None = None  # prompt tokens in a step beside running streams; None for a whole prompt
    cached_tokens: int = 0  # what the prefix cache holds; 0 if no hit was seen
    latency: float = 0  # seconds that the network adds to a first token. Spans leave them out
    prompts_in_parallel: bool = False  # prompts delay neither each other nor running streams
    preempts: bool = False  # a running stream was paused
    reused_share: float = 0  # of the prompt tokens of the traffic that was sent, the share that was cached

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(content: Mapping[str, Any]) -> "Timings":
        return Timings(**{**content, "spans": tuple(BusySpan(**span) for span in content["spans"])})


@dataclass(frozen=True)
class Turn:
    """One request of a replay. It is due at `at`, but no sooner than `pause` after the end of the turn `after`."""

    at: float  # seconds from the start
    arrival: Arrival
    after: int | None = None  # the index of the turn before it in its conversation
    pause: float = 0
    origin: int | None = None  # which request of the trace it is


@dataclass(frozen=True)
class Reply:
    """What became of a turn. Times are seconds from the start, and latencies count from `due`."""

    due: float
    time_to_first_token: float | None = None
    time_per_output_token: float | None = None
    ended: float | None = None  # None if it failed or was not finished
    good: bool = False  # it ended within every limit


@dataclass(frozen=True)
class Replayed:
    replies: tuple[Reply, ...]  # one for each turn, in their order
    timings: Timings | None = None  # with the spans of the replay itself, in the order of time
    slowdown: float = 1  # how many times longer a lone request took after the replay than before it

    @property
    def attainment(self) -> float:
        return sum(reply.good for reply in self.replies) / len(self.replies)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(content: Mapping[str, Any]) -> "Replayed":
        replies = tuple(Reply(**reply) for reply in content["replies"])
        timings = Timings.from_json(content["timings"]) if content["timings"] else None
        return Replayed(replies, timings, content["slowdown"])
