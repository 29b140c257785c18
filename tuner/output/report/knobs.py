"""For each knob that varied: how much it mattered, and how each of its values fared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import KnobValue, as_text
from search_spaces.space import Space
from search_spaces.units import format_rate
from tuner.output.report.effects import Effect, effects
from tuner.output.text import counted
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.result import StudyResult

_VALUES_SHOWN = 10


@dataclass(frozen=True)
class ValueRow:
    text: str
    best: str  # its fastest trial within the limits
    share: float  # that trial's speed over the study's fastest
    tried: str
    is_winners: bool


@dataclass(frozen=True)
class KnobRow:
    name: str
    effect: Effect | None
    weight: float  # its effect, as a share of the largest knob's
    values: list[ValueRow]


def knob_rows(result: StudyResult, space: Space) -> list[KnobRow]:
    """A row for each knob that varied, starting with the one that mattered most."""
    left_out = None if baseline_counts(result, space) else result.record.baseline_trial
    ended = [t for t in result.standings if t.outcome != Outcome.RUNNING and t.number != left_out and not t.set_aside]
    timed = [(t, speed) for t in ended if t.spends_budget and (speed := t.objective or t.objective_bound)]
    if len(timed) < 2:
        return []
    settings = {name: [trial.config.get(name) for trial, _ in timed] for name in space.varying}
    found = effects(settings, [speed for _, speed in timed])
    strengths = {name: math.log(effect.ratio) for name, effect in found.items()}
    strongest = max(strengths.values(), default=0) or 1
    rows = [
        KnobRow(name, found.get(name), strengths.get(name, 0) / strongest, _values(result, ended, name, space))
        for name in space.varying
    ]
    return sorted(rows, key=lambda row: (not (row.effect and row.effect.is_clear), -row.weight))


def baseline_counts(result: StudyResult, space: Space) -> bool:
    """A baseline outside the space is left out, since it owes its speed to settings that no other trial has."""
    return space.complete(space.choice_like(result.record.baseline)) == result.record.baseline


def _values(result: StudyResult, trials: Sequence[JudgedTrial], name: str, space: Space) -> list[ValueRow]:
    groups: dict[KnobValue, list[JudgedTrial]] = {}
    for trial in trials:
        groups.setdefault(trial.config.get(name), []).append(trial)
    speeds = {value: best.objective or 0 if (best := best_of(group)) else 0 for value, group in groups.items()}
    fastest, winner = max(speeds.values()) or 1, result.best
    shown = sorted(groups, key=lambda value: -speeds[value])[:_VALUES_SHOWN]
    order = space.dimensions[name]
    return [
        ValueRow(
            as_text(value),
            format_rate(speeds[value]) if speeds[value] else "none ok",
            speeds[value] / fastest,
            counted(len(groups[value]), "trial"),
            winner is not None and winner.config.get(name) == value,
        )
        for value in sorted(shown, key=lambda value: order.index(value) if value in order else -1)
    ]
