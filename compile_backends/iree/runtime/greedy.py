"""Greedy decoding on a GPU. The tokens feed the next step there, which is queued before the host reads them.

IREE's CUDA driver makes the host wait for the GPU at each allocation, so there the next step cannot be queued early,
and only the uploads are saved. That is also why `layers: unrolled` is the default on one GPU: `shared` allocates in
every layer.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from compile_backends.iree.runtime.model import OnDevice

if TYPE_CHECKING:
    from compile_backends.iree.runtime.engine import Generation, PagedGenerator

STEPS_AHEAD = 32  # an uploaded table has pages for at least this many steps, if the pool can spare them


class _Row(NamedTuple):
    """What a row of the table on the device held when it was uploaded."""

    number: int
    position: int
    pages: list[int]  # the sequence's own list, which is replaced when the sequence gives its pages up
    reach: int  # the tokens that the row's pages hold


@dataclass(frozen=True)
class _QueuedStep:
    rows: Mapping[Generation, _Row]
    age: int  # steps since the upload
    table: OnDevice
    buckets: int
    tokens: OnDevice

    def is_next_for(self, generation: Generation) -> bool:
        row = self.rows.get(generation)
        return row is not None and row.pages is generation.pages and row.position + self.age == generation.cached


class GreedyDecoder:
    def __init__(self, engine: PagedGenerator, reserve: Callable[[Generation, int], object]) -> None:
        """`reserve` tries to give a sequence pages for so many tokens."""
        self._engine, self._model, self._reserve = engine, engine.model, reserve
        self._queued: _QueuedStep | None = None

    def step(self, ends: Mapping[Generation, int], *, again: bool = True) -> list[int]:
        """Appends a token to each sequence. `ends` has their final lengths; `again` lets the next step be queued."""
        batch, step, self._queued = list(ends), self._queued, None
        if step and all(map(step.is_next_for, batch)):
            for generation in batch:
                generation.cached += 1
        else:
            for generation, end in ends.items():
                self._reserve(generation, min(end - 1, generation.cached + STEPS_AHEAD))
            step = self._upload(batch)
        rows, model = step.rows, self._model
        finish_download = model.start_download(step.tokens, len(rows))
        # A sequence that has left the batch must not go on writing to its pages.
        if again and len(batch) == len(rows) and all(g.cached < min(rows[g].reach, ends[g] - 1) for g in batch):
            self._queued = self._queue(
                rows, step.age + 1, model.call("next_table", step.table, step.tokens), step.buckets
            )
        picked = finish_download().tolist()
        for generation in batch:
            generation.tokens.append(picked[rows[generation].number])
        return [generation.tokens[-1] for generation in batch]

    def _upload(self, batch: Sequence[Generation]) -> _QueuedStep:
        table, buckets = self._engine.decode_table(batch)
        size = self._engine.settings.page_size
        rows = {g: _Row(number, g.cached - 1, g.pages, len(g.pages) * size) for number, g in enumerate(batch)}
        return self._queue(rows, 0, self._model.to_device(table), buckets)

    def _queue(self, rows: Mapping[Generation, _Row], age: int, table: OnDevice, buckets: int) -> _QueuedStep:
        return _QueuedStep(
            rows, age, table, buckets, self._model.call("argmax", self._model.call("decode", table, buckets))
        )
