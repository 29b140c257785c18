"""How two set-ups differ. Each command says which parts matter to it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from search_spaces.model.source import ModelSource
from search_spaces.units import format_duration, format_size
from tuner.study.setup import Part, Setup

_LONGEST_VALUE = 200
_FORMATS: dict[Callable[[float], str], tuple[str, ...]] = {
    format_size: ("limits.memory", "device.memory", "device.max_allocation"),
    format_duration: ("limits.time_", "budget.time", "timeouts."),
    lambda share: f"{100 * share:g}%": ("limits.attainment", "limits.perplexity_increase", "limits.output_difference"),
    "{:g}/h".format: ("device.price",),
    "{:g}/s".format: ("workload.rate",),
}


@dataclass(frozen=True)
class Difference:
    part: Part
    field: str
    was: Any  # None where the set-up has no such field
    now: Any

    def __str__(self) -> str:
        if self.part is Part.MODEL and self.was and self.now:
            return f"the model in {self.now.location} has changed"
        return was_and_is(self.field, self.was, self.now)


def differences(then: Setup, now: Setup, parts: Part) -> list[Difference]:
    found = []
    for part in parts:
        before, after = then.parts[part], now.parts[part]
        for field in {**before, **after}:
            if _differs(part, before.get(field), after.get(field)):
                found.append(Difference(part, field, before.get(field), after.get(field)))
    return found


def _differs(part: Part, was: object, now: object) -> bool:
    """What the earlier set-up does not know, such as a version that it never recorded, is not known to differ."""
    if isinstance(was, ModelSource) and isinstance(now, ModelSource):
        return now.differs_from(was)
    if part in Part.PROBED and was is None:
        return False
    if part in Part.HARDWARE and "" in (was, now):  # such as the name of a device that is not attached
        return False
    return was != now


def was_and_is(field: str, old: object, now: object) -> str:
    was, is_now = _text(field, old), _text(field, now)
    return f"{field} was {was} and is {is_now}" if was != is_now else f"{field} was {old} and is {now}"


def _text(field: str, value: object) -> str:
    if value is None:
        return "not set"
    formats = (format for format, fields in _FORMATS.items() if field.startswith(fields))
    if isinstance(value, int | float) and (format := next(formats, None)):
        return format(value)
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
