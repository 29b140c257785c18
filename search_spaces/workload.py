"""The `workload` section of a study file: the requests that a study tunes for."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import Field, GetJsonSchemaHandler, ValidationError, field_validator, model_serializer, model_validator
from pydantic_core import CoreSchema

from search_spaces.arithmetic import round_up
from search_spaces.errors import FieldError
from search_spaces.section import Count, Section, field_error, plain_key, unknown_key
from search_spaces.units import Rate, Whole

_SHARE_TOLERANCE = 0.1
_ENOUGH_SEQUENCES = 64


class RequestLengths(Section):
    input_tokens: Count = 128
    output_tokens: Count = 64
    weight: float = Field(default=1, ge=1e-12, le=1e12)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


# Stands for the requests of a trace that has not been read yet. It fits any context.
UNREAD = (RequestLengths(input_tokens=1, output_tokens=1),)


Routing = Literal["random", "least_loaded", "sticky"]
TimeUnit = Literal["s", "ms", "us", "ns", "d"]
TIME_UNITS: dict[str, TimeUnit] = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microsecond", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nsec", "nano", "nanos", "nanosecond", "nanoseconds"), "ns"),
    **dict.fromkeys(("d", "days"), "d"),
}
Name = Annotated[str, Field(min_length=1)]


class TraceSource(Section):
    """A trace's file, and those of its fields that the user has named. A file alone is written as its path."""

    file: Name  # relative to the study file
    time: Name | None = None
    time_unit: TimeUnit | None = None
    input_tokens: Name | None = None
    output_tokens: Name | None = None
    session: Name | None = None
    send: Literal["logged", "text"] | None = None

    @classmethod
    def expand_shorthand(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str | int | float) else given

    @field_validator("time_unit", mode="before")
    @classmethod
    def _allow_other_spellings(cls, unit: Any) -> Any:
        return TIME_UNITS.get(unit.strip().casefold(), unit) if isinstance(unit, str) else unit

    @property
    def named(self) -> dict[str, str]:
        return {key: value for key, value in self if value and key != "file"}

    @model_serializer
    def _as_written(self) -> str | dict[str, str]:
        return {"file": self.file, **self.named} if self.named else self.file

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        written = handler(schema)
        handler.resolve_ref_schema(written)["type"] = ["string", "object"]
        return written


class Workload(Section):
    """One request shape, a weighted mix of shapes, or a trace.

    When a study is defined, its trace is read, and `requests` and `max_context` are filled in from it.
    """

    requests: tuple[RequestLengths, ...] = Field(default=(RequestLengths(),), min_length=1)
    max_context: Count | None = None
    trace: TraceSource | None = None
    rate: Rate | None = None  # requests a second that the deployment must serve
    routing: Routing = "random"  # how the balancer chooses a replica
    shared_prefix_tokens: Whole = Field(default=0, ge=0)  # how many tokens at its start each prompt shares with all

    @classmethod
    def expand_shorthand(cls, given: Any) -> Any:
        """The keys of a single request may be written directly under `workload`."""
        if not isinstance(given, dict):
            return given
        single = {key: value for key, value in given.items() if plain_key(key) not in cls.model_fields}
        has_trace = any(plain_key(key) == "trace" and value is not None for key, value in given.items())
        if "requests" in map(plain_key, given):
            return given
        if not single:
            return given | {"requests": UNREAD} if has_trace else given
        for key in single:
            if plain_key(key) not in RequestLengths.model_fields:
                raise unknown_key(key, [*RequestLengths.model_fields, *cls.model_fields])
            if has_trace:
                raise FieldError((key,), "a trace brings its own lengths; give either this key or `trace`")
        try:
            request = RequestLengths.model_validate(single)
        except ValidationError as error:  # report the key where the user wrote it, not under `requests`
            raise field_error(error) from error
        return {key: value for key, value in given.items() if key not in single} | {"requests": [request]}

    @model_validator(mode="after")
    def _check_context(self) -> Self:
        if self.context < self._most_tokens.tokens:
            raise FieldError(("max_context",), f"the longest request needs {self._most_tokens.tokens} tokens")
        return self

    @model_validator(mode="after")
    def _check_shared_prefix(self) -> Self:
        if not self.shared_prefix_tokens:
            return self
        shortest = min(request.input_tokens for request in self.requests)
        if self.trace:
            problem = "a trace brings its own shared prefixes; give either this key or `trace`"
        elif not self.rate:
            problem = "only a served study can reuse a prefix; add the `rate` to be served, such as 2/s"
        elif self.shared_prefix_tokens > shortest:
            problem = f"the prefix is part of `input_tokens`, and the shortest prompt has only {shortest} tokens"
        else:
            return self
        raise FieldError(("shared_prefix_tokens",), problem)

    @property
    def is_served(self) -> bool:
        """True if trials start a server and load it over HTTP, instead of timing full batches."""
        return self.trace is not None or self.rate is not None

    @property
    def _most_tokens(self) -> RequestLengths:
        return max(self.requests, key=lambda request: request.tokens)

    @property
    def context(self) -> int:
        return self.max_context or self._most_tokens.tokens

    @property
    def hardest(self) -> RequestLengths:
        """The request that needs the most memory: it fills the context, and no other has a longer prompt."""
        prompt = max(self.context - self._most_tokens.output_tokens, *(r.input_tokens for r in self.requests))
        return RequestLengths(input_tokens=prompt, output_tokens=self.context - prompt)

    @property
    def longest(self) -> RequestLengths:
        """One request that is as long as the longest of the mix, and has its longest prompt. A server must take it."""
        prompt = max(request.input_tokens for request in self.requests)
        return RequestLengths(input_tokens=prompt, output_tokens=self._most_tokens.tokens - prompt)

    def batches(self, batch_size: int) -> list[list[RequestLengths]]:
        """Returns the fewest full batches that hold the mix in about its proportions, each with an even share."""
        total = sum(request.weight for request in self.requests)
        shares = [request.weight / total for request in self.requests]
        for size in itertools.count(round_up(len(shares), batch_size), batch_size):
            counts = apportion(size, shares)
            error = max(abs(count / size / share - 1) for count, share in zip(counts, shares, strict=True))
            if error <= _SHARE_TOLERANCE or size >= _ENOUGH_SEQUENCES:
                break
        grouped = [request for request, count in zip(self.requests, counts, strict=True) for _ in range(count)]
        return [grouped[start :: size // batch_size] for start in range(size // batch_size)]


def apportion(total: int, shares: list[float]) -> list[int]:
    """Splits `total` into whole counts in proportion to the shares. Every count is at least one."""
    counts = [1] * len(shares)
    for _ in range(total - len(shares)):
        counts[max(range(len(shares)), key=lambda n: shares[n] * total - counts[n])] += 1
    return counts
