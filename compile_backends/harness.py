"""The timing protocol, and its request and report, for every backend and every export.

Runs under vendors' interpreters, so it needs only the standard library.
"""

from __future__ import annotations

import json
import math
import os
import random
import resource
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

REPORT_FILE = "report.json"
_MIN_ROUNDS, _MAX_ROUNDS, _ENOUGH_SECONDS = 2, 9, 2.0
_WARM_UP_PROMPT, _WARM_UP_OUTPUT = 8, 2
_BEHIND = 0.95
_WORTH_CUTTING_SECONDS = 3.0  # a shorter round is left to finish
_LONG_ROUND_SECONDS = 0.75  # one round of this length is a reading by itself

Batch = Sequence[Sequence[int]]  # for each sequence, its input and its output tokens
# Given prompts and output lengths, it generates exactly that many tokens, and whenever some have reached
# the host it yields the numbers of their prompts.
Generate = Callable[[Sequence[Sequence[int]], Sequence[int]], Iterable[Iterable[int]]]


@dataclass(frozen=True)
class Request:
    batches: Sequence[Batch]  # one round of the workload
    hardest: Batch  # a full batch at full context, to prove that it fits
    give_up_below: float | None = None  # the run is cut short if it cannot reach this many tokens a second
    enough_seconds: float = _ENOUGH_SECONDS  # timed rounds go on until they add up to this
    leader: float | None = None  # the best throughput so far; a run that is clearly slower needs no second round
    is_repeat: bool = False  # an earlier run has proved that the config fits, so only its speed is wanted

    @staticmethod
    def read(path: Path) -> Request:
        return Request(**json.loads(path.read_text()))


@dataclass(frozen=True)
class Report:
    """Latencies are the 95th percentile over sequences. A run that gave up has only `throughput_bound`."""

    throughput: float | None = None
    peak_bytes: int | None = None
    time_to_first_token: float | None = None
    time_per_output_token: float | None = None
    throughput_bound: float | None = None
    perplexity: float | None = None
    settled: dict[str, Any] = field(default_factory=dict)  # knobs that the engine sized by itself
    rounds: Sequence[float] = ()  # the throughput of each timed round
    # A few numbers that stand for each output. Runs that were given the same inputs use the same names.
    outputs: Mapping[str, Sequence[float]] | None = None
    # When the timed part began and ended, by `time.monotonic()`. Without them, the whole run counts as timed.
    timed_from: float | None = None
    timed_until: float | None = None
    # The rest is reported only by a served run.
    capacity: float | None = None  # requests a second that were sustained within the limits
    attainment: float | None = None  # the share of requests that kept every latency limit, at that load
    attainment_low: float | None = None  # its 95% interval
    attainment_high: float | None = None
    loads: Sequence[Mapping[str, float | None]] = ()  # each load that was tried: its rate, attainment and latencies
    notes: Sequence[str] = ()  # sentences for the user
    preemptions: float | None = None  # as the server counted them, over all loads
    prefix_hit_rate: float | None = None  # the share of prompt tokens that came from its prefix cache
    kv_pool_tokens: float | None = None  # what its KV cache holds, as it logged at start-up
    compile_seconds: float | None = None  # the part of its start-up that it spent compiling
    exam: Mapping[str, Any] | None = None  # what the server answered to the questions of quality: `Exam` as JSON
    timings: Mapping[str, Any] | None = None  # what a model of its steps is fitted to: `Timings` as JSON
    replayed: Mapping[str, Any] | None = None  # of a run that was asked for a replay: `Replayed` as JSON


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(asdict(content) if isinstance(content, (Request, Report)) else content))


def resident_peak_bytes(pid: int | None = None) -> int | None:
    """The high-water mark of a process's memory; of this one by default."""
    try:
        status = Path(f"/proc/{pid or 'self'}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
    except (OSError, IndexError):
        # On Linux this figure would include the parent's peak, so it is only the fallback.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if sys.platform == "darwin" and not pid else None


def adopt_variables(wanted: Mapping[str, str | None]) -> None:
    """Starts this process again if its environment differs: loaders and libraries read theirs only once."""
    environment = {name: value for name, value in {**os.environ, **wanted}.items() if value is not None}
    if environment != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def serve_request(path: Path, generate: Generate, vocabulary: int, peak_bytes: Callable[[], int | None]) -> None:
    """Measures as the request at `path` says, and writes the report beside it. A worker need do nothing else."""
    request, destination = Request.read(path), path.with_name(REPORT_FILE)

    started = time.monotonic()

    def give_up() -> None:
        bound = request.give_up_below
        write_json(destination, Report(peak_bytes=peak_bytes(), throughput_bound=bound, timed_from=started))
        os._exit(0)  # the main thread is inside the model

    report = measure(request, generate, vocabulary, peak_bytes, give_up)
    write_json(destination, report)
    print(json.dumps(asdict(report)))


def measure(
    request: Request,
    generate: Generate,
    vocabulary: int,
    peak_bytes: Callable[[], int | None],
    give_up: Callable[[], None] | None = None,
) -> Report:
    """Warms up briefly, then times rounds of the workload. The median round counts."""
    tokens = sum(output for batch in request.batches for _, output in batch)
    allowed = max(tokens / request.give_up_below, _WORTH_CUTTING_SECONDS) if request.give_up_below else None
    warm_up = [(min(given, _WARM_UP_PROMPT), min(wanted, _WARM_UP_OUTPUT)) for given, wanted in request.batches[0]]
    _Stopwatch(generate, vocabulary).run(warm_up)
    stopwatch, rounds, timed_from = _Stopwatch(generate, vocabulary), list[float](), time.monotonic()
    while not _has_enough(request, rounds, tokens):
        # Once one round was fast enough, a slow one is noise.
        with _alarm(None if rounds else allowed, give_up):
            rounds.append(sum(stopwatch.run(batch) for batch in request.batches))
    timed_until = time.monotonic()
    if request.hardest not in request.batches and not request.is_repeat:
        _Stopwatch(generate, vocabulary).run(request.hardest)
    return Report(
        throughput=tokens / statistics.median(rounds),
        peak_bytes=peak_bytes(),
        time_to_first_token=_percentile_95(stopwatch.first_token),
        time_per_output_token=_percentile_95(stopwatch.per_token),
        rounds=[tokens / seconds for seconds in rounds],
        timed_from=timed_from,
        timed_until=timed_until,
    )


def _has_enough(request: Request, rounds: Sequence[float], tokens: int) -> bool:
    # A config that may win needs a second round once, because some leaks show only in the second generation.
    if len(rounds) == 1 and rounds[0] >= _LONG_ROUND_SECONDS:
        return request.is_repeat or tokens / rounds[0] < _BEHIND * (request.leader or 0)
    if len(rounds) < _MIN_ROUNDS:
        return False
    return sum(rounds) >= request.enough_seconds or len(rounds) >= _MAX_ROUNDS


def measure_calls(
    request: Request, call: Callable[[], object], tokens_per_call: float, peak_bytes: Callable[[], int | None]
) -> Report:
    """Times a function that takes no prompts. A round is a fixed slice of time, and a call's time is the latency."""
    call()
    durations, rounds, timed_from = list[float](), list[float](), time.monotonic()
    while len(rounds) < _MIN_ROUNDS or sum(durations) < request.enough_seconds:
        first, ends = len(durations), time.perf_counter() + request.enough_seconds / _MAX_ROUNDS
        while (started := time.perf_counter()) < ends or len(durations) == first:
            call()
            durations.append(time.perf_counter() - started)
        rounds.append(tokens_per_call / statistics.fmean(durations[first:]))
    latency = _percentile_95(durations)
    return Report(statistics.median(rounds), peak_bytes(), latency, rounds=rounds, timed_from=timed_from)


@dataclass
class _Stopwatch:
    generate: Generate
    vocabulary: int
    first_token: list[float] = field(default_factory=list)
    per_token: list[float] = field(default_factory=list)
    generator: random.Random = field(default_factory=lambda: random.Random(0))

    def run(self, batch: Batch) -> float:
        """Returns the seconds that it took. Prompts never repeat, so no prefix cache can help."""
        prompts = [self.generator.choices(range(self.vocabulary), k=given) for given, _ in batch]
        wanted, arrivals = [output for _, output in batch], [list[float]() for _ in batch]
        started = time.perf_counter()
        for numbers in self.generate(prompts, wanted):
            now = time.perf_counter() - started
            for number in numbers:
                arrivals[number].append(now)
        seconds = time.perf_counter() - started
        if (generated := [len(times) for times in arrivals]) != wanted:
            raise RuntimeError(f"asked for {wanted} tokens, but got {generated}")
        self.first_token += [times[0] for times in arrivals]
        self.per_token += [(times[-1] - times[0]) / (len(times) - 1) for times in arrivals if len(times) > 1]
        return seconds


@contextmanager
def _alarm(seconds: float | None, ring: Callable[[], None] | None) -> Iterator[None]:
    timer = threading.Timer(seconds, ring) if seconds and ring else None
    if timer:
        timer.start()
    try:
        yield
    finally:
        if timer:
            timer.cancel()


def _percentile_95(values: Sequence[float]) -> float | None:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1] if values else None
