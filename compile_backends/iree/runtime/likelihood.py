"""Computes perplexity from logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def surprisal(logits: NDArray[Any], targets: Sequence[int]) -> NDArray[np.float32]:
    """Returns the negative log-likelihood of each target."""
    result = np.empty(len(targets), np.float32)
    for number, target in enumerate(targets):  # one row at a time stays in the CPU's cache
        row = logits[number].astype(np.float32)
        with np.errstate(invalid="ignore"):
            row -= row.max()
        result[number] = np.log(np.exp(row).sum()) - row[target]
    return result


def perplexity(surprisals: NDArray[np.float32]) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(surprisals.mean(dtype=np.float64)))
