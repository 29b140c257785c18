"""Fits the time of a step to what a server was seen to do.

Each span gives one equation: its seconds are the sum of its steps, tokens and prompts, each at an unknown price.
"""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from numpy.typing import NDArray

from search_spaces.timings import BusySpan, Timings
from tuner.fleet.replica import Replica, StepTime, along

_LEAST_ERROR = 0.02  # no machine repeats itself more exactly
_MOST_ERROR = 0.3
_JITTER_SECONDS = 0.003  # of the client's clock readings
_FULL_WEIGHT_SECONDS = 0.5  # a shorter span counts for less
_STIFFNESS = 0.05  # how much a bend in the curve costs, against a relative error of the same size
_OUTLIER = 0.1  # a span that is further off than this counts for less
_ROUNDS = 4
_DEVIATIONS_PER_MEDIAN = 1.48  # for a normal distribution
_PARTS = 8  # of the time that was measured

Vector = NDArray[np.float64]


def fit(timings: Timings) -> Replica:
    """The replica has only the slots and the cache that were seen. Its pool is unlimited unless it was seen full."""
    from scipy.optimize import nnls  # it takes long to import

    knots = _knots(timings.slots)
    seconds = np.array([span.seconds for span in timings.spans])
    amounts = _amounts(timings.spans, knots, timings.prompt_chunk)
    usual_step = float(np.median([span.seconds / span.steps for span in timings.spans]))
    bends = np.eye(amounts.shape[1])[-len(knots) :][1:] * _STIFFNESS / usual_step
    importance = np.sqrt(np.minimum(seconds / _FULL_WEIGHT_SECONDS, 1)).clip(min=0.3)
    weights = importance / (seconds + _JITTER_SECONDS)
    for _ in range(_ROUNDS):
        rows = np.vstack([amounts * weights[:, None], bends])
        scales = np.linalg.norm(rows, axis=0).clip(min=1e-12)
        prices = nnls(rows / scales, np.append(seconds * weights, np.zeros(len(bends))), maxiter=1000)[0] / scales
        fitted = amounts @ prices
        errors = (seconds - fitted) / (fitted + _JITTER_SECONDS)
        weights = importance / (fitted + _JITTER_SECONDS) / np.sqrt(np.maximum(np.abs(errors) / _OUTLIER, 1))
    # Stalls were weighed down as outliers, but a fleet loses that time too.
    prices *= max(1, seconds.sum() / fitted.sum())
    return Replica(
        _step_time(prices, knots),
        timings.slots,
        timings.prompt_chunk,
        timings.pool_tokens,
        timings.preempts,
        max(timings.cached_tokens, timings.pool_tokens or timings.held_tokens) if timings.cached_tokens else 0,
        timings.latency,
        timings.prompts_in_parallel,
        _error(seconds, amounts @ prices),
    )


def slowdown(replica: Replica, spans: Sequence[BusySpan]) -> float:
    """How many times as long these spans took as this replica would."""
    step = replica.step
    expected = sum(
        span.steps * step.seconds(span.decoded / span.steps or 1)
        + along(step.by_prompt_tokens, span.prompt_tokens)
        + step.seconds(0, span.context, 0, span.prompt_pairs)
        + step.prompt * span.prompts
        for span in spans
    )
    return sum(span.seconds for span in spans) / expected if expected else 1


def _knots(slots: int) -> Vector:
    """The batch sizes at which the curve may bend."""
    return np.unique(np.append(2.0 ** np.arange(max(1, slots - 1).bit_length()), slots))


def _amounts(spans: Sequence[BusySpan], knots: Vector, chunk: int | None) -> Vector:
    """A row for each span. The columns are those that `_step_time` names."""
    _, steps, decoded, context, prompts, prompt_tokens, pairs = np.array([astuple(span) for span in spans], float).T
    batch = decoded / steps
    ramps = ((batch[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1) * steps[:, None]
    if chunk:  # a lone prompt's steps cannot be seen from outside
        steps = np.where(decoded > 0, steps, np.maximum(steps, np.ceil(prompt_tokens / chunk)))
    return np.column_stack([steps, decoded, context, prompts, prompt_tokens, pairs, ramps])


def _step_time(prices: Vector, knots: Vector) -> StepTime:
    step, sequence, context_token, prompt, prompt_token, pair, *ramps = prices.tolist()
    at_knots = sequence * knots + np.cumsum([0, *ramps])
    return StepTime(
        by_tokens=((1, step),),
        by_sequences=tuple(zip(knots.tolist(), at_knots.tolist(), strict=True)),
        by_prompt_tokens=((0, 0), (1, prompt_token)),
        context_token=context_token,
        prompt_pair=pair,
        prompt=prompt,
    )


def _error(seconds: Vector, fitted: Vector) -> float:
    """The relative error over a few seconds of one kind of load. That of a single span is mostly chance."""
    parts = (np.cumsum(seconds) - seconds) * _PARTS // seconds.sum()
    measured, expected = (np.bincount(parts.astype(int), each) for each in (seconds, fitted))
    errors = (measured - expected) / (expected + _JITTER_SECONDS)
    # The median leaves out the probe's odd requests, which a trace does not have. A replay checks those that it has.
    return float(np.clip(_DEVIATIONS_PER_MEDIAN * np.median(np.abs(errors[measured > 0])), _LEAST_ERROR, _MOST_ERROR))
