"""Number formats for weights: how each row of a matrix becomes words and scales."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from compile_backends.iree.weights import int5

Floats = NDArray[np.float32]
Encoded = tuple[NDArray[Any], NDArray[Any] | None]

NUMPY_TYPES: dict[str, Any] = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
}

# The NormalFloat levels of QLoRA (Dettmers et al., 2023).
NF4_LEVELS = np.array(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ],
    dtype=np.float32,
)
_E2M3_MAXIMUM, _E2M3_TOP_EXPONENT, _E8M0_BIAS = 7.5, 2, 127


@dataclass(frozen=True)
class Float8:
    """A variant of E4M3. FNUZ has another exponent bias, and uses the code of negative zero for NaN."""

    element: str  # as MLIR spells it
    numpy_type: Any
    largest: float
    bias: int


FLOAT8 = {
    "fp8_fn": Float8("f8E4M3FN", ml_dtypes.float8_e4m3fn, 448, 7),
    "fp8_fnuz": Float8("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, 240, 8),
}


@dataclass(frozen=True)
class Codec:
    name: str
    word: str
    encode: Callable[[Floats], Encoded]
    group: int = 1  # the number of weights that are packed together
    words_per_group: int = 1  # the number of words that one such group fills
    scale: str | None = None
    block: int | None = None  # weights that share a scale; None for the whole row
    transforms_inputs: bool = False  # a product balances and rotates its input, as `int5` describes

    def __repr__(self) -> str:
        return self.name


def _encode_int8(rows: Floats) -> Encoded:
    scales = np.abs(rows).max(axis=1, keepdims=True) / np.float32(127)
    return np.rint(rows / np.where(scales > 0, scales, 1)).astype(np.int8), scales


def nf4_codes(rows: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Returns the number of each weight's level, and each block's scale."""
    blocks = rows.reshape(len(rows), -1, 64)
    scales = np.abs(blocks).max(axis=2, keepdims=True)
    ratios = blocks / np.where(scales > 0, scales, 1)
    codes = np.zeros(blocks.shape, np.uint8)
    for boundary in (NF4_LEVELS[1:] + NF4_LEVELS[:-1]) / 2:
        codes += ratios > boundary
    return codes.reshape(rows.shape), scales[..., 0]


def _encode_nf4(rows: Floats) -> Encoded:
    """Packs two codes into each byte, with the first in the low half."""
    codes, scales = nf4_codes(rows)
    return (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8), scales


def mx6_codes(rows: Floats) -> tuple[NDArray[np.uint8], NDArray[np.int8]]:
    """Returns each weight's six bits, and each block's exponent."""
    blocks = rows.reshape(len(rows), -1, 32)
    _, above = np.frexp(np.abs(blocks).max(axis=2, keepdims=True))
    exponents = np.maximum(above - 1 - _E2M3_TOP_EXPONENT, -_E8M0_BIAS)
    elements = np.clip(np.ldexp(blocks, -exponents), -_E2M3_MAXIMUM, _E2M3_MAXIMUM)
    codes = elements.astype(ml_dtypes.float6_e2m3fn).view(np.uint8).reshape(rows.shape)
    return codes, (exponents[..., 0] + _E8M0_BIAS).astype(np.uint8).view(np.int8)


def _encode_mx6(rows: Floats) -> Encoded:
    """Packs eight codes into three 16-bit words: two at the top of each word, and two across their low four bits."""
    flat, scales = mx6_codes(rows)
    codes = flat.reshape(len(rows), -1, 8).astype(np.uint16)
    seventh, eighth = codes[..., 6], codes[..., 7]
    low_bits = np.stack([seventh >> 2, (seventh & 3) << 2 | eighth >> 4, eighth & 15], axis=-1)
    words = codes[..., 0:6:2] << 10 | codes[..., 1:6:2] << 4 | low_bits
    return words.reshape(len(rows), -1).view(np.int16), scales


def _encode_mx6_split(rows: Floats) -> Encoded:
    """Packs a block into 24 bytes: the high four bits of its 32 codes, and then their low two bits."""
    flat, scales = mx6_codes(rows)
    codes = flat.reshape(len(rows), -1, 32)
    high, low = codes >> 2, codes & 3
    nibbles = high[..., 0::2] | high[..., 1::2] << 4
    pairs = low[..., 0::4] | low[..., 1::4] << 2 | low[..., 2::4] << 4 | low[..., 3::4] << 6
    return np.concatenate([nibbles, pairs], axis=2).reshape(len(rows), -1).view(np.int8), scales


def _float8(name: str, variant: Float8) -> Codec:
    def encode(rows: Floats) -> Encoded:
        scales = np.abs(rows).max(axis=1, keepdims=True) / np.float32(variant.largest)
        return (rows / np.where(scales > 0, scales, 1)).astype(variant.numpy_type).view(np.int8), scales

    return Codec(name, "i8", encode, scale="f32")


def _plain(name: str, word: str) -> Codec:
    return Codec(name, word, lambda rows: (rows.astype(NUMPY_TYPES[word]), None))


CODECS = {
    codec.name: codec
    for codec in (
        _plain("fp32", "f32"),
        _plain("fp16", "f16"),
        _plain("bf16", "bf16"),
        Codec("int8", "i8", _encode_int8, scale="f32"),
        Codec("mx6", "i16", _encode_mx6, group=8, words_per_group=3, scale="i8", block=32),
        Codec("nf4", "i8", _encode_nf4, group=2, scale="f32", block=64),
        Codec("int5", "i32", int5.encode, 32, 5, scale="i16", block=int5.BLOCK, transforms_inputs=True),
        # These are how GPUs store `mx6` and `fp8`.
        Codec("mx6_split", "i8", _encode_mx6_split, group=32, words_per_group=24, scale="i8", block=32),
        *(_float8(name, variant) for name, variant in FLOAT8.items()),
    )
}
