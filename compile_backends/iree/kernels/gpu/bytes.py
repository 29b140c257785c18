"""Converts activations, keys and values to and from one byte each, with a scale for each vector.

IREE cannot convert to or from fp8 for NVIDIA GPUs, so this goes through the bits of fp16, on every target.
"""

from compile_backends.iree.mlir.tensors import Tensor, compute
from compile_backends.iree.mlir.values import (
    F16,
    F32,
    I8,
    I16,
    Value,
    absolute,
    constant,
    maximum,
    round_even,
    select,
)
from compile_backends.iree.weights.codecs import FLOAT8

_FP16_BIAS = 15
_DROPPED_BITS = 7  # fp16 has ten bits of mantissa, and E4M3 has three
_E4M3_IN_FP16 = -0x8000 | 0x7F << _DROPPED_BITS  # the sign, four exponent and three mantissa bits


def to_bytes(x: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """Returns the codes in int8 or fp8, and the scale of each vector along the last axis."""
    axes, largest = "abcd"[: len(x.shape)], FLOAT8[dtype].largest if dtype in FLOAT8 else 127

    def widen(scale: Value, value: Value) -> Value:
        return maximum(scale, absolute(value.to(F32)) * (1 / largest))

    scales = compute(f"{axes}->{axes[:-1]}", widen, x, initial=constant(1e-30, F32))
    return compute(f"{axes},{axes[:-1]}->{axes}", lambda v, scale: _encode(v.to(F32) / scale, dtype), x, scales), scales


def from_byte(code: Value, scale: Value, dtype: str) -> Value:
    if dtype not in FLOAT8:
        return code.to(F32) * scale
    in_fp16 = ((code.to(I16) << _DROPPED_BITS) & _E4M3_IN_FP16).bits_as(F16)
    return in_fp16.to(F32) * (scale * (1 << _FP16_BIAS - FLOAT8[dtype].bias))


def _encode(x: Value, dtype: str) -> Value:
    if dtype not in FLOAT8:
        return round_even(x).to(I8)
    bits = (absolute(x) * 2.0 ** (FLOAT8[dtype].bias - _FP16_BIAS)).to(F16).bits_as(I16)
    just_below_half = (1 << _DROPPED_BITS - 1) - 1
    magnitude = (bits + ((bits >> _DROPPED_BITS) & 1) + just_below_half) >> _DROPPED_BITS  # ties go to even
    return select((x < 0) & (magnitude > 0), magnitude | 0x80, magnitude).to(I8)  # FNUZ has no negative zero
