"""The requests that a served study sends to each config. The study stores them, so that it needs no file later."""

from collections import Counter
from dataclasses import dataclass, field

# The keys of a request that hold its reply to a grammar: OpenAI's, then vLLM's and llama.cpp's.
CONSTRAINTS = frozenset(
    {"response_format", "structured_outputs", "json_schema", "grammar"}
    | {"guided_json", "guided_regex", "guided_choice", "guided_grammar"}
)


@dataclass(frozen=True)
class Arrival:
    input_tokens: int
    output_tokens: int
    # The pause before this request, as a multiple of the mean pause. None: arrivals are a Poisson process.
    gap: float | None = None
    # The blocks that the prompt starts with, each as (id, tokens). Blocks with the same id hold the same tokens.
    prefix: tuple[tuple[int, int], ...] = ()
    # The real prompt, where the trace has one. It must never reach a log, report or export.
    text: str | None = field(default=None, repr=False)
    # The request that `text` is a flat copy of, as JSON in OpenAI's form: `messages` or `prompt`, with its tools and
    # settings, but no model or length limit. It is as private as `text`.
    body: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Traffic:
    arrivals: tuple[Arrival, ...]  # in the order in which they are sent
    rate: float | None  # requests a second that the deployment must serve; None if neither study nor trace says
    notes: tuple[str, ...] = ()  # sentences for the user, such as which rows were skipped and why
    # The rate of the trace's busiest minute, or 0 if it has no times. None without a trace, or if it was not stored.
    trace_rate: float | None = None

    @property
    def shares_prefixes(self) -> bool:
        """Whether a tenth of the prompts' tokens repeat earlier ones, besides a start that most prompts have."""
        uses = Counter(block for arrival in self.arrivals for block in arrival.prefix)
        repeated = sum(tokens * (n - 1) for (_, tokens), n in uses.items() if n < len(self.arrivals) / 10)
        return 10 * repeated > sum(arrival.input_tokens for arrival in self.arrivals)
