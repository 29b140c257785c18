"""What `tuner workload` says about a trace."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from search_spaces.model.source import ModelSource, model_context
from search_spaces.workload import TraceSource
from tuner.fleet.demand import NONE
from tuner.traces.arrival_times import MINUTE, duration, mean_rate, peak_rate
from tuner.traces.tokens import TokenCounter
from tuner.traces.trace import FieldsRead, Skipped, Trace, read_trace


@dataclass(frozen=True)
class Lengths:
    median: float
    p95: int
    max: int

    @classmethod
    def of(cls, tokens: NDArray[np.int32]) -> "Lengths":
        median, p95 = float(np.median(tokens)), np.percentile(tokens, 95, method="inverted_cdf")
        return cls(int(median) if median.is_integer() else median, int(p95), int(tokens.max()))


@dataclass(frozen=True)
class Summary:
    requests: int
    fields: FieldsRead
    input_tokens: Lengths
    output_tokens: Lengths
    seconds: float | None  # from the first request to the last
    mean_rate: float | None
    peak_rate: float | None
    shared_prefix_fraction: float
    sessions: int | None  # None unless their field is named
    too_long: int | None  # requests that are longer than the model's context; None if that is unknown
    skipped: int
    skipped_because: tuple[Skipped, ...]
    notes: tuple[str, ...]


def summarize(source: TraceSource, model: ModelSource | None) -> Summary:
    trace, context = read_trace(Path(source.file), source, TokenCounter(model)), model_context(model)
    too_long = int(np.sum(trace.input_tokens + trace.output_tokens > context)) if context else None
    notes = [*trace.notes, *rate_notes(trace)]
    if too_long:
        notes.append(
            f"{too_long:,} of {len(trace):,} requests are longer than the model's context of {context:,} tokens."
            " They are counted here, but a study leaves them out."
        )
    if trace.sort_keys is None:
        notes.append("The trace has neither text nor block ids, so no prefix is known to be shared.")
    return Summary(
        requests=len(trace),
        fields=trace.fields,
        input_tokens=Lengths.of(trace.input_tokens),
        output_tokens=Lengths.of(trace.output_tokens),
        seconds=duration(trace.times),
        mean_rate=mean_rate(trace.times),
        peak_rate=peak_rate(trace.times),
        shared_prefix_fraction=round(trace.shared_prefix_fraction, 4),
        sessions=None if trace.sessions is None else len(np.unique(trace.sessions[trace.sessions != NONE])),
        too_long=too_long,
        skipped=sum(each.rows for each in trace.skipped),
        skipped_because=trace.skipped,
        notes=tuple(notes),
    )


def rate_notes(trace: Trace) -> list[str]:
    if not (seconds := duration(trace.times)):
        cause = "All requests have the same time" if len(trace.times) else "The trace has no times"
        return [f"{cause}, so it gives no rate. A study needs `workload.rate` to count replicas."]
    if seconds < MINUTE and not trace.has_whole_minutes:
        return ["The trace lasts less than a minute, so its peak rate is its mean rate."]
    return []
