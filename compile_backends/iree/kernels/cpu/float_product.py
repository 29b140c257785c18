"""Multiplies rows by a panel in fp32, whatever the format of the weights."""

from collections.abc import Callable, Iterator

from compile_backends.iree.kernels import unpack
from compile_backends.iree.kernels.cpu.panel_work import PanelWork
from compile_backends.iree.mlir.buffers import Buffer
from compile_backends.iree.mlir.control import loop, when
from compile_backends.iree.mlir.values import F32, Value, constant, fma
from search_spaces.arithmetic import largest_divisor, round_up

_UNPACKED_WEIGHTS = 4096  # weights unpacked onto the stack at a time, few enough to stay in the L1 cache
_UNROLLED = 4
_LANES = 16


class FloatProduct:
    def __init__(self, work: PanelWork) -> None:
        """Copies the workgroup's inputs onto the stack."""
        self.work, self.matrix = work, work.matrix
        self.width, self.codec = work.matrix.panel_width, work.matrix.codec
        unit = self.codec.block or 1
        self.span = unit * largest_divisor(
            self.matrix.padded_inputs // unit, max(1, _UNPACKED_WEIGHTS // self.width // unit)
        )
        self.unpacked = Buffer.on_stack(self.span * self.width, F32)
        # Rows that lie a power of two apart would compete for one set of the L1 cache.
        self.stride = round_up(self.matrix.padded_inputs, _LANES) | _LANES
        self.x = Buffer.on_stack(work.most_rows * self.stride, F32)
        for row, column, values in work.inputs(_LANES):
            self.x.store(row * self.stride + column, values)

    def add_to_sums(self, panel: Value) -> Value:
        """Returns the factor that the sums still lack."""
        work = self.work
        if self.codec.block:  # unpacking costs enough to be worth doing once for all tiles
            with when(work.rows <= work.tile_rows):
                self._multiply_packed(panel)
            with when(work.rows > work.tile_rows):
                self._multiply_unpacked(panel)
        else:
            self._multiply_packed(panel)
        return constant(1, F32.times(self.width))

    def _multiply_packed(self, panel: Value) -> None:
        """Unpacks each weight just before it is multiplied, and scales each block's sum."""
        block = self.matrix.block
        step = self.codec.group * largest_divisor(block // self.codec.group, max(1, _UNROLLED // self.codec.group))
        for row, count in self.work.tiles():
            for start in loop(0, self.matrix.padded_inputs, block):
                totals = self._dot(row, count, start, block, step, lambda k: self._levels(panel, k, step))
                self._accumulate(row, totals, self._scale(panel, start))

    def _multiply_unpacked(self, panel: Value) -> None:
        width, block, step = self.width, self.matrix.block, max(self.codec.group, _UNROLLED)
        for start in loop(0, self.matrix.padded_inputs, self.span):
            for offset in loop(0, self.span, block):
                scale = self._scale(panel, start + offset)
                for k in loop(offset, offset + block, step):
                    for n, level in enumerate(self._levels(panel, start + k, step)):
                        self.unpacked.store((k + n) * width, level * scale)

            def weights(k: Value, start: Value = start) -> Iterator[Value]:
                return (self.unpacked.load((k - start + n) * width, width) for n in range(_UNROLLED))

            for row, count in self.work.tiles():
                totals = self._dot(row, count, start, self.span, _UNROLLED, weights)
                self._accumulate(row, totals, constant(1, F32))

    def _dot(
        self, row: Value, count: int, start: Value, length: int, step: int, weights: Callable[[Value], Iterator[Value]]
    ) -> list[Value]:
        """`weights(k)` gives the vectors for `step` inputs from k on."""
        chains = max(1, min(4 // count, step))  # with few rows, several sums each hide the multiplier's latency
        totals = [constant(0, F32.times(self.width))] * (count * chains)
        for offset in loop(0, length, step, carry=totals):
            first = row * self.stride + start + offset
            for n, vector in enumerate(weights(start + offset)):
                for member in range(count):
                    chain = n % chains * count + member
                    totals[chain] = fma(self.x[first + (member * self.stride + n)], vector, totals[chain])
        return [sum(totals[member + count :: count], totals[member]) for member in range(count)]

    def _accumulate(self, row: Value, totals: list[Value], scale: Value) -> None:
        for member, total in enumerate(totals):
            at = (row + member) * self.width
            self.work.sums.store(at, fma(total, scale, self.work.sums.load(at, self.width)))

    def _levels(self, panel: Value, k: Value, count: int) -> Iterator[Value]:
        """Yields the unscaled weights of `count` inputs, starting at input k."""
        codec, words, width = self.codec, self.work.group.buffers["words"], self.width
        first = self.work.words(panel, k, count)
        for group in range(0, count // codec.group * codec.words_per_group, codec.words_per_group):
            packed = [words.load(first + (group + n) * width, width) for n in range(codec.words_per_group)]
            yield from unpack.levels(codec, packed)

    def _scale(self, panel: Value, k: Value) -> Value:
        return unpack.scale(self.codec, self.work.stored_scales(panel, k)) if self.codec.scale else constant(1, F32)
