"""Multiplies rows by a panel in integers, which takes half or a quarter of the instructions that fp32 does.

The inputs are rounded in short blocks, each with a scale of its own, so that an outlier spoils only its block.
Within a block the sums are exact integers; across blocks they are scaled and added in fp32.

    Activations         Instruction                                Products against fp32  Inputs in a block
    int16               vpmaddwd                                   2×                     64; 32 for mx6
    int8, with VNNI     vpdpbusd                                   4×                     64; 32 for mx6
    int8, without VNNI  vpmaddubsw, and a vpmaddwd for each eight  3.6×                   32

Without VNNI a block is summed in 16 bits, and its inputs are scaled so that no weights can overflow that sum. This
leaves them about six bits, or seven with `mx6`. `mx6` is multiplied exactly, and the 16 levels of `nf4` are rounded to
127ths. With a target of your own in `flags`, such as `--iree-llvmcpu-target-cpu: x86-64-v3`, these products use nothing
newer than AVX2.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np

from compile_backends.iree.kernels.cpu.panel_work import PanelWork
from compile_backends.iree.mlir import x86
from compile_backends.iree.mlir.buffers import Buffer
from compile_backends.iree.mlir.control import loop, when
from compile_backends.iree.mlir.values import (
    F32,
    I8,
    I16,
    I32,
    Type,
    Value,
    absolute,
    as_index,
    as_type,
    constant,
    fma,
    lane_maximum,
    lane_sum,
    maximum,
    minimum,
    round_even,
    shuffle,
)
from compile_backends.iree.model.plan import VectorPlan
from compile_backends.iree.weights.codecs import NF4_LEVELS, Codec
from compile_backends.iree.weights.integer_codecs import BYTE_OFFSET, MX6_ZERO, WHOLE_ROW_BLOCK
from search_spaces.arithmetic import largest_divisor

_STEPS_PER_ONE = {"mx6": 8, "nf4": 127}  # mx6's levels are whole eighths; nf4's are rounded to 127ths
_NF4_BYTES = (np.rint(NF4_LEVELS * 127) + BYTE_OFFSET).astype(np.uint8).view(np.int8).tolist()
_EACH_BYTE = 0x01010101
_SPAN_BYTES = 24 << 10  # of weights, that stay in the L1 cache while the tiles pass
_FEW_ROWS = 2  # up to here, unpacking in registers beats unpacking once onto the stack


_LARGEST_16_BIT = (1 << 15) - 1
_LARGEST_WEIGHT = {"int8": 127, "nf4": 127, "mx6": 60}  # without the offset
_SHORT_BLOCK = 32


@dataclass(frozen=True)
class Arithmetic:
    """Sums in 32 bits. Each 32-bit lane of a register belongs to one output."""

    element: ClassVar[Type] = I8  # of a rounded input
    block: int  # inputs that share a scale

    @property
    def top(self) -> int:
        return (1 << self.element.bits - 1) - 1

    def magnitude(self, values: Value) -> Value:
        """Returns the size of input that becomes `top` when this block is rounded."""
        return lane_maximum(absolute(values))

    def correction(self, rounded: Value) -> Value:
        """Returns the value at which each lane's sum starts, to take the share of the weights' offset out again."""
        return lane_sum(rounded).to(I32) * -BYTE_OFFSET

    def add_products(self, totals: Value, weights: Value, x: Value) -> Value:
        raise NotImplementedError

    def widened(self, totals: Value) -> Value:
        return totals


class Words(Arithmetic):
    element = I16

    def add_products(self, totals: Value, weights: Value, x: Value) -> Value:
        return totals + x86.word_products(weights, x)


class BytesWithVnni(Arithmetic):
    def add_products(self, totals: Value, weights: Value, x: Value) -> Value:
        return x86.add_byte_products(totals, weights, x)


@dataclass(frozen=True)
class BytesWithoutVnni(Arithmetic):
    """Sums in the two 16-bit halves of a lane, because widening each product would take as long as making it.

    The inputs are scaled so that no weights can overflow a half. The offset's share wraps around, and back.
    """

    largest_weight: int

    def magnitude(self, values: Value) -> Value:
        pairs = _add_neighbours(absolute(values))  # a pair's sum saturates, so a pair may add up to `top` at most
        room = _LARGEST_16_BIT // self.largest_weight - self.block // 4  # each input may be rounded up by a half
        return maximum(lane_maximum(pairs), lane_maximum(_by_half(pairs)) * (self.top / room))

    def correction(self, rounded: Value) -> Value:
        return (_by_half(_add_neighbours(rounded)).to(I32) * -BYTE_OFFSET).to(I16).bits_as(I32).lane(0)

    def add_products(self, totals: Value, weights: Value, x: Value) -> Value:
        return (totals.bits_as(I16) + x86.byte_products(weights, x)).bits_as(I32)

    def widened(self, totals: Value) -> Value:
        halves = totals.bits_as(I16)
        return x86.word_products(halves, constant(1, halves.type))


def arithmetic_for(plan: VectorPlan, codec: Codec) -> Arithmetic:
    if plan.activations == "int8" and not plan.has_vnni:
        return BytesWithoutVnni(_SHORT_BLOCK, _LARGEST_WEIGHT[codec.name])
    return (BytesWithVnni if plan.activations == "int8" else Words)(codec.block or WHOLE_ROW_BLOCK)


def _add_neighbours(x: Value) -> Value:
    return shuffle(x, x, range(0, x.type.lanes, 2)) + shuffle(x, x, range(1, x.type.lanes, 2))


def _by_half(pairs: Value) -> Value:
    """Returns two sums: of the even pairs of inputs, which meet in a lane's low half, and of the odd ones."""
    while (half := pairs.type.lanes // 2) > 1:
        pairs = shuffle(pairs, pairs, range(half)) + shuffle(pairs, pairs, range(half, 2 * half))
    return pairs


class Weights(NamedTuple):
    registers: Callable[[Value], list[list[Value]]]  # those of each step, from an input on
    inputs: int  # how many inputs one call covers


class IntegerProduct:
    """A step is one instruction's worth of inputs: the four bytes, or the two 16-bit words, of a 32-bit lane."""

    def __init__(self, work: PanelWork, plan: VectorPlan) -> None:
        """Rounds the workgroup's inputs onto the stack, as [block, row, step]."""
        self.work, self.codec, self.width = work, work.matrix.codec, work.matrix.panel_width
        self.arithmetic = arithmetic_for(plan, self.codec)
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
        for row, column, values in work.inputs(self.block):
            self._round(self._place(column, row), values)

    def add_to_sums(self, panel: Value) -> Value:
        """Returns the factor that the sums still lack."""
        work, codec, inputs = self.work, self.codec, self.work.matrix.padded_inputs
        packed = Weights(partial(self._unpack, panel), self.together)
        if codec.name == "int8" and self.element == I8:  # there is nothing to unpack
            for start in loop(0, inputs, self.span):
                for row, count in work.tiles():
                    self._multiply(panel, row, count, start, self.span, packed)
        else:
            for count in range(1, _FEW_ROWS + 1):
                with when(work.rows.equals(count)):
                    self._multiply(panel, as_index(0), count, as_index(0), inputs, packed)
            with when(work.rows > _FEW_ROWS):
                for start in loop(0, inputs, self.span):
                    self._multiply_unpacked(panel, start)
        if codec.block:
            return constant(1 / _STEPS_PER_ONE[codec.name], F32.times(self.width))
        return work.stored_scales(panel, 0)

    def _place(self, column: Value, row: Value) -> Value:
        return column // self.block * self.work.most_rows + row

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
        first, by_column = self.work.words(panel, k, self.together), []
        for column in self.columns:
            vectors = []
            for group in range(self.together // codec.group):
                offsets = (group * codec.words_per_group + n for n in range(codec.words_per_group))
                packed = [words.load(first + (n * self.width + column), self.lanes) for n in offsets]
                vectors += _unsigned_bytes(codec.name, packed)
            if self.element == I16:
                vectors = [half & 0x00FF00FF for four in vectors for half in (four, four >> 8)]
            by_column.append(vectors)
        return [list(step) for step in zip(*by_column, strict=True)]

    def _multiply_unpacked(self, panel: Value, start: Value) -> None:
        def first(k: Value) -> Value:
            return (k - start) // self.per_step * self.width

        def unpacked(k: Value) -> list[list[Value]]:
            return [[self.unpacked.load(first(k) + column, self.lanes) for column in self.columns]]

        for k in loop(start, start + self.span, self.together):
            for number, vector in enumerate(chain(*self._unpack(panel, k))):
                self.unpacked.store(first(k) + number * self.lanes, vector)
        # One step at a time: given several, LLVM reorders their additions and runs out of registers.
        for row, count in self.work.tiles():
            self._multiply(panel, row, count, start, self.span, Weights(unpacked, self.per_step))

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
        stored = self.work.stored_scales(panel, block)
        return ((stored.to(I32) & 255) << 23).bits_as(F32) if self.codec.name == "mx6" else stored  # mx6 has exponents


def _unsigned_bytes(format_name: str, words: Sequence[Value]) -> list[Value]:
    """Unpacks one group of `weights.integer_codecs` into vectors whose lanes each hold four weights."""
    if format_name == "nf4":
        codes = [(words[0] >> shift) & 15 * _EACH_BYTE for shift in (0, 4)]
        return [x86.look_up_bytes(_NF4_BYTES, code.bits_as(I8)).bits_as(I32) for code in codes]
    if format_name == "mx6":
        first, second, third = ((word >> 6 - 2 * n) & (3 << 2 * n) * _EACH_BYTE for n, word in enumerate(words))
        codes = [*(word & 63 * _EACH_BYTE for word in words), first | second | third]
        return [_mx6_eighths(code.bits_as(I8)).bits_as(I32) for code in codes]
    return list(words)


def _mx6_eighths(code: Value) -> Value:
    """mx6's levels rise by one eighth for 16 codes from zero, by two for the next 8, and by four for the last 8."""
    near, far = (minimum(maximum(code, MX6_ZERO - reach), MX6_ZERO + reach) for reach in (16, 24))
    half = code + code - far
    return half + half - near + (BYTE_OFFSET - MX6_ZERO)
