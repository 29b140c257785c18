"""Bounds the memory of the requests that have been accepted, until their replies have been read."""

import sys
from collections.abc import Sequence

from compile_backends.runtime.serving.completion import Completion
from compile_backends.runtime.serving.errors import RequestError
from compile_backends.runtime.serving.schema import Parameters

_REQUEST_BYTES = 32 << 10  # its headers, its tasks, and what waits to be sent
_COMPLETION_BYTES = 8 << 10
_TOKEN_BYTES, _SCORE_BYTES, _BIAS_BYTES = 4, 8, 128
_SPARE_BYTES = 2 << 20


class RequestBudget:
    """A full queue of the longest plain requests fits. Log-probabilities, echoes, biases and stops take extra."""

    def __init__(self, completions: int, context: int) -> None:
        self._size = _SPARE_BYTES + completions * (_REQUEST_BYTES + _COMPLETION_BYTES + context * _TOKEN_BYTES)
        self._context = context
        self._taken = 0

    def take(self, size: int) -> None:
        if size > self._size:
            raise RequestError(
                f"the request may need {size >> 10} KiB, and this server has {self._size >> 10} KiB for its requests; "
                "lower n, max_tokens or the number of logprobs",
                code="request_too_large",
            )
        if self._taken + size > self._size:
            raise RequestError("the queue's memory is full; try again shortly", status=429, code="queue_full")
        self._taken += size

    def give_back(self, size: int) -> None:
        self._taken -= size

    def most_bytes(self, asked: Parameters, completions: Sequence[Completion]) -> int:
        """What a request holds if all its completions run to their full length, and its client reads nothing."""
        stops = [sys.getsizeof(stop) for stop in asked.stop]
        size = _REQUEST_BYTES + len(asked.logit_bias) * _BIAS_BYTES + sum(stops)
        for completion in completions[:: asked.n]:  # the choices of one prompt share these
            size += len(completion.prompt) * _TOKEN_BYTES + sys.getsizeof(completion.echo)
        held_back = 2 * max(stops, default=0)  # the start of a stop string, on each of the two threads
        copies = 2 if asked.presence_penalty or asked.frequency_penalty else 1  # the sampler then keeps the tokens too
        for completion in completions:
            scores = completion.scores.width if completion.scores else 0
            tokens = completion.max_tokens
            if len(completions) == 1 and not scores:
                # A chat's default is the whole KV cache, which only one at a time can fill.
                tokens = min(tokens, self._context)
            size += _COMPLETION_BYTES + held_back + tokens * (copies * _TOKEN_BYTES + scores * _SCORE_BYTES)
        return size
