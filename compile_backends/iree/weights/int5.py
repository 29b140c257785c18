"""Five bits for a weight, with about the quality that plain rounding has at six. Only integer products read it.

Two changes are made to a matrix before it is rounded, and a product makes the opposite ones to its input:

- Balancing. A weight's error counts in proportion to the input that it meets, and a few inputs are far larger than the
  rest. So their weights are enlarged, as in AWQ (Lin et al., 2023). `model.calibration` finds the inputs' sizes.
- Rotation. A Hadamard matrix mixes the weights of each block, as in QuaRot (Ashkboos et al., 2024), so that no single
  large weight sets the block's scale.

On SmolLM2-1.7B the divergence is twice as large without either one, and four times as large at four bits.
"""

import functools

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
BLOCK = 64
_ZERO = 16  # the code that stands for zero
_LARGEST_LEVEL = 16.2  # clipping a block's largest weight a little makes the steps finer for the other 63
_LEAST_SIZE = 0.05  # of an input, against the median, so that one which calibration did not stir keeps its precision
_HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * (BLOCK.bit_length() - 1))


def balance(input_sizes: Floats) -> Floats:
    """The factor for each input. Its weights are divided by that."""
    typical = np.median(input_sizes)
    relative = input_sizes / typical if typical > 0 else np.ones_like(input_sizes)
    return (np.maximum(relative, _LEAST_SIZE) ** -0.5).astype(np.float32)


def encode(rows: Floats) -> tuple[NDArray[np.int32], NDArray[np.int16]]:
    """Packs 32 codes into five words: twenty in the high five bits of their bytes, and twelve across the low three.

    A scale is the bits of a bf16.
    """
    blocks = rows.reshape(-1, BLOCK) @ (_HADAMARD / BLOCK)
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    # There is one more negative level than positive ones, so a scale's sign puts the largest weight on that side.
    scales = (largest / -_LARGEST_LEVEL).astype(ml_dtypes.bfloat16)
    levels = np.rint(blocks / np.where(scales == 0, 1, scales.astype(np.float32)))
    codes = np.clip(levels + _ZERO, 0, 2 * _ZERO - 1).astype(np.uint8).reshape(-1, 8, 4)
    sixth, seventh, eighth = codes[:, 5], codes[:, 6], codes[:, 7]
    low_bits = [sixth >> 2, sixth & 3 | (eighth & 2) << 1, seventh >> 2, seventh & 3 | (eighth & 1) << 2, eighth >> 2]
    words = codes[:, :5] << 3 | np.stack(low_bits, axis=1)
    return words.reshape(len(rows), -1).view(np.int32), scales.reshape(len(rows), -1).view(np.int16)
