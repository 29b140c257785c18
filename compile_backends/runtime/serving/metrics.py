"""The server's metrics, in Prometheus' text format. Only the HTTP thread reads and writes them."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from compile_backends.runtime.serving.completion import ABANDONED, Completion
from compile_backends.runtime.serving.engine import Engine
from compile_backends.runtime.serving.job_queue import JobQueue

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2, 3, 5, 10, 30, 60, 120, 300)


class _Histogram:
    def __init__(self) -> None:
        self._counts, self._sum = [0] * (len(_BOUNDS_SECONDS) + 1), 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect.bisect_left(_BOUNDS_SECONDS, seconds)] += 1
        self._sum += seconds

    def samples(self) -> dict[str, float]:
        buckets = zip((*_BOUNDS_SECONDS, "+Inf"), itertools.accumulate(self._counts), strict=True)
        totals = {"_sum": self._sum, "_count": sum(self._counts)}
        return {f'_bucket{{le="{bound}"}}': count for bound, count in buckets} | totals


class Metrics:
    """Tokens and latencies are counted when their request ends."""

    def __init__(self, queue: JobQueue, engine: Engine) -> None:
        self._queue, self._engine = queue, engine
        self.refusals = Counter[int]()  # by HTTP status
        self._reasons = Counter(dict.fromkeys(("stop", "length", ABANDONED), 0))
        self._prompt_tokens = self._reused_tokens = self._generated_tokens = 0
        self._first_token, self._per_token, self._duration = _Histogram(), _Histogram(), _Histogram()

    def record(self, completions: Sequence[Completion]) -> None:
        for completion in completions:
            self._reasons[str(completion.finish_reason)] += 1
            if completion.tokens:
                self._prompt_tokens += len(completion.prompt)
                self._reused_tokens += completion.reused_tokens
                self._generated_tokens += len(completion.tokens)
                self._first_token.observe(completion.first_token_at - completion.arrived_at)
            if completion.finish_reason != ABANDONED:
                self._duration.observe(completion.last_token_at - completion.arrived_at)
                if later := len(completion.tokens) - 1:
                    self._per_token.observe((completion.last_token_at - completion.first_token_at) / later)

    def text(self) -> str:
        return "".join(f"{line}\n" for family in self._families() for line in family)

    def _families(self) -> Iterable[list[str]]:
        running, waiting = self._queue.counts()
        reasons = {f'{{finish_reason="{reason}"}}': count for reason, count in self._reasons.items()}
        refusals = {f'{{status="{status}"}}': count for status, count in self.refusals.items()}
        yield _family("requests_running", "gauge", "Completions that the engine has started.", running)
        yield _family("requests_waiting", "gauge", "Completions that wait in the queue.", waiting)
        yield _family("requests_total", "counter", "Completions that have ended.", reasons)
        yield _family("refusals_total", "counter", "Requests that were answered with an error.", refusals)
        yield _family("prompt_tokens_total", "counter", "Prompt tokens, reused or not.", self._prompt_tokens)
        yield _family("cached_prompt_tokens_total", "counter", "Prompt tokens that were reused.", self._reused_tokens)
        yield _family("generation_tokens_total", "counter", "Generated tokens.", self._generated_tokens)
        for name, purpose, histogram in (
            ("time_to_first_token", "From arrival to the first token, queueing included.", self._first_token),
            ("time_per_output_token", "Each completion's mean time between its tokens.", self._per_token),
            ("request_duration", "From arrival to the last token.", self._duration),
        ):
            yield _family(f"{name}_seconds", "histogram", purpose, histogram.samples())
        if cache := self._engine.cache_use():
            yield _family("kv_cache_usage_ratio", "gauge", "The share of the KV cache in use.", cache.fraction)
            yield _family("preemptions_total", "counter", "Sequences paused for lack of pages.", cache.preemptions)


def _family(name: str, kind: str, purpose: str, samples: Mapping[str, float] | float) -> list[str]:
    """`samples` is one value, or maps what follows the name (a suffix, labels or both) to each value."""
    values = samples if isinstance(samples, Mapping) else {"": samples}
    head = [f"# HELP tuner_{name} {purpose}", f"# TYPE tuner_{name} {kind}"]
    return head + [f"tuner_{name}{suffix} {value}" for suffix, value in values.items()]
