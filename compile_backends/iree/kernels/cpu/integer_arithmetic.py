"""The instructions of an integer product, and how each needs its inputs rounded.

The inputs are rounded in short blocks, each with a scale of its own, so that an outlier spoils only its block.
Within a block the sums are exact integers; across blocks they are scaled and added in fp32.

    Activations         Instruction                                Products against fp32  Inputs in a block
    int16               vpmaddwd                                   2×                     64; 32 for mx6
    int8, with VNNI     vpdpbusd                                   4×                     64; 32 for mx6
    int8, without VNNI  vpmaddubsw, and a vpmaddwd for each eight  3.6×                   32

With VNNI and int8 weights, which have no blocks of their own, `activation_block` may lengthen those of the inputs.

Without VNNI a block is summed in 16 bits, and its inputs are scaled so that no weights can overflow that sum. This
leaves them about six bits, or seven with `mx6`. With a target of your own in `flags`, such as
`--iree-llvmcpu-target-cpu: x86-64-v3`, these products use nothing newer than AVX2.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

from compile_backends.iree.mlir import x86
from compile_backends.iree.mlir.values import (
    I8,
    I16,
    I32,
    Type,
    Value,
    absolute,
    constant,
    lane_maximum,
    lane_sum,
    maximum,
    shuffle,
)
from compile_backends.iree.model.plan import VectorPlan
from compile_backends.iree.weights.integer_codecs import BYTE_OFFSET
from compile_backends.iree.weights.layout import MatrixLayout

_LARGEST_16_BIT = (1 << 15) - 1
_LARGEST_WEIGHT = {"int8": 127, "int5": 128, "nf4": 127, "mx6": 60}  # without the offset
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


def arithmetic_for(plan: VectorPlan, matrix: MatrixLayout) -> Arithmetic:
    if plan.activations == "int8" and not plan.has_vnni:
        return BytesWithoutVnni(_SHORT_BLOCK, _LARGEST_WEIGHT[matrix.codec.name])
    block = matrix.codec.block or math.gcd(matrix.padded_inputs, plan.activation_block)
    return (BytesWithVnni if plan.activations == "int8" else Words)(block)


def _add_neighbours(x: Value) -> Value:
    return shuffle(x, x, range(0, x.type.lanes, 2)) + shuffle(x, x, range(1, x.type.lanes, 2))


def _by_half(pairs: Value) -> Value:
    """Returns two sums: of the even pairs of inputs, which meet in a lane's low half, and of the odd ones."""
    while (half := pairs.type.lanes // 2) > 1:
        pairs = shuffle(pairs, pairs, range(half)) + shuffle(pairs, pairs, range(half, 2 * half))
    return pairs
