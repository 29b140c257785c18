"""Chooses the few hundred requests that stand for a trace, and the order in which they are sent."""

import numpy as np
from numpy.typing import NDArray

from tuner.traces.prefixes import blocks_in_common

SAMPLE_SIZE = 384
_RUN = 8  # requests with similar prefixes are drawn this many at a time, so that the sample shares them too
_RUNS_IN_A_GROUP, _SHUFFLED = 4, 6
_DRAWS, _WEIGHT_OF_MEANS = 200, 3
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95)

Keys = NDArray[np.uint16]
Indices = NDArray[np.intp]
Lengths = NDArray[np.int32]  # a row for each request: its input and its output tokens


def draw(lengths: Lengths, sort_keys: Keys | None, random: np.random.Generator) -> Indices:
    """Returns the indices of the sample, in the order in which they are to be sent."""
    order = np.arange(len(lengths)) if sort_keys is None else np.lexsort(sort_keys.T[::-1])
    if len(order) > SAMPLE_SIZE:
        order = order[_typical(lengths[order], None if sort_keys is None else sort_keys[order], random)]
    if sort_keys is None:
        return balanced(order, lengths, random)
    runs = np.array_split(order, -(-len(order) // _RUN))
    # A run stays within a few dozen arrivals, so that a short trial meets its shared prefixes.
    groups = _balanced_groups(np.array([lengths[run].sum(axis=0) for run in runs]), _RUNS_IN_A_GROUP, random)
    return np.concatenate([balanced(np.concatenate([runs[n] for n in group]), lengths, random) for group in groups])


def balanced(chosen: Indices, lengths: Lengths, random: np.random.Generator) -> Indices:
    """Orders requests so that any few dozen in a row have about the same input and output tokens."""
    groups = _balanced_groups(lengths[chosen], _SHUFFLED, random)
    return chosen.take(np.concatenate([random.permutation(group) for group in groups]))


def _typical(lengths: Lengths, sorted_keys: Keys | None, random: np.random.Generator) -> Indices:
    """Cuts the requests into runs, and draws a run from each band of weight. Returns the most typical of many draws."""
    size = 1 if sorted_keys is None else _RUN
    runs = np.arange(len(lengths) // size * size).reshape(-1, size)
    by_weight = np.argsort((lengths @ (1 / lengths.mean(axis=0)))[runs].sum(axis=1), kind="stable")
    bands = np.linspace(0, len(runs), SAMPLE_SIZE // size + 1).astype(int)

    def features(chosen: Indices | slice) -> NDArray[np.float64]:
        drawn = lengths[chosen]
        shared = 0 if sorted_keys is None else blocks_in_common(sorted_keys[chosen]) / len(drawn)
        means = _WEIGHT_OF_MEANS * np.log([*drawn.mean(axis=0), 1 + shared])
        return np.concatenate([means, np.log(np.quantile(drawn, _QUANTILES, axis=0)).ravel()])

    whole = features(slice(None))
    draws = (np.sort(runs[by_weight[random.integers(bands[:-1], bands[1:])]].ravel()) for _ in range(_DRAWS))
    return min(draws, key=lambda chosen: np.sum((features(chosen) - whole) ** 2))


def _balanced_groups(tokens: NDArray[np.integer], most: int, random: np.random.Generator) -> list[Indices]:
    """Halves the items again and again, down to groups of at most `most`, keeping the halves' tokens level."""
    # The constant third column keeps the halves level in number too.
    weights = np.column_stack([tokens / tokens.mean(axis=0), np.ones(len(tokens))])

    def split(items: Indices) -> list[Indices]:
        if len(items) <= most:
            return [items]
        halves: tuple[list[int], list[int]] = ([], [])
        excess, centred = np.zeros(3), weights[items] - weights[items].mean(axis=0) * (1, 1, 0)
        for position in np.argsort(-np.linalg.norm(centred, axis=1), kind="stable"):
            side = int(excess @ centred[position] > 0)
            side = 1 - side if len(halves[side]) >= len(items) / 2 else side
            halves[side].append(items[position])
            excess += centred[position] * (1 - 2 * side)
        return [group for side in random.permutation(2) for group in split(np.array(halves[side]))]

    return split(random.permutation(len(tokens)))
