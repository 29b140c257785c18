"""Records the log-probabilities of generated tokens, and puts them into the two shapes of OpenAI's API."""

import codecs
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compile_backends.runtime.serving.engine import Sampler
from compile_backends.runtime.serving.lazy_json import LazyList

_IMPOSSIBLE = -9999.0  # JSON has no infinity, and this is what OpenAI sends


class Logprobs:
    """A row for each generated token: that token first, and then the likeliest tokens in order."""

    def __init__(self, alternatives: int) -> None:
        self.width = 1 + alternatives
        self._tokens, self._logprobs = array("i"), array("f")

    def add(self, tokens: NDArray[np.intp], logprobs: NDArray[np.float32]) -> None:
        self._tokens.extend(tokens.tolist())
        self._logprobs.extend(logprobs.tolist())

    def row(self, number: int) -> list[tuple[int, float]]:
        span = slice(number * self.width, (number + 1) * self.width)
        return list(zip(self._tokens[span], self._logprobs[span], strict=True))


class LogprobSampler:
    """Wraps a sampler, and records the model's own probabilities, before any temperature, penalty or bias."""

    def __init__(self, sampler: Sampler | None, scores: Logprobs) -> None:
        self._sampler, self._scores = sampler, scores

    def __call__(self, logits: NDArray[Any]) -> int:
        token = self._sampler(logits) if self._sampler else int(logits.argmax())
        values, count = logits.astype(np.float32), self._scores.width - 1
        likeliest = np.sort(np.argpartition(-values, count - 1)[:count])
        tokens = np.append(token, likeliest[np.argsort(-values[likeliest], kind="stable")])
        with np.errstate(invalid="ignore"):  # the logits may have overflowed
            values -= values.max()
        logprobs = values[tokens] - np.log(np.exp(values).sum())
        self._scores.add(tokens, np.fmax(logprobs, _IMPOSSIBLE))
        return token


class LogprobWriter:
    """Writes the `logprobs` of one choice, whole or chunk by chunk."""

    def __init__(self, scores: Logprobs, token_bytes: Callable[[int], bytes], *, chat: bool) -> None:
        self._scores, self._token_bytes, self._chat = scores, token_bytes, chat
        self._written = self._characters = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def up_to(self, generated: int) -> dict[str, Any]:
        """Returns the entries of the first `generated` tokens that no earlier call has returned."""
        rows = range(self._written, generated)
        self._written = generated
        if self._chat:
            content = (chosen | {"top_logprobs": others} for chosen, *others in map(self._entries, rows))
            return {"content": LazyList(content)}
        likeliest = (
            {entry["token"]: entry["logprob"] for entry in (*others, chosen)}
            for chosen, *others in map(self._entries, rows)
        )
        return {
            "tokens": LazyList(entry["token"] for entry in self._chosen(rows)),
            "token_logprobs": LazyList(entry["logprob"] for entry in self._chosen(rows)),
            "top_logprobs": LazyList(likeliest),
            "text_offset": LazyList(self._offset(bytes(entry["bytes"])) for entry in self._chosen(rows)),
        }

    def _chosen(self, rows: range) -> Iterator[dict[str, Any]]:
        return (self._entry(*self._scores.row(number)[0]) for number in rows)

    def _entries(self, number: int) -> list[dict[str, Any]]:
        return [self._entry(token, logprob) for token, logprob in self._scores.row(number)]

    def _entry(self, token: int, logprob: float) -> dict[str, Any]:
        data = self._token_bytes(token)
        return {"token": data.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(data)}

    def _offset(self, token: bytes) -> int:
        """Returns where this token starts in the generated text, and moves past it."""
        start = self._characters
        self._characters += len(self._decoder.decode(token))
        return start
