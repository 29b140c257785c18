"""A dry run, for people."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from search_spaces.knobs import KnobValue, as_text
from search_spaces.units import format_duration
from tuner.output.text import printable
from tuner.study.dry_run import DryRun
from tuner.study.limits import memory_limit_text

_VALUES_SHOWN, _REASONS_SHOWN = 12, 3
_MOST_SPELT_OUT = 10**15


def dry_run_text(run: DryRun, advice: Sequence[str], seconds: float | None, cost: float | None) -> str:
    """`seconds` and `cost` are those that the study is expected to take."""
    lines = [*_lines(run, seconds, cost), *(("" if number else "Advice", text) for number, text in enumerate(advice))]
    return "\n".join(printable(f"{label:<10}{text}") for label, text in lines)


def _lines(run: DryRun, seconds: float | None, cost: float | None) -> Iterator[tuple[str, str]]:
    record, space = run.record, run.space
    yield "Study", f"{record.name}: {record.backend} on {record.definition.device.name}; nothing is run or stored"
    yield "Space", f"{_number(space.size)} combination{'s' * (space.size != 1)}"
    width = max(map(len, space.dimensions), default=0)
    for name, values in space.dimensions.items():
        yield "", f"  {name:<{width}}  {_listed(values)}"
    if not run.is_exact:
        yield "Sampled", f"the counts below are estimates, from {run.looked_at:,} random combinations"
    yield from _stage_lines(run)
    if run.passed["left"]:
        for number, (name, values) in enumerate(run.never_left.items()):
            sampled = "" if run.is_exact else ", in the sample"
            yield "" if number else "Ruled out", f"{name}: {_listed(values)}{sampled}"
    if run.unscreened:
        yield "Memory", f"unscreened, so any config may run out of memory: {run.unscreened}"
    accepted = "is legal, and unscreened" if run.unscreened else "passes the screen"
    yield "Baseline", f"screened: {run.baseline_refusal}" if run.baseline_refusal else accepted
    if run.shortened_context:
        yield "Context", run.shortened_context
    for number, note in enumerate(record.origin.notes if record.origin else ()):
        yield "" if number else "From", note
    budget = record.definition.budget
    ends = [budget.trial_limit and f"{budget.trial_limit} trials", budget.time and format_duration(budget.time)]
    yield "Budget", " or ".join(end for end in ends if isinstance(end, str))
    to_cap = "" if budget.time else "; budget.time would cap it"
    if seconds:
        yield "Time", f"about {format_duration(round(seconds, -1) or seconds)}, as a rough prediction{to_cap}"
    elif run.passed["left"]:
        yield "Time", f"unknown, since it depends on your program{to_cap}"
    if cost is not None:
        devices = f"{record.definition.device.count or 1} × {record.definition.device.name}"
        yield "Cost", f"about {cost:,.{2 if cost >= 0.1 else 3}f}, for {devices} in that time"
    if record.toolchain.missing and not record.compile_only:
        yield "Note", f"it cannot run on this machine: {record.toolchain.missing}"


def _stage_lines(run: DryRun) -> Iterator[tuple[str, str]]:
    def amount(stage: str) -> str:
        share = run.passed[stage] / run.looked_at
        percent = f"{share:.0%}" if 0.01 <= share <= 0.99 or share in (0, 1) else f"{share:.2%}"
        if run.is_exact:
            return f"{run.count(stage):,} ({percent})"
        return (
            f"about {_number(int(Decimal(f'{Decimal(run.count(stage)):.2g}')))} ({percent})"
            if share
            else "none of the sample"
        )

    if run.passed["distinct"] < run.looked_at:
        yield "Distinct", f"{amount('distinct')}; the others differ only in knobs that have no effect there"
    if run.space.rules:
        yield "Rules", f"leave {amount('within_rules')}"
    if run.illegal:
        yield "Legal", f"{amount('legal')}; of the others:"
        for reason, _ in run.illegal.most_common(_REASONS_SHOWN):
            yield "", f"  {reason}"
    if too_big := run.passed["legal"] - run.passed["left"]:
        limit = memory_limit_text(run.record)
        yield "Memory", f"{too_big / run.passed['legal']:.0%} of the legal configs cannot fit in {limit}"
    yield "Left", f"{amount('left')} to try"


def _number(count: int) -> str:
    """A space can have more combinations than a float can hold, so this goes through Decimal."""
    return f"{count:,}" if count < _MOST_SPELT_OUT else f"{Decimal(count):.1e}"


def _listed(values: Sequence[KnobValue]) -> str:
    if len(values) <= _VALUES_SHOWN:
        return ", ".join(map(as_text, values))
    return f"{', '.join(map(as_text, values[:3]))}, …, {as_text(values[-1])} ({len(values):,} values)"
