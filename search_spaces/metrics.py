"""Every figure of a trial, defined once. Limits, tables, reports and the sampler are all driven by this list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from search_spaces.units import format_duration, format_rate, format_size, parse_duration, parse_size

Unit = Literal["bytes", "seconds", "fraction", "per second", "count", "number"]

_FORMATS: dict[Unit, Callable[[float], str]] = {
    "bytes": format_size,
    "seconds": format_duration,
    "fraction": lambda share: f"{share:.2%}" if 0 < abs(share) < 0.01 else f"{share:.1%}",
    "per second": format_rate,
    "count": "{:,.0f}".format,
    "number": "{:.4g}".format,
}
_PARSERS: dict[Unit, Callable[[object], float]] = {"bytes": parse_size, "seconds": parse_duration}


@dataclass(frozen=True)
class Metric:
    name: str  # the field of a trial's record, and its key in JSON and CSV
    title: str
    unit: Unit
    higher_is_better: bool = False
    limit: str | None = None  # the key under `limits` that bounds it, which also names its constraint
    reported: bool = False  # a run reports it, under the same name
    printed: bool = False  # the `command` backend reads it from what the user's program prints

    def of(self, record: object) -> float | None:
        value: float | None = getattr(record, self.name)
        return value

    def format(self, value: float) -> str:
        return _FORMATS[self.unit](value)

    def excess(self, value: float, limit: float) -> float:
        """By what fraction of the limit the value breaks it. Negative within the limit."""
        over = round(value / limit - 1, 12) if limit else value  # rounded, so that 19 of 20 keeps a limit of 95%
        return -over if self.higher_is_better else over

    @property
    def parse(self) -> Callable[[object], float] | None:
        """Reads a value that is written with its unit, such as `1.5GiB`. None for a metric that is a bare number."""
        return _PARSERS.get(self.unit)


THROUGHPUT = Metric("throughput", "Throughput", "per second", higher_is_better=True, reported=True, printed=True)
OBJECTIVE = Metric("objective", "Objective", "per second", higher_is_better=True)
PEAK = Metric("peak_bytes", "Peak memory", "bytes", limit="memory", reported=True, printed=True)
PREDICTED = Metric("predicted_bytes", "Predicted", "bytes")
FIRST_TOKEN = Metric(
    "time_to_first_token", "First token", "seconds", limit="time_to_first_token", reported=True, printed=True
)
EACH_TOKEN = Metric(
    "time_per_output_token", "Each token", "seconds", limit="time_per_output_token", reported=True, printed=True
)
PERPLEXITY = Metric("perplexity", "Reported perplexity", "number", reported=True, printed=True)
QUALITY = Metric("perplexity_increase", "Perplexity increase", "fraction", limit="perplexity_increase")
DIFFERENCE = Metric("output_difference", "Output difference", "fraction", limit="output_difference")
DIVERGENCE = Metric("divergence", "Divergence", "number", limit="divergence")
AGREEMENT = Metric("agreement", "Agreement", "fraction", higher_is_better=True)
SCORE = Metric("score", "Score", "number", higher_is_better=True)
SCORE_DROP = Metric("score_drop", "Score drop", "fraction", limit="score_drop")
CAPACITY = Metric("capacity", "Requests a second", "per second", higher_is_better=True, reported=True)
ATTAINMENT = Metric("attainment", "Attainment", "fraction", higher_is_better=True, limit="attainment", reported=True)
PREEMPTIONS = Metric("preemptions", "Preemptions", "count", reported=True)
PREFIX_HITS = Metric("prefix_hit_rate", "Prefix hits", "fraction", higher_is_better=True, reported=True)
KV_POOL = Metric("kv_pool_tokens", "KV pool tokens", "count", higher_is_better=True, reported=True)
INTERFERENCE = Metric("interference", "Interference", "fraction")
COMPILE = Metric("compile_seconds", "Compile", "seconds")
RUN = Metric("run_seconds", "Run", "seconds")

METRICS = (
    *(THROUGHPUT, OBJECTIVE, CAPACITY, PEAK, PREDICTED, FIRST_TOKEN, EACH_TOKEN, ATTAINMENT),
    *(PERPLEXITY, QUALITY, DIFFERENCE, INTERFERENCE, COMPILE, RUN, PREEMPTIONS, PREFIX_HITS, KV_POOL),
    *(DIVERGENCE, AGREEMENT, SCORE, SCORE_DROP),
)
LIMITED = {metric.limit: metric for metric in METRICS if metric.limit}
QUALITY_LIMITS = tuple(metric.name for metric in (QUALITY, DIFFERENCE, DIVERGENCE, SCORE_DROP))
LATENCIES = (FIRST_TOKEN, EACH_TOKEN)
