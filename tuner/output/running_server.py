"""What `measure` found, for people."""

from collections.abc import Iterator

from search_spaces.units import format_duration, format_rate
from tuner.measure.running_server import ServerResult
from tuner.output.sizing import describe_sizing
from tuner.output.text import counted, printable


def server_text(result: ServerResult) -> str:
    return "\n".join(printable(f"{label:<10}{text}") for label, text in _lines(result))


def _lines(result: ServerResult) -> Iterator[tuple[str, str]]:
    report = result.report
    sent = f"{counted(result.requests, 'request')} in {format_duration(result.seconds)}"
    yield "Server", f"{result.model} at {result.url}; {sent}"
    kept = f"{report.attainment:.0%} kept the limits"
    kept += f" (95% interval {report.attainment_low:.0%} to {report.attainment_high:.0%})"
    if report.capacity:
        rate = f"{'at least ' * result.capacity_is_lower_bound}{format_rate(report.capacity)} requests a second"
        yield "Capacity", f"{rate}, or {format_rate(report.throughput)} generated tokens"
        yield "", f"in the nearest load, {kept}"
    else:
        yield "Capacity", f"none: even in the lightest load, only {kept}"
    latencies = {"to the first token": report.time_to_first_token, "for each later one": report.time_per_output_token}
    if known := [f"{format_duration(seconds)} {what}" for what, seconds in latencies.items() if seconds]:
        yield "Latency", f"{', and '.join(known)}, for {result.goal.attainment * 100:g}% of the requests in that load"
    if result.sizing:
        yield from describe_sizing(result.sizing)
    for note in result.notes:
        yield "Note", note
