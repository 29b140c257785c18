"""Summarizes an output of any size in a few numbers, so that two runs can be compared.

Each number is a sum of elements with random signs (a count sketch). The distance between two fingerprints is about the
distance between their outputs, so a single wrong element shows, as it would not in a sample.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SUMS, _CHUNK = 32, 1 << 16
_MOST_ELEMENTS = 1 << 26  # a larger output is sampled at even intervals
_LARGEST = 1e30  # a larger value is taken for a mask, which would swamp all the others


def fingerprint(output: NDArray[Any]) -> dict[str, list[float]]:
    """The positions of infinities and NaNs get a fingerprint of their own, apart from the finite values."""
    flat = output.reshape(-1)[:: (output.size // _MOST_ELEMENTS) | 1]
    generator, values, gaps = np.random.default_rng(0), np.zeros(_SUMS), np.zeros(_SUMS)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK].astype(np.float64)
        signs, sums = generator.choice([-1.0, 1.0], chunk.size), generator.integers(_SUMS, size=chunk.size)
        ordinary = np.abs(chunk) < _LARGEST
        values += np.bincount(sums, np.where(ordinary, chunk, 0) * signs, _SUMS)
        gaps += np.bincount(sums, ~ordinary * signs, _SUMS)
    return {"shape": list(output.shape), "values": values.tolist(), "gaps": gaps.tolist()}
