"""Computes perplexity from a PyTorch model's logits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

_LARGEST_EXPONENT = 700


def perplexity(logits_of: Callable[[Sequence[int]], Any], windows: Sequence[Sequence[int]]) -> float:
    """`logits_of(window)` gives a tensor whose row n predicts token n + 1. Further rows are ignored."""
    total, count = 0.0, 0
    for window in windows:
        targets = list(window[1:])
        rows = logits_of(window)[: len(targets)].cpu().float().log_softmax(-1)
        total -= float(rows[list(range(len(targets))), targets].double().sum())
        count += len(targets)
    return math.inf if total / count > _LARGEST_EXPONENT else math.exp(total / count)
