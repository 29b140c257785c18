"""Turns the words of `weights.integer_codecs` into unsigned bytes. Only nf4's levels are rounded, to 127ths."""

from collections.abc import Sequence

import numpy as np

from compile_backends.iree.mlir import x86
from compile_backends.iree.mlir.values import (
    F32,
    I8,
    I32,
    Value,
    maximum,
    minimum,
)
from compile_backends.iree.weights.codecs import NF4_LEVELS
from compile_backends.iree.weights.integer_codecs import BYTE_OFFSET, MX6_ZERO

STEPS_PER_ONE = {"int5": 8, "mx6": 8, "nf4": 127}  # from an unpacked weight to its level
_NF4_BYTES = (np.rint(NF4_LEVELS * 127) + BYTE_OFFSET).astype(np.uint8).view(np.int8).tolist()
_EACH_BYTE = 0x01010101


def unsigned_bytes(format_name: str, words: Sequence[Value]) -> list[Value]:
    """Unpacks one group of `weights.integer_codecs` into vectors whose lanes each hold four weights."""
    if format_name == "nf4":
        codes = [(words[0] >> shift) & 15 * _EACH_BYTE for shift in (0, 4)]
        return [x86.look_up_bytes(_NF4_BYTES, code.bits_as(I8)).bits_as(I32) for code in codes]
    if format_name == "int5":  # each code goes to the high five bits of its byte

        def bits(word: int, shift: int, mask: int) -> Value:
            return (words[word] << shift) & _signed(mask * _EACH_BYTE)

        spread = [
            bits(0, 5, 0xE0) | bits(1, 3, 0x18),
            bits(2, 5, 0xE0) | bits(3, 3, 0x18),
            bits(4, 5, 0xE0) | bits(1, 2, 0x10) | bits(3, 1, 0x08),
        ]
        return [*(bits(word, 0, 0xF8) for word in range(5)), *spread]
    if format_name == "mx6":
        first, second, third = ((word >> 6 - 2 * n) & (3 << 2 * n) * _EACH_BYTE for n, word in enumerate(words))
        codes = [*(word & 63 * _EACH_BYTE for word in words), first | second | third]
        return [_mx6_eighths(code.bits_as(I8)).bits_as(I32) for code in codes]
    return list(words)


def scale_factors(format_name: str, stored: Value) -> Value:
    if format_name == "mx6":  # exponents
        return ((stored.to(I32) & 255) << 23).bits_as(F32)
    return (stored.to(I32) << 16).bits_as(F32) if format_name == "int5" else stored


def _signed(word: int) -> int:
    return int(np.uint32(word).view(np.int32))


def _mx6_eighths(code: Value) -> Value:
    """mx6's levels rise by one eighth for 16 codes from zero, by two for the next 8, and by four for the last 8."""
    near, far = (minimum(maximum(code, MX6_ZERO - reach), MX6_ZERO + reach) for reach in (16, 24))
    half = code + code - far
    return half + half - near + (BYTE_OFFSET - MX6_ZERO)
