"""Shows the summary of a trace in the terminal."""

from rich.console import Group, RenderableType
from rich.table import Column, Table

from search_spaces.units import format_duration, format_rate
from tuner.output.text import printable
from tuner.traces.summary import Summary
from tuner.traces.trace import FieldsRead

_UNITS = {
    "s": "in seconds",
    "ms": "in milliseconds",
    "us": "in microseconds",
    "ns": "in nanoseconds",
    "d": "in days",
    "date": "as dates",
}


def workload_text(summary: Summary) -> RenderableType:
    heading = f"{summary.requests:,} request{'' if summary.requests == 1 else 's'}"
    if summary.seconds:
        heading += f" over {format_duration(summary.seconds)}"
    figures = (Column(name, justify="right") for name in ("median", "p95", "max"))
    table = Table("tokens", *figures, box=None, pad_edge=False)
    for name, lengths in (("input", summary.input_tokens), ("output", summary.output_tokens)):
        table.add_row(name, f"{lengths.median:,.0f}", f"{lengths.p95:,}", f"{lengths.max:,}")
    lines: list[RenderableType] = [heading, "", table, ""]
    if summary.peak_rate:
        mean, peak = format_rate(summary.mean_rate), format_rate(summary.peak_rate)
        lines.append(f"Rate: {mean}/s on average, and {peak}/s in the busiest minute")
    lines.append(f"Shared prefixes: {summary.shared_prefix_fraction:.0%} of the input tokens")
    if summary.sessions:
        lines.append(f"Sessions: {summary.sessions:,}")
    lines += ["", *map(printable, _fields_lines(summary.fields))]
    return Group(*lines, *(["", *summary.notes] if summary.notes else []))


def _fields_lines(fields: FieldsRead) -> list[str]:
    read = {
        "Times": fields.time_unit and f"{fields.time}, {_UNITS[fields.time_unit]}",
        "Input tokens": fields.input_tokens,
        "Output tokens": fields.output_tokens,
        "Sessions": fields.session,
    }
    return [f"{what} from {field}" for what, field in read.items() if field]
