"""Guesses a sequence's next tokens, from its own earlier ones or with a small model."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from compile_backends.iree.runtime.engine import Generation, PagedGenerator
from compile_backends.iree.runtime.scheduler import Step, Stream

Guesses = dict[Stream, list[int]]
_LONGEST_MATCH = 4
_LEAST_CHANCE = 0.2  # once the guesses so far are less likely than this, a further one costs more than it saves


class Guesser(Protocol):
    def guess(self, step: Step, wanted: Mapping[Stream, int]) -> Guesses:
        """Is called before every step. Returns up to the wanted number of tokens for those sequences."""


class NgramGuesser:
    def guess(self, step: Step, wanted: Mapping[Stream, int]) -> Guesses:
        return {stream: continuation(stream.tokens, count) for stream, count in wanted.items()}


def continuation(sequence: Sequence[int], most: int) -> list[int]:
    """What followed the last time that the sequence ended as it does now. A longer match gives a longer guess."""
    tokens = np.array(sequence)
    ends = np.flatnonzero(tokens[:-1] == tokens[-1])
    if not len(ends):
        return []
    length = 1
    while length < _LONGEST_MATCH:
        longer = ends[(ends >= length) & (tokens[ends - length] == tokens[-1 - length])]
        if not len(longer):
            break
        ends = longer
        length += 1
    count = most if length == _LONGEST_MATCH else min(most, 2 * length - 1)
    guessed: list[int] = np.resize(tokens[ends[-1] + 1 :], count).tolist()  # a loop is expected to go on
    return guessed


class DraftGuesser:
    """The draft's cache has the same pages as the model's, and is filled in the same steps.

    So it needs no pool of its own, and shares prefixes just as the model does.
    """

    def __init__(self, draft: PagedGenerator) -> None:
        self._draft = draft
        self._shadows = WeakKeyDictionary[Stream, Generation]()

    def guess(self, step: Step, wanted: Mapping[Stream, int]) -> Guesses:
        draft = self._draft
        shadows = {stream: self._shadow(stream, count) for stream, count in step.items()}
        counts = [len(shadow.tokens) - shadow.cached for shadow in shadows.values()]
        last_rows = dict(zip(step, np.cumsum(counts) - 1, strict=True))
        hidden = draft.prefill_flat(list(shadows.values()), counts)
        logits = draft.logits_at(hidden, [last_rows[stream] for stream in wanted])
        guesses: Guesses = {stream: [] for stream in wanted}
        chances = dict.fromkeys(wanted, 1.0)
        active = list(wanted)
        while logits is not None:
            for stream, row in zip(active, draft.model.to_host(logits), strict=True):
                token, chance = _likeliest(row)
                guesses[stream].append(token)
                shadows[stream].tokens.append(token)
                chances[stream] *= chance
            active = [s for s in active if len(guesses[s]) < wanted[s] and chances[s] >= _LEAST_CHANCE]
            logits = draft.decode([shadows[stream] for stream in active]) if active else None
        return guesses

    def _shadow(self, stream: Stream, count: int) -> Generation:
        """The sequence as the draft sees it: up to the end of this step, and without its wrong guesses."""
        earlier = self._shadows.get(stream)
        has_kept_pages = earlier is not None and earlier.pages is stream.pages
        cached = min(earlier.cached, stream.cached) if earlier and has_kept_pages else stream.cached
        self._shadows[stream] = shadow = Generation(stream.tokens[: stream.cached + count], cached, stream.pages)
        return shadow


def _likeliest(logits: NDArray[Any]) -> tuple[int, float]:
    token = int(logits.argmax())
    return token, 1 / float(np.exp(logits - logits[token]).sum())
