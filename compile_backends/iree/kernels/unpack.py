"""Decodes the formats of `weights.codecs` inside a kernel, on scalars or on vectors."""

from collections.abc import Iterator, Sequence

import numpy as np

from compile_backends.iree.mlir.values import (
    F16,
    F32,
    I8,
    I16,
    I32,
    INDEX,
    Value,
    constant,
    from_lanes,
    select,
    shuffle,
)
from compile_backends.iree.weights.codecs import NF4_LEVELS, Codec

_E2M3_IN_FP16 = np.uint16(0x8F80).astype(np.int16).item()  # the sign, two exponent and three mantissa bits
_E2M3_BIAS_GAP = 14  # fp16's exponent bias less E2M3's


def codes(codec: Codec, words: Sequence[Value]) -> list[Value]:
    """Extracts the codes of one packed group, in the form that `level` takes."""
    if codec.name == "nf4":
        return [words[0] & 15, (words[0] >> 4) & 15]
    if codec.name == "mx6":  # each code in the top six bits
        first, second, third = words
        whole = [code for word in words for code in (word, word << 6)]
        return [*whole, first << 12 | (second & 12) << 8, second << 14 | (third & 15) << 10]
    return list(words)


def level(codec: Codec, code: Value) -> Value:
    """Returns the weight that a code stands for, in fp32 and not yet scaled."""
    if codec.name == "nf4":
        return _nf4_by_shuffle(code) if code.type.lanes else _nf4_by_bits(code, NF4_LEVELS.tolist())
    if codec.name == "mx6":  # E2M3's bits fit into fp16's fields, subnormals included
        return ((code >> 3) & _E2M3_IN_FP16).bits_as(F16).to(F32)
    return code.to(F32)


def levels(codec: Codec, words: Sequence[Value]) -> Iterator[Value]:
    return (level(codec, code) for code in codes(codec, words))


def scale(codec: Codec, stored: Value) -> Value:
    if codec.scale == "i8":  # mx6's exponent
        return (((stored.to(I32) & 255) + _E2M3_BIAS_GAP) << 23).bits_as(F32)
    return stored


def mx6_level(high: Value, low: Value) -> Value:
    """Like `level`, given the high four and the low two bits of a code."""
    return (((high.to(I16) << 9) & (_E2M3_IN_FP16 & ~(3 << 7))) | (low.to(I16) & 3) << 7).bits_as(F16).to(F32)


def nf4_level(code: Value) -> Value:
    """Like `level`, in fewer instructions on a GPU: it picks one of eight pairs of fp16 levels, and then one half."""

    def pair(pairs: Sequence[int]) -> Value:
        half = len(pairs) // 2
        return (
            select((wide & 2 * half).equals(0), pair(pairs[:half]), pair(pairs[half:]))
            if half
            else constant(pairs[0], I32)
        )

    wide = code.to(I32)
    return (pair(NF4_LEVELS.astype("<f2").view("<i4").tolist()) >> ((wide & 1) << 4)).to(I16).bits_as(F16).to(F32)


def _nf4_by_bits(code: Value, levels: Sequence[float]) -> Value:
    if len(levels) == 1:
        return constant(levels[0], F32)
    half = len(levels) // 2
    return select((code & half).equals(0), _nf4_by_bits(code, levels[:half]), _nf4_by_bits(code, levels[half:]))


def _nf4_by_shuffle(code: Value) -> Value:
    """Looks up both bytes of the level in fp16. LLVM turns each lookup into one byte shuffle."""
    lanes = code.type.lanes
    tables = NF4_LEVELS.astype("<f2").view(np.int8).reshape(16, 2).T.tolist()
    indices = [code.lane(lane).to(INDEX) for lane in range(lanes)]
    low, high = (
        from_lanes([table.lane(index) for index in indices]) for table in (constant(t, I8.times(16)) for t in tables)
    )
    pairs = [lane + offset for lane in range(lanes) for offset in (0, lanes)]
    return shuffle(low, high, pairs).bits_as(F16).to(F32)
