"""Which knobs mattered: a stepwise regression of the logarithm of speed.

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

from search_spaces.knobs import KnobValue, as_text

Floats = NDArray[np.float64]
_POSSIBLE, _CLEAR = 0.05, 0.002  # the chance that noise would look the same
_RUNS_PER_KNOB, _MOST_LEVELS = 4, 24
_LEAST_NOISE = 0.01  # no timing repeats better than to about 1%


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
