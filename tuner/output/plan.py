"""A plan, as a table for people."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from search_spaces.memory.estimate import Fit
from search_spaces.units import format_size
from tuner.output.memory import plain_table
from tuner.output.text import printable
from tuner.planning.plan import Candidate, DevicePlan, Plan

_SPEED, _COST = "tokens/s\nat most", "cost of 1M\nat least"
_MOST_DEVICES_IN_DETAIL = 6  # up to this many devices, each format gets a row of its own


def plan_text(plan: Plan) -> RenderableType:
    request, in_detail = plan.definition.workload.hardest, len(plan.devices) <= _MOST_DEVICES_IN_DETAIL
    rows = [row for each in plan.devices for row in _rows(each, in_detail)]
    headings = [heading for heading in rows[0] if any(row.get(heading) for row in rows)]
    cells = ([row.get(heading, "") for heading in headings] for row in rows)
    return Group(
        printable(f"{plan.model.short_name}, {request.input_tokens:,} tokens in and {request.output_tokens:,} out"),
        "",
        plain_table(headings, cells, ("count", "batch", _SPEED, _COST)),
        "",
        *map(printable, _notes(plan)),
    )


def next_step(plan: Plan) -> str:
    """This is printed apart from the table, so that a long command is not wrapped."""
    if not plan.command:
        return "The model fits on none of these; a shorter context, a smaller model or a larger device would help."
    what = "measure the best candidate" if plan.command.startswith("tuner run") else "measure it with your own engine"
    return printable(f"To {what}:\n  {plan.command}")


def _rows(plan: DevicePlan, in_detail: bool) -> Iterator[dict[str, str]]:
    estimate, others = plan.best.verdict.estimate, [each for each in plan.formats if each is not plan.best]
    remark = "" if in_detail else ", ".join(f"{each.dtype} on {each.count}" for each in others)
    if estimate.fit != Fit.FITS:
        remark = f"{estimate.fit}: {format_size(estimate.peak.likely)} of {format_size(estimate.limit_bytes)}"
    last = "" if in_detail else "also fits in"
    yield {"device": plan.device, "backend": plan.backend or "none", **_cells(plan.best), last: remark}
    if in_detail:
        yield from map(_cells, others)


def _cells(candidate: Candidate) -> dict[str, str]:
    unknown = "" if candidate.verdict.estimate.fit == Fit.TOO_BIG else "unknown"
    return {
        "count": str(candidate.count),
        "format": candidate.dtype,
        "batch": str(candidate.verdict.config.get("batch_size", 1)),
        _SPEED: f"{candidate.throughput_bound:,.0f}" if candidate.throughput_bound else unknown,
        _COST: f"{candidate.cost_floor:,.{3 if candidate.cost_floor < 1 else 2}f}" if candidate.cost_floor else "",
    }


def _notes(plan: Plan) -> Iterator[str]:
    yield from dict.fromkeys(note for each in plan.devices for note in each.notes)
    if not all(each.backend for each in plan.devices):
        yield "Where the backend is none, the figures are for a typical engine that loads the checkpoint as it is."
    yield "These figures are bounds from the devices' peak rates, not measurements: real runs are slower and cost more."
    yield "Each holds for its own count, format and batch. A narrower format or more devices allow a larger batch."
    if len(plan.devices) > 1 and not any(each.best.price_per_hour for each in plan.devices):
        yield "Give --price DEVICE=2.50/h to rank the devices by cost."
