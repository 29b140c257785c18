"""An estimate and the device catalog, as text for people."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from search_spaces.devices import Device
from search_spaces.memory.estimate import Estimate, Fit
from search_spaces.memory.profile import Span
from search_spaces.units import format_duration, format_size
from tuner.output.text import counted, printable, settings
from tuner.planning.estimation import Estimation
from tuner.planning.speed import Range, Speed
from tuner.planning.what_if import pool_of

_PARTS = {"weights": "weights", "kv_cache": "KV cache", "activations": "activations", "runtime": "runtime"}
_MEANINGS = {
    Fit.FITS: "even the high end is within the limit",
    Fit.TIGHT: "the limit is inside the range, so only a run can tell",
    Fit.TOO_BIG: "even the low end is over the limit",
}
_REFUSED = "refused: the engine would not start with this config"


def estimation_text(result: Estimation) -> RenderableType:
    planner, estimate = result.planner, result.verdict.estimate
    profile, request, largest = estimate.profile, planner.subject.workload.hardest, estimate.profile.largest_allocation
    lines: list[RenderableType] = [
        printable(f"{planner.model.short_name} ({planner.shape.parameters:,} parameters)")
        + f" on {planner.subject.device.name} with {planner.name},"
        + f" {request.input_tokens:,} tokens in and {request.output_tokens:,} out",
        settings({name: value for name, value in result.verdict.config.items() if value is not None}),
        "",
        _breakdown(estimate),
        "",
        f"Largest allocation: {largest.what}, {format_size(largest.size_bytes)}",
        f"KV cache for each token: {format_size(profile.kv_bytes_per_token)}",
        *_pool(estimate),
        *map(printable, result.notes),
        "",
        _REFUSED if result.is_refused else f"{estimate.fit}: {_MEANINGS[estimate.fit]}",
        *(printable(f"unsupported: {reason}") for reason in result.unsupported),
    ]
    if result.speed:
        lines += ["", _speed(result.speed, result.concurrency)]
    if result.suggestions:
        lines += ["", "Any one of these changes fits:", _suggestions(result)]
    elif estimate.fit != Fit.FITS:
        lines += ["", "No change that this backend can run is sure to fit. `tuner plan` shows the devices that do."]
    return Group(*lines)


def _pool(estimate: Estimate) -> Iterable[str]:
    if pool := pool_of(estimate):
        holds = f"{pool.tokens:,} tokens, or {pool.requests:,} of these requests"
        yield f"KV pool: {format_size(pool.size_bytes)}, which holds {holds}"


def _breakdown(estimate: Estimate) -> Table:
    def cells(span: Span) -> list[str]:
        return [format_size(size) for size in (span.likely, span.low, span.high)]

    rows = [[_PARTS[name], *cells(span)] for name, span in estimate.profile.parts.items()]
    rows += [["peak", *cells(estimate.peak)], ["limit", format_size(estimate.limit_bytes)]]
    return plain_table(["on each device", "likely", "low", "high"], rows, numeric=("likely", "low", "high"))


def _speed(speed: Speed, concurrency: int | None) -> Table:
    figures: tuple[tuple[str, Range | None, Callable[[float], str]], ...] = (
        ("time per output token", speed.time_per_output_token, format_duration),
        ("time to first token", speed.time_to_first_token, format_duration),
        ("generated tokens a second", speed.throughput, lambda rate: f"{rate:,.{0 if rate >= 10 else 2}f}"),
    )
    rows = [[name, *map(text, (each.likely, each.low, each.high))] for name, each, text in figures if each]
    heading = f"predicted for {counted(concurrency or 1, 'client')}"
    return plain_table([heading, "likely", "low", "high"], rows, numeric=("likely", "low", "high"))


def _suggestions(result: Estimation) -> Table:
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for suggestion in result.suggestions:
        peak = suggestion.verdict.estimate.peak
        table.add_row(settings(suggestion.changes), f"{format_size(peak.likely)}, at most {format_size(peak.high)}")
    return table


def catalog_text(devices: Iterable[Device], instances: Mapping[str, tuple[str, int]]) -> RenderableType:
    rows = [
        [
            device.name,
            device.backend,
            format_size(device.memory_bytes),
            f"{device.bandwidth_bytes_per_second / 1e9:,.0f}" if device.bandwidth_bytes_per_second else "",
            f"{device.flops / 1e12:,.0f}" if device.flops else "",
            "; ".join(_capabilities(device)),
        ]
        for device in devices
    ]
    return Group(
        plain_table(["device", "backend", "memory", "GB/s", "TFLOP/s", "limits"], rows, ("memory", "GB/s", "TFLOP/s")),
        "",
        plain_table(
            ["instance", "devices"], [[name, f"{count} × {device}"] for name, (device, count) in instances.items()]
        ),
    )


def _capabilities(device: Device) -> Iterable[str]:
    if device.cores:
        yield f"{device.cores} cores"
    if lacking := [dtype for dtype in ("fp32", "bf16") if not device.multiplies(dtype)]:
        yield f"no {' or '.join(lacking)} matmul"
    if device.tp_degrees:
        yield f"tp {', '.join(map(str, device.tp_degrees))}"
    if device.max_allocation_bytes:
        yield f"allocations under {format_size(device.max_allocation_bytes)}"


def plain_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[str] = ()) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in numeric else "left")
    for row in rows:
        table.add_row(*row)
    return table
