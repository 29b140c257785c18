"""For each knob that varied: how each of its values fared, and how much it mattered in a regression of log speed.

Knobs enter one at a time by an F-test, so one that merely changed along with another gets no credit. An effect is clear
only if it passes a far stricter test, which allows for the number of knobs and for having been picked.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc
from threadpoolctl import threadpool_limits

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import KnobValue, as_text
from search_spaces.space import Space
from search_spaces.units import format_rate
from tuner.output.text import counted
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.result import StudyResult

Floats = NDArray[np.float64]
_POSSIBLE, _CLEAR = 0.05, 0.002  # the chance that noise would look the same
_RUNS_PER_KNOB, _MOST_LEVELS = 4, 24
_LEAST_NOISE = 0.01  # no timing repeats better than to about 1%

_VALUES_SHOWN = 10


@dataclass(frozen=True)
class Effect:
    ratio: float  # the speed at the knob's best value over that at its worst, other knobs being equal
    worst: str
    best: str
    is_clear: bool
    twins: list[str]  # knobs that always changed with it, and may be the true cause


def effects(settings: Mapping[str, Sequence[KnobValue]], speeds: Sequence[float]) -> dict[str, Effect]:
    """`settings` has each knob's value in each run."""
    targets, patterns = np.log(speeds), {name: _pattern(values) for name, values in settings.items()}
    with threadpool_limits(1):  # hundreds of small fits, which threads only slow down
        chosen = _select(settings, targets)
    weights, found = _fit(chosen, targets)[0][1:], {}
    for name, columns in chosen.items():
        term, weights = columns @ weights[: columns.shape[1]], weights[columns.shape[1] :]
        chance, _ = _chance({other: chosen[other] for other in chosen if other != name}, name, columns, targets)
        found[name] = Effect(
            ratio=math.exp(np.ptp(term)),
            worst=as_text(settings[name][int(term.argmin())]),
            best=as_text(settings[name][int(term.argmax())]),
            is_clear=chance < _CLEAR / sum(map(any, patterns.values())),
            twins=[other for other in settings if other != name and patterns[other] == patterns[name]],
        )
    return found


def _select(settings: Mapping[str, Sequence[KnobValue]], targets: Floats) -> dict[str, Floats]:
    candidates = [(name, columns) for name, values in settings.items() for columns in _encodings(values)]
    chosen: dict[str, Floats] = {}
    while candidates and len(chosen) < len(targets) / _RUNS_PER_KNOB:
        tests = [(_chance(chosen, name, columns, targets), name, columns) for name, columns in candidates]
        (chance, _), name, columns = min(tests, key=lambda test: test[0])
        if chance > _POSSIBLE:
            break
        chosen[name] = columns
    return chosen


def _pattern(values: Sequence[KnobValue]) -> list[int]:
    codes: dict[str, int] = {}
    return [codes.setdefault(repr(value), len(codes)) for value in values]


def _encodings(values: Sequence[KnobValue]) -> list[Floats]:
    """A level for each value; for numbers also a slope, and a curve."""
    codes = np.array(_pattern(values))
    levels = int(codes.max(initial=0)) + 1
    encodings = [np.eye(levels)[codes, 1:]] if 1 < levels <= _MOST_LEVELS else []
    if levels > 2 and all(type(value) in (int, float) for value in values):
        numbers = np.array(values, float)
        scaled = np.log(numbers) if numbers.min() > 0 else numbers
        scaled = (scaled - scaled.mean()) / np.ptp(scaled)
        encodings += [np.column_stack([scaled]), np.column_stack([scaled, scaled**2])]
    return encodings


def _fit(terms: Mapping[str, Floats], targets: Floats) -> tuple[Floats, float, int]:
    """The weights, the squared error, and the degrees of freedom used."""
    design = np.column_stack([np.ones(len(targets)), *terms.values()])
    weights, _, rank, _ = np.linalg.lstsq(design, targets)
    return weights, float(np.square(design @ weights - targets).sum()), int(rank)


def _chance(chosen: Mapping[str, Floats], name: str, columns: Floats, targets: Floats) -> tuple[float, float]:
    """The chance that noise would explain as much as this term adds, and the error that it leaves, to break ties."""
    (_, before, used), (_, after, rank) = _fit(chosen, targets), _fit({**chosen, name: columns}, targets)
    if rank <= used or len(targets) <= rank or after >= before:
        return 1, after
    noise = max(after / (len(targets) - rank), _LEAST_NOISE**2)
    return float(fdtrc(rank - used, len(targets) - rank, (before - after) / (rank - used) / noise)), after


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
