"""A plan, as tables for people."""

from collections.abc import Callable, Iterable, Iterator

from rich.console import Group, RenderableType

from search_spaces.memory.estimate import Fit
from search_spaces.units import format_duration, format_rate, format_size
from tuner.output.memory import plain_table
from tuner.output.text import printable
from tuner.planning.offer import Offer
from tuner.planning.plan import DevicePlan, Plan
from tuner.planning.speed import Range

_MOST_DEVICES_IN_DETAIL = 6  # up to this many devices, each format gets a row of its own
_LIMITS = {"time_to_first_token": "the first token", "time_per_output_token": "each further token"}
_WORDS = ("device", "backend", "format", "")
Row = dict[str, str]


def plan_text(plan: Plan) -> RenderableType:
    in_detail = len(plan.devices) <= _MOST_DEVICES_IN_DETAIL
    offers = [
        (device, offer)
        for device in plan.devices
        for offer in (device.best, *(each for each in device.formats if in_detail and each is not device.best))
    ]
    served = [(device, offer) for device, offer in offers if _serves(offer)]
    others = [(device, offer) for device, offer in offers if not _serves(offer)]
    return Group(
        *map(printable, _question(plan)),
        *_table(served, lambda _, offer: _figures(offer)),
        *_table(others, lambda device, offer: {"": _remark(device, offer, in_detail)}),
        "",
        *map(printable, _notes(plan, [offer for _, offer in served], in_detail)),
    )


def next_step(plan: Plan) -> str:
    """This is printed apart from the table, so that a long command is not wrapped."""
    if not plan.command and plan.devices[0].best.broken_limit:
        return "No device is predicted to keep the limits, in any number. Loosen them, or take a smaller model."
    if not plan.command:
        return "The model fits on none of these; a shorter context, a smaller model or a larger device would help."
    what = "measure it with your own engine" if plan.command.endswith(" server") else "measure the first"
    return printable(f"To {what}:\n  {plan.command}")


def _question(plan: Plan) -> Iterator[str]:
    need, goal = plan.need, plan.need.goal
    lengths = f"{need.request.input_tokens:,} tokens in and {need.request.output_tokens:,} out"
    load = f"{format_rate(need.demand.rate)} requests/s with a mean of " if need.demand else ""
    yield f"{plan.model.short_name}, {load}{lengths}"
    limits = [f"{what} in {format_duration(limit)}" for key, what in _LIMITS.items() if (limit := getattr(goal, key))]
    if limits:
        share = f", for {goal.attainment * 100:g}% of the requests" if need.demand else ", on average"
        yield f"Limits: {' and '.join(limits)}{share}"


def _serves(offer: Offer) -> bool:
    return bool(offer.likely_replicas or (offer.sizing and offer.sizing.replicas))


def _table(
    offers: list[tuple[DevicePlan, Offer]], more: Callable[[DevicePlan, Offer], Row]
) -> Iterable[RenderableType]:
    rows = [
        {"device": device.device, "backend": device.backend or "none", "count": str(offer.count), "format": offer.dtype}
        | more(device, offer)
        for device, offer in offers
    ]
    if not rows:
        return []
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    cells = ([printable(row[heading]) for heading in headings] for row in rows)
    return ["", plain_table(headings, cells, [heading for heading in headings if heading not in _WORDS])]


def _figures(offer: Offer) -> Row:
    assert offer.speed
    assert offer.sizing
    speed, sizing = offer.speed, offer.sizing
    latencies = {
        "first token\nms": _ends(speed.time_to_first_token, 1000),
        "per token\nms": _ends(speed.time_per_output_token, 1000),
    }
    if not sizing.rate:
        cost, tokens = (sizing.cost_per_million_tokens or 0) * speed.throughput.likely, speed.throughput
        return {
            "batch": str(offer.verdict.config.get("batch_size", 1)),
            **latencies,
            "tokens/s": _ends(tokens),
            "cost of\n1M tokens": f"{_number(cost / tokens.high)}–{_number(cost / tokens.low)}" if cost else "",
        }
    return {
        "likely\nreplicas": f"{offer.likely_replicas:,}",
        "safe\nreplicas": f"{sizing.replicas:,}" if sizing.replicas else "none",
        "devices": f"{sizing.devices:,}" if sizing.devices else "",
        **latencies,
        "cost of\na month": f"{sizing.cost_per_month:,.0f}" if sizing.cost_per_month else "",
    }


def _ends(figure: Range | None, scale: float = 1) -> str:
    return f"{_number(figure.low * scale)}–{_number(figure.high * scale)}" if figure else ""


def _number(value: float) -> str:
    """Two figures, which is all that a prediction has."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def _remark(device: DevicePlan, offer: Offer, in_detail: bool) -> str:
    estimate = offer.verdict.estimate
    if offer.broken_limit:
        return f"too slow for {_LIMITS[offer.broken_limit]}, on any count"
    if estimate.fit != Fit.FITS:
        return f"{estimate.fit}: {format_size(estimate.peak.likely)} of {format_size(estimate.limit_bytes)}"
    others = [f"{each.dtype} on {each.count}" for each in device.formats if each is not offer and not in_detail]
    remark = f"fits a batch of {offer.verdict.config.get('batch_size', 1)}; speed unknown"
    return f"{remark}; also {', '.join(others)}" if others else remark


def _notes(plan: Plan, served: list[Offer], in_detail: bool) -> Iterator[str]:
    if served:
        yield "These are predictions from other people's measurements, not measurements. `count` is one replica's."
        if plan.need.demand:
            yield "Devices and cost are those of the safe replicas, which keep the limits at the slow end of the range."
            yield f"Latencies are medians in the hardest five minutes, with {plan.need.routing} routing."
        else:
            yield "Each row is one replica with a full batch. Give --rate or --trace to size a fleet."
        if not in_detail:
            yield "A quantized format may cost quality, which a study checks. Give --device for all formats and notes."
        if len(plan.devices) > 1 and not any(each.best.price_per_hour for each in plan.devices):
            yield "Give --price DEVICE=2.50/h to rank the devices by cost."
    yield from plan.notes
    if reasons := dict.fromkeys(each.why_unpredictable for each in plan.devices if each.why_unpredictable):
        yield f"The speed is unknown where {', or '.join(reasons)}."
    yield from dict.fromkeys(note for each in plan.devices for note in each.notes if in_detail)
    if not all(each.backend for each in plan.devices):
        yield "Where the backend is none, the figures are for a typical engine that loads the checkpoint as it is."
