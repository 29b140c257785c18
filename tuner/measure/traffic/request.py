"""What a served run is asked to measure, and how it fails."""

from dataclasses import dataclass

from search_spaces.traffic import Arrival

TIMED_OUT = 124  # the exit code when the server never got ready, or stopped answering
SERVER_DIED = 123  # the exit code when the server exited by itself; after a signal it is 128 plus that signal
LONGEST_START_SECONDS = 2 * 3600  # unless the user states a time; even a server that makes progress gets no more


@dataclass(frozen=True)
class TrafficRequest:
    arrivals: tuple[Arrival, ...]
    time_to_first_token: float | None = None  # the latency limits, in seconds
    time_per_output_token: float | None = None
    attainment: float = 0.95  # the share of requests that must keep every limit
    start_timeout: float = LONGEST_START_SECONDS  # for the server to get ready and answer one request
    start_must_progress: bool = True  # a start that stalls is ended before that time
    run_timeout: float = 600  # seconds for the rest; a slow server gets fewer requests, so that the run ends in time
    seed: int = 0
    confirm: float | None = None  # the capacity that a search found, to be confirmed. None asks for a search
    give_up_below: float | None = None  # a search ends early if this many generated tokens a second are out of reach
    longest: Arrival | None = None  # the traffic's longest request, which the sample in `arrivals` may lack
    on_cpu: bool = False  # the server's resident memory is the device's memory, so report its peak
    quality_windows: tuple[tuple[int, ...], ...] = ()  # tokens whose perplexity is scored after the load
    score_entry: str | None = None  # the cache entry that keeps that score, for the runs that would get the same

    @property
    def has_limits(self) -> bool:
        return self.time_to_first_token is not None or self.time_per_output_token is not None


class RunError(Exception):
    """The server cannot be measured. The message becomes the log's last line, so it never holds a user's prompt."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code
