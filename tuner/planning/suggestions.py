"""The smallest changes to a config that make it fit."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from search_spaces.knobs import Config, KnobValue
from search_spaces.memory.layout import WEIGHT_FORMATS
from tuner.planning.what_if import FitVerdict, WhatIf

_MOST_SUGGESTIONS, _MOST_CHANGES = 5, 4
# The cost of moving a knob by one step. Losing speed costs least, then losing quality, then needing more devices.
_STEP_COSTS = {"prefill_chunk": 0.2, "batch_size": 2, "kv_dtype": 3, "dtype": 4, "tp_degree": 10}
_CHUNKS = (4096, 1024, 256, 64, 16)
Steps = dict[KnobValue, int]  # a knob's values, the mildest change first, each with the highest peak it gives


@dataclass(frozen=True)
class Suggestion:
    changes: Config
    verdict: FitVerdict
    cost: float


def suggest(what_if: WhatIf, chosen: Config) -> list[Suggestion]:
    """Changes that the backend can run: the fewest knobs first, then the cheapest. Each change in one is needed."""
    now = what_if.verdict(chosen)
    if now.works or what_if.model_objections:
        return []
    steps = {name: values for name in what_if.knobs if (values := _helpful_values(what_if, chosen, now, name))}
    found: list[Suggestion] = []
    for count in range(1, _MOST_CHANGES + 1):
        for names in itertools.combinations(steps, count):
            if any(earlier.changes.keys() <= set(names) for earlier in found):
                continue
            if suggestion := _mildest(what_if, chosen, {name: steps[name] for name in names}):
                found.append(suggestion)
        if len(found) >= _MOST_SUGGESTIONS:
            break
    return sorted(found, key=lambda suggestion: (len(suggestion.changes), suggestion.cost))[:_MOST_SUGGESTIONS]


def bits_of(dtype: object) -> int:
    """The width of a number format. One that only a plugin knows counts as 16 bits."""
    return WEIGHT_FORMATS.get(str(dtype), WEIGHT_FORMATS["fp16"]).bits


def _mildest(what_if: WhatIf, chosen: Config, steps: Mapping[str, Steps]) -> Suggestion | None:
    """Sets each knob to the value that saves most, then takes back what is not needed, the costliest knob first."""

    def works(changes: Config) -> bool:
        return what_if.verdict({**chosen, **changes}).works

    changes = {name: min(highs, key=highs.__getitem__) for name, highs in steps.items()}
    if not works(changes):
        return None
    costs = {name: _STEP_COSTS.get(name, 0) for name in steps}
    for name in sorted(steps, key=lambda name: -costs[name]):
        changes[name] = next(value for value in steps[name] if works(changes | {name: value}))
    cost = sum(costs[name] * (list(steps[name]).index(value) + 1) for name, value in changes.items())
    return Suggestion(changes, what_if.verdict({**chosen, **changes}), cost)


def _helpful_values(what_if: WhatIf, chosen: Config, now: FitVerdict, name: str) -> Steps:
    """The values of one knob that save memory, or that remove one of the backend's objections."""
    steps: Steps = {}
    for value in _candidates(what_if, now.config, name):
        then = what_if.verdict({**chosen, name: value})
        high, new_objections = then.estimate.peak.high, len(then.objections) - len(now.objections)
        helps = new_objections < 0 or (new_objections == 0 and high < now.estimate.peak.high)
        if helps and high not in steps.values():
            steps[value] = high
    return steps


def _candidates(what_if: WhatIf, config: Config, name: str) -> list[KnobValue]:
    knob, value, subject = what_if.knobs[name], config[name], what_if.planner.subject
    if name in ("dtype", "kv_dtype"):
        return sorted(knob.choices, key=lambda choice: (abs(bits_of(choice) - bits_of(value)), -bits_of(choice)))
    if knob.savings or knob.choices:
        return list(knob.savings or knob.choices)
    if name == "batch_size":
        return [value >> halvings for halvings in range(1, value.bit_length())]
    if name == "prefill_chunk":
        return [chunk for chunk in _CHUNKS if chunk < (value or subject.workload.hardest.input_tokens)]
    if name == "tp_degree" and not subject.device.is_cpu:
        return list(what_if.tp_degrees)
    return [knob.default_in(config)]
