"""Measures a library that pads a batch to one length and decodes all its sequences together to the end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from compile_backends import harness
from compile_backends.runtime.frameworks.streaming import Streamer, arrivals, lending_this_thread, stream


class LockstepModel(Protocol):
    vocabulary: int
    context: int
    rehearsals: int  # how many untimed generations a new shape needs to reach full speed

    def decode(self, prompts: Sequence[Sequence[int]], count: int, streamer: Streamer) -> None:
        """Generates at least `count` tokens for each prompt, greedily, and does not stop at an end-of-text token."""

    def peak_bytes(self) -> int | None: ...


def fit_together(batch: harness.Batch, context: int) -> bool:
    """True if the longest prompt plus the longest output fits the context, even if they are of different requests."""
    return max(given for given, _ in batch) + max(wanted for _, wanted in batch) <= context


def groups(batch: harness.Batch, context: int) -> list[list[int]]:
    """Splits a batch into groups of sequence numbers that fit the context together. Usually there is one group."""
    found: list[list[int]] = []
    for number in range(len(batch)):
        roomy = (group for group in found if fit_together([batch[n] for n in (*group, number)], context))
        if group := next(roomy, None):
            group.append(number)
        else:
            found.append([number])
    return found


def serve_request(model: LockstepModel, path: Path) -> None:
    request = harness.Request.read(path)
    lending_this_thread(
        lambda: harness.serve_request(path, _rehearsed(model, request), model.vocabulary, model.peak_bytes)
    )


def measure(model: LockstepModel, request: harness.Request) -> harness.Report:
    return lending_this_thread(
        lambda: harness.measure(request, _rehearsed(model, request), model.vocabulary, model.peak_bytes)
    )


def _rehearsed(model: LockstepModel, request: harness.Request) -> harness.Generate:
    """Warms up each real shape. The harness warms up only on a short prompt, so they would compile while timed."""

    def decode(prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> Iterator[list[int]]:
        return arrivals(stream(lambda streamer: model.decode(prompts, max(lengths), streamer)), lengths)

    def generate(prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> Iterator[list[int]]:
        for group in groups([(len(prompt), lengths[n]) for n, prompt in enumerate(prompts)], model.context):
            for places in decode([prompts[n] for n in group], [lengths[n] for n in group]):
                yield [group[place] for place in places]

    for batch in {repr(batch): batch for batch in request.batches}.values():
        for _ in range(model.rehearsals):
            list(generate([[1] * given for given, _ in batch], [wanted for _, wanted in batch]))
    return generate
