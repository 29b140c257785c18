"""What the simulation of a fleet found. A study stores it, so that showing it needs no trace."""

from dataclasses import dataclass
from typing import Literal

from search_spaces.workload import Routing

Limit = Literal["time_to_first_token", "time_per_output_token"]


@dataclass(frozen=True)
class Latency:
    median: float
    percentile: float  # that of the attainment


@dataclass(frozen=True)
class Period:
    """A part of the trace, on the advised fleet."""

    start: float  # seconds into the trace
    rate: float  # requests a second
    attainment_low: float | None  # None without requests


@dataclass(frozen=True)
class Alternative:
    replicas: int
    attainment: float
    attainment_low: float


@dataclass(frozen=True)
class Replay:
    """One replica's share of the hardest stretch, sent to the real server."""

    replicas: int  # of which it was one
    requests: int
    seconds: float
    attainment: float  # measured
    simulated_attainment: float  # of the same requests, before the replay
    slowdown: float  # how many times as long the real steps took as the simulated ones
    held: bool  # it kept the attainment, or did as well as the simulation of the same requests


@dataclass(frozen=True)
class Fleet:
    """All is simulated but the replays. An attainment is that of the worst five minutes."""

    routing: Routing
    rate: float | None  # requests a second in the busiest minute. Without one, this is one replica at its capacity
    output_rate: float  # generated tokens a second, at that rate
    replicas: int | None  # None if no fleet keeps the limits
    attainment: float  # without `replicas`, what the largest fleet reaches
    attainment_low: float  # with steps that are slower by `error`
    error: float
    requests: int  # how many were simulated
    capacity: float | None = None  # without a rate: the requests a second that one replica holds, arriving at random
    broken_limit: Limit | None = None  # the limit that no fleet keeps
    obstacle: str | None = None  # the same, as a sentence
    time_to_first_token: Latency | None = None  # in the hardest stretches
    time_per_output_token: Latency | None = None
    in_flight: float | None = None  # a replica's mean number of requests in the hardest five minutes
    hardest: float = 0  # when those five minutes begin, in seconds into the trace
    periods: tuple[Period, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    replays: tuple[Replay, ...] = ()
    slowed_by: float = 1  # how many times as long the steps took in the replays as before them, where that mattered
    notes: tuple[str, ...] = ()

    @property
    def is_proved(self) -> bool:
        """Whether the latest replay held, on these replicas or fewer."""
        return bool(self.replicas and self.replays and self.replays[-1].held)


def after_replays_note(capacity: float) -> str:
    """Why a result has less than this capacity, which was measured first."""
    return f"The capacity was {capacity:.3g} requests a second before the replays. It is lower, since they went worse."
