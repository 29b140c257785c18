"""What a served run is asked to measure, and how it fails."""

from dataclasses import dataclass

from search_spaces.exam import ExamRequest
from search_spaces.timings import Timings, Turn
from search_spaces.traffic import Arrival

TIMED_OUT = 124  # the exit code when the server never got ready, or stopped answering
SERVER_FAILED = 123  # it exited by itself, or broke requests; after a signal the code is 128 plus that signal
REFUSED = 122  # it refused a request, or did less than was asked
NOT_ALLOWED = 121  # it cannot be started, or refuses our key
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
    longest_wait: float = 0  # for one slow request or for saturation, if those may take more than half of `run_timeout`
    timeout_name: str = "`timeouts.run`"  # how the user sets it
    seed: int = 0
    confirm: float | None = None  # the capacity to be confirmed, or 0 if none is known yet. None asks for a search
    replay: tuple[Turn, ...] = ()  # with these, the run replays them and looks for no capacity
    timings: Timings | None = None  # of an earlier run; a replay returns them with its own spans
    # A search ends early if this many generated tokens a second are out of reach. With 0 it ends only if several loads
    # have failed, and with None it goes on to the end.
    give_up_below: float | None = None
    leader: float | None = None  # the generated tokens a second of the config to beat
    longest: Arrival | None = None  # the traffic's longest request, which the sample in `arrivals` may lack
    speculates: bool = False  # some config of the study does, so no real prompt is repeated while others are unsent
    prose: tuple[int, ...] = ()  # real text in the model's tokens, that made-up prompts end in
    on_cpu: bool = False  # the server's resident memory is the device's memory, so report its peak
    exam: ExamRequest | None = None  # is taken after the load
    is_only_exam: bool = False
    quality_windows: tuple[tuple[int, ...], ...] = ()  # tokens whose perplexity is scored after the load
    score_entry: str | None = None  # the cache entry that keeps that score, for the runs that would get the same

    @property
    def is_search(self) -> bool:
        return self.confirm is None

    @property
    def patience_seconds(self) -> float:
        return max(self.longest_wait, self.run_timeout / 2)

    @property
    def replay_seconds(self) -> float:
        return max((turn.at for turn in self.replay), default=0)

    @property
    def all_arrivals(self) -> list[Arrival]:
        return [*self.arrivals, *(turn.arrival for turn in self.replay)]

    @property
    def longest_of_all(self) -> Arrival:
        """The longest prompt with the longest context. No request that we make up has more tokens."""
        arrivals = [*self.all_arrivals, *filter(None, [self.longest])]
        given = max(arrival.input_tokens for arrival in arrivals)
        return Arrival(given, max(arrival.input_tokens + arrival.output_tokens for arrival in arrivals) - given)

    @property
    def has_limits(self) -> bool:
        return self.time_to_first_token is not None or self.time_per_output_token is not None


class RunError(Exception):
    """The server cannot be measured. The message becomes the log's last line, so it never holds a user's prompt."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code
