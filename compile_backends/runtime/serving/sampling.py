"""Picks a sequence's next token as its request says."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compile_backends.runtime.serving.engine import Sampler
from compile_backends.runtime.serving.schema import Parameters

_COLDEST = 1e-5  # below this, dividing by the temperature could overflow
_LEAST_NOISE = np.finfo(np.float32).tiny


def sampler_for(asked: Parameters, choice: int) -> Sampler | None:
    """Returns None if the request wants the likeliest token, which the engine finds faster itself."""
    adjusted = asked.presence_penalty or asked.frequency_penalty or asked.logit_bias
    return _Sampler(asked, choice) if adjusted or asked.temperature >= _COLDEST else None


class _Sampler:
    def __init__(self, asked: Parameters, choice: int) -> None:
        self._asked = asked
        self._penalized = array("i")  # the tokens so far, if there is a penalty
        # Each sequence has its own generator, so that a seed does not depend on what else is in the batch.
        self._random = np.random.default_rng(None if asked.seed is None else [asked.seed % 2**64, choice])

    def __call__(self, logits: NDArray[Any]) -> int:
        asked, scores = self._asked, logits.astype(np.float32)
        for token, bias in asked.logit_bias.items():
            scores[token] += bias
        if self._penalized:
            seen, counts = np.unique(np.array(self._penalized), return_counts=True)
            scores[seen] -= asked.presence_penalty + asked.frequency_penalty * counts.astype(np.float32)
        token = int(scores.argmax())
        if asked.temperature >= _COLDEST and np.isfinite(scores[token]):
            token = self._draw(np.exp((scores - scores[token]) / asked.temperature))
        if asked.presence_penalty or asked.frequency_penalty:
            self._penalized.append(token)
        return token

    def _draw(self, weights: NDArray[np.float32]) -> int:
        """Draws by the Gumbel-max trick: each weight is divided by its own exponential noise, and the largest wins.

        Logits round differently in batches of different sizes. That changes this draw only if its two best tokens
        nearly tie, whereas a search in the cumulative weights would often land on a neighbouring token.
        """
        asked, noise = self._asked, self._random.standard_exponential(len(weights), np.float32)
        least = asked.min_p  # the likeliest token has the weight 1
        kept = np.partition(weights, -asked.top_k)[-asked.top_k :] if 0 < asked.top_k < len(weights) else weights
        if kept is not weights:
            least = max(least, kept.min())
        if asked.top_p < 1:
            least = max(least, _lightest_in_nucleus(kept, asked.top_p))
        if least:
            weights[weights < least] = 0
        return int((weights / np.maximum(noise, _LEAST_NOISE)).argmax())


def _lightest_in_nucleus(weights: NDArray[np.float32], share: float) -> float:
    """The nucleus is the smallest set of tokens that together have this share of the weight."""
    total = weights.sum(dtype=np.float64)
    # The weights below this bound together weigh less than what is left out, so they need no sorting.
    ordered = np.sort(weights[weights >= min((1 - share) * total / len(weights), weights.max())])[::-1]
    return float(ordered[: ordered.cumsum(dtype=np.float64).searchsorted(share * total) + 1][-1])
