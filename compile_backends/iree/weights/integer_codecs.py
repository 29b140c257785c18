"""The quantized formats, packed for integer products on a CPU.

The weights are those of `codecs`. An integer instruction multiplies four neighbouring bytes and adds them up, so
each 32-bit word here unpacks to the bytes of four neighbouring weights. Those bytes must be unsigned.
"""

from dataclasses import replace

import numpy as np

from compile_backends.iree.weights.codecs import CODECS, Encoded, Floats, mx6_codes, nf4_codes

BYTE_OFFSET = 128  # the unsigned byte that stands for zero
MX6_ZERO = 32  # the mx6 code that stands for zero; the codes rise with their values
WHOLE_ROW_BLOCK = 64  # the fewest inputs that share a scale, where the weights have no blocks of their own


def _encode_int8(rows: Floats) -> Encoded:
    signed, scales = CODECS["int8"].encode(rows)
    return (signed.view(np.uint8) + np.uint8(BYTE_OFFSET)).view(np.int32), scales


def _encode_nf4(rows: Floats) -> Encoded:
    """Packs eight codes into a word: the first four in the low halves of its bytes, and the rest in the high halves."""
    codes, scales = nf4_codes(rows)
    quads = codes.view(np.uint32)
    return (quads[:, ::2] | quads[:, 1::2] << 4).view(np.int32), scales


def _encode_mx6(rows: Floats) -> Encoded:
    """Packs 16 codes into three words: twelve in the low six bits of their bytes, and four across the high two."""
    bits, scales = mx6_codes(rows)
    codes = np.where(bits & 32, MX6_ZERO - (bits & 31), MX6_ZERO + bits).reshape(len(rows), -1, 4, 4)
    shares = codes[:, :, 3:] >> np.array([[0], [2], [4]], np.uint8) & 3
    return (codes[:, :, :3] | shares << 6).reshape(len(rows), -1).view(np.int32), scales


INTEGER_CODECS = {
    name: replace(CODECS[name], word="i32", encode=encode, group=group, words_per_group=words)
    for name, encode, group, words in (
        ("int8", _encode_int8, 4, 1),
        ("mx6", _encode_mx6, 16, 3),
        ("nf4", _encode_nf4, 8, 1),
    )
} | {"int5": CODECS["int5"]}
