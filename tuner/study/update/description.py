"""Says what an update changes."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from search_spaces.knobs import KnobValue, as_text
from search_spaces.space import Space
from search_spaces.units import format_duration, format_size
from storage.records import TrialRecord
from tuner.study.problem import Problem

_LISTED, _LONGEST_VALUE = 8, 200
_FORMATS: dict[Callable[[float], str], tuple[str, ...]] = {
    format_size: ("limits.memory", "device.memory", "device.max_allocation"),
    format_duration: ("limits.time_", "budget.time", "timeouts."),
    lambda share: f"{100 * share:g}%": ("limits.attainment", "limits.perplexity_increase", "limits.output_difference"),
    "{:g}/h".format: ("device.price",),
    "{:g}/s".format: ("workload.rate",),
}


def was_and_is(field: str, old: object, now: object) -> str:
    was, is_now = _text(field, old), _text(field, now)
    return f"{field} was {was} and is {is_now}" if was != is_now else f"{field} was {old} and is {now}"


def flattened(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Each value under its dotted path, such as limits.memory."""
    flat: dict[str, Any] = {}
    for key, value in sections.items():
        inner = flattened({f"{key}.{name}": v for name, v in value.items()}) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else inner
    return flat


def changes(then: Problem, now: Problem) -> list[str]:
    old, new = _settings(then), _settings(now)
    found = [was_and_is(field, old[field], new[field]) for field in old if old[field] != new[field]]
    found += _space_changes(then.space, now.space)
    before, after = then.definition.rules, now.definition.rules
    found += [f"the rule `{rule}` is new" for rule in after if rule not in before]
    found += [f"the rule `{rule}` is gone" for rule in before if rule not in after]
    old, new = then.record.baseline, now.record.baseline
    differing = [name for name in old | new if old.get(name) != new.get(name)]
    return found + [was_and_is(f"baseline.{name}", old.get(name), new.get(name)) for name in differing]


def verdict_changes(before: Sequence[TrialRecord], after: Sequence[TrialRecord]) -> list[str]:
    """A sentence for each group of trials whose verdict has changed in the same way."""
    groups: dict[str, list[int]] = {}
    for old, new in itertools.zip_longest(before, after):
        if not old or _verdict(old) != _verdict(new):
            change = f"{_verdict(old)} before, now {_verdict(new)}" if old else f"the new baseline, {_verdict(new)}"
            groups.setdefault(change, []).append(new.number)
        elif new.has_run and new.started_at != old.started_at:
            groups.setdefault("the earlier reading holds again", []).append(new.number)
    sentences = [f"trial{'s' * (len(each) > 1)} {_listed(each)}: {change}" for change, each in groups.items()]
    return sentences or ["every trial keeps its outcome"] * bool(before)


def _verdict(trial: TrialRecord) -> str:
    return {"excluded": "ruled out", "due": "to be measured", None: trial.outcome.value}[trial.set_aside]


def _settings(problem: Problem) -> dict[str, Any]:
    record, definition = problem.record, problem.definition
    names = ("limits", "budget", "timeouts", "confirmation", "quality")
    sections = {name: dict(getattr(definition, name)) for name in names}
    device = {name: getattr(definition.device, name) for name in ("price", "bandwidth", "flops", "flops_8bit")}
    sections["device"] = device | {"count": problem.device.count}
    rest = {"workload.rate": definition.workload.rate, "seed": definition.seed, "the study's folder": record.folder}
    return flattened(sections) | rest | {"sampler": definition.sampler.model_dump()}


def _space_changes(then: Space, now: Space) -> Iterator[str]:
    for name in {**then.dimensions, **now.dimensions}:
        if isinstance(values := now.dimensions.get(name), range) and values == then.dimensions.get(name):
            continue  # a range may be long
        old, new = (list(map(as_text, space.dimensions.get(name, ()))) for space in (then, now))
        gained, lost = (list(Counter(one) - Counter(other)) for one, other in ((new, old), (old, new)))
        if not old or not new:
            yield f"space.{name} is new, with {_listed(new)}" if new else f"space.{name} is gone"
        elif gained or lost:
            parts = [f"gains {_listed(gained)}"] * bool(gained) + [f"loses {_listed(lost)}"] * bool(lost)
            yield f"space.{name} {' and '.join(parts)}"
        elif old != new:
            yield f"space.{name} has another order"


def _listed(values: Sequence[KnobValue]) -> str:
    more = f" and {len(values) - _LISTED:,} more" * (len(values) > _LISTED)
    return ", ".join(map(as_text, values[:_LISTED])) + more


def _text(field: str, value: object) -> str:
    if value is None:
        return "not set"
    formats = (format for format, fields in _FORMATS.items() if field.startswith(fields))
    if isinstance(value, int | float) and (format := next(formats, None)):
        return format(value)
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
