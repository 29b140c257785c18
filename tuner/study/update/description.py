"""Says what an update changes."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from search_spaces.knobs import KnobValue, as_text
from search_spaces.space import Space
from tuner.study.differences import differences, was_and_is
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.setup import Part, Setup

_LISTED = 8
_FREE_TO_CHANGE = Part.SETTINGS | Part.QUALITY | Part.DEVICE_COUNT


def changes(then: Problem, now: Problem) -> list[str]:
    found = list(map(str, differences(Setup.of(then.record), Setup.of(now.record), _FREE_TO_CHANGE)))
    found += _space_changes(then.space, now.space)
    before, after = then.definition.rules, now.definition.rules
    found += [f"the rule `{rule}` is new" for rule in after if rule not in before]
    found += [f"the rule `{rule}` is gone" for rule in before if rule not in after]
    old, new = then.record.baseline, now.record.baseline
    differing = [name for name in old | new if old.get(name) != new.get(name)]
    return found + [was_and_is(f"baseline.{name}", old.get(name), new.get(name)) for name in differing]


def verdict_changes(before: Sequence[JudgedTrial], after: Sequence[JudgedTrial]) -> list[str]:
    """A sentence for each group of trials whose verdict has changed in the same way."""
    groups: dict[str, list[int]] = {}
    for old, new in itertools.zip_longest(before, after):
        if not old or _verdict(old) != _verdict(new):
            change = f"{_verdict(old)} before, now {_verdict(new)}" if old else f"the new baseline, {_verdict(new)}"
            groups.setdefault(change, []).append(new.number)
        elif new.has_run and new.index != old.index:
            groups.setdefault("the earlier reading holds again", []).append(new.number)
    sentences = [f"trial{'s' * (len(each) > 1)} {_listed(each)}: {change}" for change, each in groups.items()]
    return sentences or ["every trial keeps its outcome"] * bool(before)


def _verdict(trial: JudgedTrial) -> str:
    return {"excluded": "ruled out", "due": "to be measured", None: trial.outcome.value}[trial.set_aside]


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
