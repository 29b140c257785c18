"""Generation over a paged KV cache. Sequences come and go independently of each other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compile_backends.iree.runtime.greedy import GreedyDecoder
from compile_backends.iree.runtime.model import CompiledModel, OnDevice
from compile_backends.iree.runtime.settings import IreeSettings

_SCRATCH_PAGE = 0  # padding tokens write their keys and values here


@dataclass(eq=False)
class Generation:
    """One sequence: its tokens so far, how many of them the cache holds, and where."""

    tokens: list[int]
    cached: int = 0
    pages: list[int] = field(default_factory=list)


class PagedGenerator:
    def __init__(self, module: Path, weights: Path, settings: IreeSettings) -> None:
        self.model = CompiledModel(module, weights, settings)
        self.settings = settings
        self.runs_ahead = self.model.takes_table and settings.sampling == "device"
        self._last_shape: tuple[int, ...] = ()
        self._frequencies = np.array(settings.rope_frequencies, np.float32)
        pages = settings.batch_size * -(-settings.max_context // settings.page_size)
        self.free_pages = list(range(pages, _SCRATCH_PAGE, -1))
        self.model.allocate_cache((pages + 1) * settings.page_size)

    def generate(self, prompts: Sequence[Sequence[int]], lengths: Sequence[int]) -> Iterator[dict[int, int]]:
        """Generates greedily, and yields the tokens as they appear, each under the number of its prompt."""
        batch = [Generation(list(prompt)) for prompt in prompts]
        numbers = {generation: number for number, generation in enumerate(batch)}
        ends = {generation: len(generation.tokens) + n for generation, n in zip(batch, lengths, strict=True)}
        greedy = GreedyDecoder(self, self._reserve)
        try:
            for ready, logits in self.prefill(batch):
                tokens = self.extend(ready, logits)
                del logits
                yield {numbers[generation]: token for generation, token in zip(ready, tokens, strict=True)}
            while active := [generation for generation in batch if len(generation.tokens) < ends[generation]]:
                if self.runs_ahead:
                    tokens = greedy.step({generation: ends[generation] for generation in active})
                else:
                    tokens = self.extend(active, self.decode(active))
                yield {numbers[generation]: token for generation, token in zip(active, tokens, strict=True)}
        finally:
            for generation in batch:
                self.release(generation)

    def prefill(self, batch: Sequence[Generation]) -> Iterator[tuple[list[Generation], OnDevice]]:
        """Caches the prompts. Yields those that are complete, with the logits of their next tokens."""
        for group, counts, hidden in self.prefill_chunks(batch):
            length = self.padded(counts[0])
            ready = [n for n, generation in enumerate(group) if generation.cached == len(generation.tokens)]
            logits = self.logits_at(hidden, [n * length + counts[n] - 1 for n in ready])
            del hidden
            if logits is not None:
                yield [group[n] for n in ready], logits

    def prefill_chunks(self, batch: Sequence[Generation]) -> Iterator[tuple[list[Generation], list[int], OnDevice]]:
        """Yields each call's sequences, how many tokens each gave, and the padded hidden states."""
        chunk = self.settings.prefill_chunk or self.settings.max_context
        ends = {generation: len(generation.tokens) for generation in batch}
        while counts := {g: min(chunk, end - g.cached) for g, end in ends.items() if g.cached < end}:
            by_length = defaultdict(list)  # a short prompt is not padded to a long one
            for generation, count in counts.items():
                by_length[self.padded(count)].append(generation)
            for _, group in sorted(by_length.items()):
                taken = [counts[generation] for generation in group]
                yield group, taken, self.prefill_padded(group, taken)

    def padded(self, count: int) -> int:
        return -(-count // self.settings.prompt_multiple) * self.settings.prompt_multiple

    def prefill_padded(self, batch: Sequence[Generation], counts: Sequence[int]) -> OnDevice:
        """Caches the next `counts` tokens of each sequence, which gets `padded(count)` rows of the hidden states.

        Unless the module takes a table, all the counts must be padded to the same length.
        """
        if self.model.takes_table:
            return self.model.call(
                "prefill", self._table(batch, counts, map(self.padded, counts), self.settings.query_tile)
            )
        return self.model.call("prefill", *self._advance(batch, counts, len(batch), self.padded(counts[0])))

    def prefill_flat(self, batch: Sequence[Generation], counts: Sequence[int]) -> OnDevice:
        """Like `prefill_padded`, but the hidden states have one row for each token, and no padding.

        Each token is passed as a sequence of length 1 with its owner's pages. It still sees the tokens before it,
        because a layer stores all the call's keys and values before it attends.
        """
        pages = np.repeat(self._page_table(batch, counts, len(batch)), counts, axis=0)
        tokens, positions = list[int](), list[int]()
        for generation, count in zip(batch, counts, strict=True):
            start, generation.cached = generation.cached, generation.cached + count
            tokens += generation.tokens[start : generation.cached]
            positions += range(start, generation.cached)
        column = np.array(positions, np.int32).reshape(-1, 1)
        return self.model.call("prefill", *self._inputs(np.array(tokens, np.int32), column, pages, real=True))

    def logits_at(self, hidden: OnDevice, rows: Sequence[int]) -> OnDevice | None:
        """Returns the logits of these rows of the hidden states, or None if there are no such rows."""
        wanted = np.array(rows, np.int32)
        if self.settings.prefill_logits == "all":
            everything = self.model.call("logits", hidden)
            return self.model.call("take_logits", everything, wanted) if rows else None
        return self.model.call("logits", self.model.call("take_hidden", hidden, wanted)) if rows else None

    def decode(self, batch: Sequence[Generation]) -> OnDevice:
        """Caches one more token of each sequence. Row n of the logits is for `batch[n]`; further rows are padding."""
        if self.model.takes_table:
            return self.model.call("decode", *self.decode_table(batch))
        return self.model.call("decode", *self._decode_inputs(batch, self.settings.decode_batch or len(batch)))

    def decode_table(self, batch: Sequence[Generation]) -> tuple[NDArray[np.int32], int]:
        """Returns the inputs of a GPU's decode step: its table, and into how many buckets it cuts the context."""
        ones = [1] * len(batch)
        table, settings = self._table(batch, ones, ones, 1), self.settings
        context = max(len(generation.pages) for generation in batch) * settings.page_size
        return table, -(-context // max(settings.context_bucket, settings.page_size))

    def extend(self, batch: Sequence[Generation], logits: OnDevice) -> list[int]:
        """Appends the likeliest token to each sequence."""
        if self.settings.sampling == "device":
            best = self.model.to_host(self.model.call("argmax", logits), len(batch))
        else:
            best = self.model.to_host(logits, len(batch)).argmax(axis=1)
        tokens: list[int] = best.tolist()
        for generation, token in zip(batch, tokens, strict=True):
            generation.tokens.append(token)
        return tokens

    def release(self, generation: Generation) -> None:
        self.free_pages += reversed(generation.pages)
        generation.pages, generation.cached = [], 0

    def _table(
        self, batch: Sequence[Generation], counts: Sequence[int], lengths: Iterable[int], tile: int
    ) -> NDArray[np.int32]:
        """Returns the one input of a GPU's call. Each row has a position, a count, `tile` tokens, and the pages."""
        pages, rows, owners = self._page_table(batch, counts, len(batch)), [], []
        for owner, (generation, count, length) in enumerate(zip(batch, counts, lengths, strict=True)):
            first, end = generation.cached, generation.cached + count
            for start in range(first, first + length, tile):
                tokens = generation.tokens[start : min(start + tile, end)]
                rows.append([min(start, end), len(tokens), *tokens, *[0] * (tile - len(tokens))])
                owners.append(owner)
            generation.cached = end
        table = np.hstack([np.array(rows, np.int32), pages[owners]])
        if table.shape != self._last_shape:
            # IREE's HIP driver keeps each freed buffer for one of the very same size, and the sizes follow the table.
            self.model.release_cached_buffers()
            self._last_shape = table.shape
        return table

    def _advance(
        self, batch: Sequence[Generation], counts: Sequence[int], rows: int, length: int
    ) -> list[NDArray[Any]]:
        """Returns the inputs of a call that takes the next `counts` tokens, padded to [rows, length]."""
        pages = self._page_table(batch, counts, rows)
        tokens, positions = np.zeros((2, rows, length), np.int32)
        real = np.zeros((rows, length), bool)
        for row, (generation, count) in enumerate(zip(batch, counts, strict=True)):
            start, generation.cached = generation.cached, generation.cached + count
            tokens[row, :count] = generation.tokens[start : generation.cached]
            positions[row, :count] = range(start, generation.cached)
            real[row, :count] = True
        return self._inputs(tokens, positions, pages, real)

    def _decode_inputs(self, batch: Sequence[Generation], rows: int) -> list[NDArray[Any]]:
        """Like `_advance` by one token, with few calls of numpy: a step leaves none of its code in the CPU's caches."""
        page_size = self.settings.page_size
        tokens, slots, positions = ([0] * rows for _ in range(3))  # padding goes to the first slot of the scratch page
        for row, generation in enumerate(batch):
            positions[row] = position = generation.cached
            self._reserve(generation, position + 1)
            tokens[row], generation.cached = generation.tokens[position], position + 1
            slots[row] = generation.pages[position // page_size] * page_size + position % page_size
        owned = [generation.pages for generation in batch] + [[]] * (rows - len(batch))
        width = max(map(len, owned))
        pages = np.array([row + [_SCRATCH_PAGE] * (width - len(row)) for row in owned], np.int32)
        column = np.array(positions, np.int32).reshape(-1, 1)
        return [np.array(tokens, np.int32), np.array(slots, np.int32), self._rotation(column), column, pages]

    def _rotation(self, positions: NDArray[Any]) -> NDArray[np.float32]:
        angles = positions.reshape(-1, 1).astype(np.float32) * self._frequencies
        return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)

    def _inputs(
        self, tokens: NDArray[Any], positions: NDArray[Any], pages: NDArray[Any], real: NDArray[Any] | bool
    ) -> list[NDArray[Any]]:
        """Adds each token's slot in the cache and its rotation. `real` is false where a token is padding."""
        page_size = self.settings.page_size
        homes = np.where(real, np.take_along_axis(pages, positions // page_size, axis=1), _SCRATCH_PAGE)
        slots = homes * page_size + positions % page_size
        return [tokens.ravel(), slots.ravel(), self._rotation(positions), positions, pages]

    def _page_table(self, batch: Sequence[Generation], counts: Sequence[int], rows: int) -> NDArray[np.int32]:
        """Returns each sequence's pages as a row, after reserving those that its next `counts` tokens need."""
        for generation, count in zip(batch, counts, strict=True):
            self._reserve(generation, generation.cached + count)
        pages = np.full((rows, max(len(generation.pages) for generation in batch)), _SCRATCH_PAGE, np.int32)
        for row, generation in enumerate(batch):
            pages[row, : len(generation.pages)] = generation.pages
        return pages

    def _reserve(self, generation: Generation, tokens: int) -> None:
        while len(generation.pages) * self.settings.page_size < tokens:
            if not self.free_pages:
                raise ValueError(f"the cache holds only {self.settings.batch_size} full sequences")
            generation.pages.append(self.free_pages.pop())
