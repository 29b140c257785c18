"""The server's metrics, in Prometheus' text format."""

from collections.abc import Iterator, Sequence

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from compile_backends.runtime.serving.completion import ABANDONED, Completion, JobQueue
from compile_backends.runtime.serving.engine import Engine

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
_BOUNDS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2, 3, 5, 10, 30, 60, 120, 300)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
# Otherwise a PROMETHEUS_MULTIPROC_DIR that was set for another program would have our figures written into its folder.
prometheus_client.values.ValueClass = prometheus_client.values.MutexValue


class Metrics:
    """Tokens and latencies are counted when their request ends."""

    def __init__(self, queue: JobQueue, engine: Engine) -> None:
        self._queue = queue
        self._engine = engine
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._requests = self._counter("requests", "Completions that have ended.", "finish_reason")
        self.refusals = self._counter("refusals", "Requests that were answered with an error.", "status")
        self._prompt_tokens = self._counter("prompt_tokens", "Prompt tokens, reused or not.")
        self._reused_tokens = self._counter("cached_prompt_tokens", "Prompt tokens that were reused.")
        self._generated_tokens = self._counter("generation_tokens", "Generated tokens.")
        self._first_token = self._latency("time_to_first_token", "From arrival to the first token, queueing included.")
        self._per_token = self._latency("time_per_output_token", "Each completion's mean time between its tokens.")
        self._duration = self._latency("request_duration", "From arrival to the last token.")
        for reason in ("stop", "length", ABANDONED):
            self._requests.labels(reason)  # shows it as 0 from the start

    def record(self, completions: Sequence[Completion]) -> None:
        for completion in completions:
            self._requests.labels(completion.finish_reason).inc()
            if completion.tokens:
                self._prompt_tokens.inc(len(completion.prompt))
                self._reused_tokens.inc(completion.reused_tokens)
                self._generated_tokens.inc(len(completion.tokens))
                self._first_token.observe(completion.first_token_at - completion.arrived_at)
            if completion.finish_reason != ABANDONED:
                self._duration.observe(completion.last_token_at - completion.arrived_at)
                if later := len(completion.tokens) - 1:
                    self._per_token.observe((completion.last_token_at - completion.first_token_at) / later)

    def text(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """The figures that the queue and the engine keep themselves. The registry calls this at each scrape."""
        running, waiting = self._queue.counts()
        yield GaugeMetricFamily("tuner_requests_running", "Completions that the engine has started.", running)
        yield GaugeMetricFamily("tuner_requests_waiting", "Completions that wait in the queue.", waiting)
        if cache := self._engine.cache_use():
            yield GaugeMetricFamily("tuner_kv_cache_usage_ratio", "The share of the KV cache in use.", cache.fraction)
            yield CounterMetricFamily("tuner_preemptions", "Sequences paused for lack of pages.", cache.preemptions)

    def _counter(self, name: str, purpose: str, *labels: str) -> Counter:
        return Counter(f"tuner_{name}", purpose, labels, registry=self._registry)

    def _latency(self, name: str, purpose: str) -> Histogram:
        return Histogram(f"tuner_{name}_seconds", purpose, buckets=_BOUNDS_SECONDS, registry=self._registry)
