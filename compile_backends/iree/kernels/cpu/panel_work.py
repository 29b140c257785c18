"""One workgroup's share of a product: some rows of the input, and the weights that they meet."""

from collections.abc import Iterator
from dataclasses import dataclass

from compile_backends.iree.mlir.buffers import Buffer
from compile_backends.iree.mlir.control import loop, when
from compile_backends.iree.mlir.module import Workgroup
from compile_backends.iree.mlir.values import (
    F32,
    I32,
    Value,
    constant,
    fma,
    lane_numbers,
    lane_sum,
    sqrt,
)
from compile_backends.iree.weights.layout import MatrixLayout
from search_spaces.arithmetic import largest_divisor

CACHE_LINE = 64
PREFETCH_BYTES = 6144


@dataclass(frozen=True)
class PanelWork:
    group: Workgroup
    matrix: MatrixLayout
    first_row: Value
    rows: Value
    most_rows: int
    tile_rows: int
    epsilon: float | None  # set if the input is to be normalized first
    sums: Buffer  # [most_rows, panel_width], for the panel at hand

    @property
    def tile_count(self) -> Value:
        return (self.rows + (self.tile_rows - 1)) // self.tile_rows

    def tiles(self) -> Iterator[tuple[Value, int]]:
        """Yields each tile's first row and its size. The caller's code is emitted once for every size."""
        whole = self.rows // self.tile_rows * self.tile_rows
        for row in loop(0, whole, self.tile_rows):
            yield row, self.tile_rows
        for count in range(1, self.tile_rows):
            with when((self.rows - whole).equals(count)):
                yield whole, count

    def inputs(self, lanes: int) -> Iterator[tuple[Value, Value, Value]]:
        """Yields a row, a column and the `lanes` inputs from there on, normalized and padded with zeros."""
        x, width = self.group.buffers["x"], self.matrix.inputs
        for row in loop(0, self.rows):
            start = (self.first_row + row) * width
            factor = None if self.epsilon is None else inverse_rms(x, start, width, self.epsilon)
            for column in loop(0, self.matrix.padded_inputs, lanes):
                is_ragged = width % lanes or width < self.matrix.padded_inputs
                mask = lane_numbers(lanes) < (width - column).to(I32) if is_ragged else None
                values = x.load(start + column, lanes, mask)
                if factor:
                    values = values * factor * self.group.buffers["norm"].load(column, lanes, mask)
                yield row, column, values

    def first_word(self, panel: Value, k: Value) -> Value:
        matrix, codec = self.matrix, self.matrix.codec
        return (panel * matrix.words_per_row + k // codec.group * codec.words_per_group) * matrix.panel_width

    def words(self, panel: Value, k: Value, count: int) -> Value:
        """Returns where a panel's words start for input k, and prefetches as far ahead as `count` inputs take."""
        codec, words, width = self.matrix.codec, self.group.buffers["words"], self.matrix.panel_width
        first = self.first_word(panel, k)
        word_bytes = words.element.bits // 8
        for offset in range(0, count // codec.group * codec.words_per_group * width * word_bytes, CACHE_LINE):
            words.prefetch(first + (PREFETCH_BYTES + offset) // word_bytes)
        return first

    def stored_scales(self, panel: Value, k: Value | int) -> Value:
        matrix = self.matrix
        at = (panel * matrix.scales_per_row + k // matrix.block) * matrix.panel_width
        scales = self.group.buffers["scales"]
        scale_bytes = scales.element.bits // 8
        for offset in range(0, matrix.panel_width * scale_bytes, CACHE_LINE):
            scales.prefetch(at + (PREFETCH_BYTES // 4 + offset) // scale_bytes)
        return scales.load(at, matrix.panel_width)

    def prefetch_start(self, panel: Value) -> None:
        """Fetches the first weights, which no later prefetch covers, while the inputs are being prepared."""
        words = self.group.buffers["words"]
        first, word_bytes = panel * (self.matrix.words_per_row * self.matrix.panel_width), words.element.bits // 8
        for offset in loop(0, PREFETCH_BYTES // word_bytes, CACHE_LINE // word_bytes):
            words.prefetch(first + offset)


def inverse_rms(x: Buffer, start: Value, width: int, epsilon: float) -> Value:
    lanes = largest_divisor(width, 64)
    squares = [constant(0, F32.times(lanes))]
    for column in loop(0, width, lanes, carry=squares):
        values = x.load(start + column, lanes)
        squares[0] = fma(values, values, squares[0])
    return constant(1, F32) / sqrt(lane_sum(squares[0]) / width + epsilon)
