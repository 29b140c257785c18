"""The legal configs of a space, a few at a time: it may be far too large to list."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from search_spaces.knobs import Config
from tuner.sampler.gaussian_process import Floats
from tuner.sampler.hooks import Hooks

_FEW = 32  # on an axis with at most this many values, each is also modelled as a category

_REMEMBERED = 50_000
Point = tuple[int, ...]  # an index on each axis
Dimensions = Mapping[str, Sequence[Any]]


class Axis:
    """Describes a value by features. Two values differ in a feature by their distance in it, at most 1."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._is_numeric = all(map(_is_number, values))
        self.values = sorted(values) if self._is_numeric else values
        self._codes = {repr(value): code for code, value in enumerate(self.values)}
        self._features: list[Callable[[Any], float]] = []
        self._described: dict[str, list[float]] = {}
        self._has_awkward_sizes = False
        if self._is_numeric and len(values) > 1:
            self._add_numeric_features(self.values)
        elif len(values) > 1:
            self._features.append(self._code)

    def _add_numeric_features(self, ordered: Sequence[float]) -> None:
        are_sizes = ordered[0] >= 0 and all(isinstance(value, int) for value in ordered)
        # Sizes act by their ratios. Other numbers are taken as evenly spaced, as their list has them.
        scale = np.log(np.maximum(ordered, 0.5)) if are_sizes else np.arange(len(ordered))
        known, places = np.array(ordered, float), (scale - scale[0]) / (scale[-1] - scale[0])
        self._features.append(lambda value: float(np.interp(value, known, places)) if _is_number(value) else -1)
        if 2 < len(ordered) <= _FEW:
            self._features.append(self._code)
        if are_sizes and len({_is_power_of_two(value) for value in ordered}) > 1:
            self._has_awkward_sizes = True
            self._features.append(self.is_awkward)

    def is_awkward(self, value: Any) -> bool:
        """Whether a size is not a power of two, which hardware tends to prefer."""
        return self._has_awkward_sizes and not _is_power_of_two(value)

    def features(self, value: Any) -> list[float]:
        """The features of a value, which may lie outside the axis."""
        if (text := repr(value)) not in self._described:
            self._described[text] = [feature(value) for feature in self._features]
        return self._described[text]

    def index(self, value: Any) -> int:
        """The index of the value, or else of one near it."""
        if self._is_numeric and _is_number(value):
            return min(bisect.bisect_left(self.values, value), len(self.values) - 1)
        return self._codes.get(repr(value), 0)

    def moves(self, index: int) -> Sequence[int]:
        """The indices to try instead of this one: all, or on a long axis ever longer steps."""
        if (count := len(self.values)) <= _FEW:
            return range(count)
        steps = [3**power for power in range(math.ceil(math.log(count, 3)))]
        return [min(max(index + sign * step, 0), count - 1) for step in steps for sign in (-1, 1)]

    def _code(self, value: Any) -> float:
        return self._codes.get(repr(value), -1)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_power_of_two(value: Any) -> bool:
    return isinstance(value, int) and value.bit_count() <= 1


@dataclass(frozen=True)
class Candidate:
    config: Config
    key: str  # equal for equal configs
    point: Point
    features: Floats
    prior: float  # the logarithm of the prior's guess
    awkward_sizes: int


class Candidates:
    def __init__(self, dimensions: Dimensions, hooks: Hooks, parts: Sequence[Dimensions]) -> None:
        self._axes, self._hooks = {name: Axis(values) for name, values in dimensions.items()}, hooks
        self._parts = [[sorted(map(axis.index, part[name])) for name, axis in self._axes.items()] for part in parts]
        self._at = functools.lru_cache(_REMEMBERED)(self._legal_at)
        self.size = sum(math.prod(map(len, part)) for part in self._parts)

    def describe(self, config: Config) -> Candidate:
        """Places a config on the axes. It may lie outside the space."""
        point = tuple(axis.index(config.get(name)) for name, axis in self._axes.items())
        features = [feature for name, axis in self._axes.items() for feature in axis.features(config.get(name))]
        awkward = sum(axis.is_awkward(config.get(name)) for name, axis in self._axes.items())
        prior = math.log(self._hooks.prior(config)) if self._hooks.prior else 0.0
        return Candidate(config, key_of(config), point, np.array(features or [0], np.float32), prior, awkward)

    def parameters(self, candidate: Candidate) -> Config:
        """The candidate's value on each axis. Completing it may have set one to a value that the axis lacks."""
        return self._choice_at(candidate.point)

    def at_random(self, count: int, generator: np.random.Generator) -> Iterator[Candidate]:
        """The legal configs among `count` random combinations, or among all if the space has no more."""
        if self.size <= count:
            points = [point for part in self._parts for point in itertools.product(*part)]
            return self._legal(points[place] for place in generator.permutation(self.size))
        parts = (self._parts[place] for place in generator.integers(len(self._parts), size=count))
        return self._legal(map(_point_in, parts, generator.random((count, len(self._axes))).tolist()))

    def around(self, centres: Iterable[Candidate], generator: np.random.Generator) -> Iterator[Candidate]:
        """The legal configs that differ from a centre in one value, in random order."""
        points = [
            (*centre.point[:place], index, *centre.point[place + 1 :])
            for centre in centres
            for place, axis in enumerate(self._axes.values())
            for index in axis.moves(centre.point[place])
            if index != centre.point[place]
        ]
        return self._legal(points[place] for place in generator.permutation(len(points)))

    def _legal(self, points: Iterable[Point]) -> Iterator[Candidate]:
        return filter(None, map(self._at, points))

    def _legal_at(self, point: Point) -> Candidate | None:
        config = self._hooks.complete(self._choice_at(point))
        return self.describe(config) if self._hooks.legal(config) else None

    def _choice_at(self, point: Point) -> Config:
        return {name: axis.values[index] for (name, axis), index in zip(self._axes.items(), point, strict=True)}


def _point_in(part: Sequence[Sequence[int]], fractions: Sequence[float]) -> Point:
    return tuple(indices[int(fraction * len(indices))] for indices, fraction in zip(part, fractions, strict=True))


def key_of(config: Config) -> str:
    return repr(sorted(item for item in config.items() if item[1] is not None))
