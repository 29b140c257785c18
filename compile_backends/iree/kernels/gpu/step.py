"""Derives the inputs of the layers from the one table that the host uploads for a call.

The table has a row for each tile, which is some consecutive tokens of one sequence: `QUERY_TILE` of them in prefill,
and one in decode. A row holds the first token's position, how many tokens are real, the tokens, and the pages.
"""

import math

import numpy as np

from compile_backends.iree.mlir.module import Tensors
from compile_backends.iree.mlir.tensors import Tensor, tabulate, whole_numbers
from compile_backends.iree.mlir.values import (
    F32,
    I32,
    INDEX,
    Index,
    Value,
    exact_product,
    maximum,
    minimum,
    select,
    sin,
)
from compile_backends.iree.model.plan import QUERY_TILE, ROW_TILE, ModulePlan

_POSITION, _COUNT, _TOKENS = 0, 1, 2  # columns of the table
_TURN = 2**32


def prefill_inputs(plan: ModulePlan, table: Tensor) -> Tensors:
    rows = whole_tiles(table.shape[0] * QUERY_TILE)
    step = _Step(plan, table, QUERY_TILE)
    # The maximum changes nothing, but hides that this is a multiple of four, on which some attention kernels fail.
    tiles = maximum(rows // QUERY_TILE, table.shape[0])
    return step.by_token(rows) | {
        "positions": tabulate((tiles, QUERY_TILE), step.position),
        "blocks": step.blocks(tiles),
    }


def decode_inputs(plan: ModulePlan, table: Tensor, buckets: Value) -> Tensors:
    """The products take a fixed number of rows. Attention takes only the real ones, with their contexts in buckets."""
    assert plan.decode_batch
    step, sequences = _Step(plan, table, 1), table.shape[0]
    positions = tabulate((sequences,), lambda sequence: step.position(sequence, 0))
    return step.by_token(plan.decode_batch) | {"positions": positions, "blocks": step.blocks(sequences, buckets)}


def next_table(table: Tensor, tokens: Tensor) -> Tensor:
    """Returns the table of the decode step that follows this one, given the tokens that this one has picked."""

    def entry(row: Value, column: Value) -> Value:
        kept = table[row, column]
        return select(column.equals(_TOKENS), tokens[row], select(column.equals(_POSITION), kept + 1, kept))

    return tabulate(table.shape, entry)


def whole_tiles(rows: Index) -> Value:
    assert isinstance(rows, Value)
    return exact_product((rows + (ROW_TILE - 1)) // ROW_TILE, ROW_TILE)


class _Step:
    """Padding repeats the last real position, and writes its keys and values to slot 0, in the scratch page."""

    def __init__(self, plan: ModulePlan, table: Tensor, length: int) -> None:
        self.plan, self.table, self.length = plan, table, length
        self.last_tile, self.pages = table.shape[0] - 1, table.shape[1] - (_TOKENS + length)

    def _entry(self, tile: Value, column: Index) -> Value:
        return self.table[minimum(tile, self.last_tile), column]

    def _page(self, tile: Value, number: Value) -> Value:
        return self._entry(tile, minimum(number, self.pages - 1) + (_TOKENS + self.length))

    def _slot(self, tile: Value, position: Value) -> Value:
        size = self.plan.page_size
        return self._page(tile, position // size) * size + (position % size).to(I32)

    def position(self, tile: Value, offset: Index) -> Value:
        return self._entry(tile, _POSITION) + minimum(offset, self._entry(tile, _COUNT).to(INDEX) - 1).to(I32)

    def by_token(self, rows: Index) -> Tensors:
        length, frequencies = self.length, np.array(self.plan.weights.model.rope_frequencies)
        size, heads = self.plan.page_size, self.plan.weights.sharding.kv_heads
        # Angles are counted in 2**-32 of a turn, so that whole turns overflow away and long contexts lose no precision.
        steps = np.rint(frequencies / math.tau % 1 * _TURN).astype(np.uint32).view(np.int32)
        per_position = whole_numbers(steps.tolist(), I32)

        def place(row: Value, head: Value) -> Value:
            tile, offset = row // length, row % length
            is_real = (tile <= self.last_tile) & (offset.to(I32) < self._entry(tile, _COUNT))
            slot = select(is_real, self._slot(tile, self.position(tile, offset).to(INDEX)), 0)
            return (slot // size * heads + head.to(I32)) * size + slot % size

        def rotation(row: Value, is_sine: Value, feature: Value) -> Value:
            angle = self.position(row // length, row % length) * per_position[feature]
            return sin((angle + (1 - is_sine).to(I32) * (_TURN // 4)).to(F32) * (math.tau / _TURN))

        return {
            "tokens": tabulate((rows,), lambda row: self._entry(row // length, row % length + _TOKENS)),
            "places": tabulate((rows, heads), place),  # of the new keys and values, among the cache's vectors
            "rotation": tabulate((rows, 2, len(steps)), rotation),  # cosines, then sines
        }

    def blocks(self, tiles: Index, buckets: Value | None = None) -> Tensor:
        """Locates each block of a tile's context: by its page if it is one, and otherwise by the slot of each token."""
        size, page_size = self.plan.context_block, self.plan.page_size
        count = (self.pages * page_size + (size - 1)) // size
        in_bucket = (count + buckets - 1) // buckets if buckets else count
        shape = (tiles, buckets, in_bucket) if buckets else (tiles, count)

        def place(tile: Value, *at: Value) -> Value:
            block = at[0] * in_bucket + at[1] if buckets else at[0]
            return self._page(tile, block) if size == page_size else self._slot(tile, block * size + at[-1])

        return tabulate(shape if size == page_size else (*shape, size), place)
