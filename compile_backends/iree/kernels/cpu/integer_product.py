"""Multiplies rows by a panel in integers, which takes half or a quarter of the instructions that fp32 does."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

from compile_backends.iree.kernels.cpu.integer_arithmetic import arithmetic_for
from compile_backends.iree.kernels.cpu.integer_unpack import STEPS_PER_ONE, scale_factors, unsigned_bytes
from compile_backends.iree.kernels.cpu.lookahead import Lookahead
from compile_backends.iree.kernels.cpu.panel_work import PanelWork
from compile_backends.iree.mlir.buffers import Buffer
from compile_backends.iree.mlir.control import loop, when
from compile_backends.iree.mlir.values import (
    F32,
    I8,
    I16,
    I32,
    Index,
    Value,
    as_index,
    as_type,
    constant,
    fma,
    maximum,
    round_even,
    shuffle,
)
from compile_backends.iree.model.plan import VectorPlan
from search_spaces.arithmetic import largest_divisor

_SPAN_BYTES = 24 << 10  # of weights, that stay in the L1 cache while the tiles pass
_FEW_ROWS = 2  # up to here, unpacking in registers beats unpacking once onto the stack


class Weights(NamedTuple):
    registers: Callable[[Value], list[list[Value]]]  # those of each step, from an input on
    inputs: int  # how many inputs one call covers

    def fetching(self, ahead: Lookahead, pass_number: Index) -> "Weights":
        def registers(k: Value) -> list[list[Value]]:
            ahead.fetch(pass_number, k, self.inputs)
            return self.registers(k)

        return Weights(registers, self.inputs)


class IntegerProduct:
    """A step is one instruction's worth of inputs: the four bytes, or the two 16-bit words, of a 32-bit lane."""

    def __init__(self, work: PanelWork, plan: VectorPlan) -> None:
        """Rounds the workgroup's inputs onto the stack, in the order of their use: [span, tile, block, row, step]."""
        self.work, self.codec, self.width = work, work.matrix.codec, work.matrix.panel_width
        self.arithmetic = arithmetic_for(plan, work.matrix)
        self.element, self.block = self.arithmetic.element, self.arithmetic.block
        self.lanes = min(self.width, plan.register_bits // I32.bits)
        self.columns = range(0, self.width, self.lanes)
        self.per_step = I32.bits // self.element.bits
        self.steps, self.together = self.block // self.per_step, max(self.codec.group, 2 * self.per_step)
        blocks = work.matrix.padded_inputs // self.block * work.most_rows
        self.x = Buffer.on_stack(blocks * self.steps, I32)
        self.scales, self.corrections = Buffer.on_stack(blocks, F32), Buffer.on_stack(blocks, I32)
        most_blocks = max(1, _SPAN_BYTES // (self.steps * self.width * 4))
        self.span = self.block * largest_divisor(work.matrix.padded_inputs // self.block, most_blocks)
        self.unpacked = Buffer.on_stack(self.span // self.block * self.steps * self.width, I32)
        self._round_inputs()

    def _round_inputs(self) -> None:
        count, balance = max(self.block, self.codec.block or 0), self.work.group.buffers.get("balance")
        for row, column, given in self.work.inputs(count):
            values = _rotated(given * balance.load(column, count)) if balance else given
            for start in range(0, count, self.block):
                self._round(self._place(column + start, row), shuffle(values, values, range(start, start + self.block)))

    def add_to_sums(self, panel: Value) -> Value:
        """Returns the factor that the sums still lack."""
        work, codec, inputs = self.work, self.codec, self.work.matrix.padded_inputs
        packed = Weights(partial(self._unpack, panel), self.together)
        if codec.name == "int8" and self.element == I8:  # there is nothing to unpack
            for start in loop(0, inputs, self.span):
                ahead = Lookahead(work, panel, start, self.span, work.tile_count)
                for row, count in work.tiles():
                    self._multiply(panel, row, count, start, self.span, packed.fetching(ahead, row // work.tile_rows))
        else:
            for count in range(1, _FEW_ROWS + 1):
                with when(work.rows.equals(count)):
                    ahead = Lookahead(work, panel, as_index(0), inputs, 1)
                    self._multiply(panel, as_index(0), count, as_index(0), inputs, packed.fetching(ahead, 0))
            with when(work.rows > _FEW_ROWS):
                for start in loop(0, inputs, self.span):
                    self._multiply_unpacked(panel, start)
        if codec.block:
            return constant(1 / STEPS_PER_ONE[codec.name], F32.times(self.width))
        return work.stored_scales(panel, 0)

    def _place(self, column: Value, row: Value) -> Value:
        most, tile, blocks = self.work.most_rows, self.work.tile_rows, self.span // self.block
        in_tile = row % tile
        return (column // self.span * most + row - in_tile) * blocks + column % self.span // self.block * tile + in_tile

    def _round(self, place: Value, values: Value) -> None:
        largest, top = maximum(self.arithmetic.magnitude(values), 1e-30), self.arithmetic.top
        rounded = round_even(values * (constant(top, F32) / largest))
        self.scales.store(place, largest * (1 / top))
        self.corrections.store(place, self.arithmetic.correction(rounded))
        x = rounded.to(I32).to(self.element)
        if self.element == I16:  # the weights are widened as the even bytes of a lane, and then the odd ones
            x = shuffle(x, x, [four + n for four in range(0, self.block, 4) for n in (0, 2, 1, 3)])
        self.x.store(place * self.steps, x.bits_as(I32))

    def _unpack(self, panel: Value, k: Value) -> list[list[Value]]:
        """Returns the registers of each step for the inputs that are unpacked together, from input k on."""
        codec, words = self.codec, self.work.group.buffers["words"]
        first, by_column = self.work.first_word(panel, k), []
        for column in self.columns:
            vectors = []
            for group in range(self.together // codec.group):
                offsets = (group * codec.words_per_group + n for n in range(codec.words_per_group))
                packed = [words.load(first + (n * self.width + column), self.lanes) for n in offsets]
                vectors += unsigned_bytes(codec.name, packed)
            if self.element == I16:
                vectors = [half & 0x00FF00FF for four in vectors for half in (four, four >> 8)]
            by_column.append(vectors)
        return [list(step) for step in zip(*by_column, strict=True)]

    def _multiply_unpacked(self, panel: Value, start: Value) -> None:
        def first(k: Value) -> Value:
            return (k - start) // self.per_step * self.width

        def unpacked(k: Value) -> list[list[Value]]:
            return [[self.unpacked.load(first(k) + column, self.lanes) for column in self.columns]]

        ahead = Lookahead(self.work, panel, start, self.span, self.work.tile_count + 1)
        for k in loop(start, start + self.span, self.together):
            ahead.fetch(0, k, self.together)
            for number, vector in enumerate(chain(*self._unpack(panel, k))):
                self.unpacked.store(first(k) + number * self.lanes, vector)
        # One step at a time: given several, LLVM reorders their additions and runs out of registers.
        for row, count in self.work.tiles():
            weights = Weights(unpacked, self.per_step).fetching(ahead, row // self.work.tile_rows + 1)
            self._multiply(panel, row, count, start, self.span, weights)

    def _multiply(self, panel: Value, row: Value, count: int, start: Value, length: int, weights: Weights) -> None:
        """Adds the products of `length` inputs to the sums of a tile of `count` rows."""
        tile = [(member, column) for member in range(count) for column in self.columns]
        homes = [row * self.width + (member * self.width + column) for member, column in tile]
        sums = [self.work.sums.load(at, self.lanes) for at in homes]
        for block in loop(start, start + length, self.block, carry=sums):
            place = self._place(block, row)
            totals, scales = self._block_totals(place, count, block, weights), self._block_scales(panel, block)
            for number, (member, column) in enumerate(tile):
                factor = self.scales[place + member]
                if scales:
                    factor = factor * shuffle(scales, scales, range(column, column + self.lanes))
                sums[number] = fma(totals[number].to(F32), factor, sums[number])
        for at, total in zip(homes, sums, strict=True):
            self.work.sums.store(at, total)

    def _block_totals(self, place: Value, count: int, block: Value, weights: Weights) -> list[Value]:
        register = I32.times(self.lanes)
        totals = [as_type(self.corrections[place + member], register) for member in range(count) for _ in self.columns]
        for k in loop(0, self.block, weights.inputs, carry=totals):
            first = place * self.steps + k // self.per_step
            for step, vectors in enumerate(weights.registers(block + k)):
                for member in range(count):
                    x = as_type(self.x[first + (member * self.steps + step)], register)
                    for number, vector in enumerate(vectors, member * len(vectors)):
                        totals[number] = self.arithmetic.add_products(totals[number], vector, x)
        return list(map(self.arithmetic.widened, totals))

    def _block_scales(self, panel: Value, block: Value) -> Value | None:
        if not self.codec.block:
            return None
        return scale_factors(self.codec.name, self.work.stored_scales(panel, block))


def _rotated(x: Value) -> Value:
    """Multiplies by a Hadamard matrix: each round replaces pairs of lanes by their sum and their difference."""
    lanes = range(x.type.lanes)
    for distance in (1 << n for n in range(x.type.lanes.bit_length() - 1)):
        signs = constant([-1 if lane & distance else 1 for lane in lanes], x.type)
        x = fma(x, signs, shuffle(x, x, [lane ^ distance for lane in lanes]))
    return x
