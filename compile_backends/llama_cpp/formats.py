"""The types that `llama-quantize` writes, and the bytes that a model's tensors take in each."""

import re
from dataclasses import dataclass

from compile_backends.plugin import Gguf, GgufTensor

BLOCK = 32  # numbers that share a scale
_SUPER_BLOCK = 256  # of the K types
CACHE_BITS = {
    "fp16": 16,
    "bf16": 16,
    "fp32": 32,
    "q8_0": 8.5,
    "q5_1": 6,
    "q5_0": 5.5,
    "q4_1": 5,
    "q4_0": 4.5,
    "iq4_nl": 4.5,
}
_SENSITIVE = ("attn_v", "ffn_down", "ffn_down_exps")  # the mixes give some of these more bits
_NEVER_QUANTIZED = re.compile(r"norm|ffn_gate_inp|conv|position_embd|bias")


@dataclass(frozen=True)
class _Type:
    bits: float  # for a weight, with its share of the scales
    ragged_bits: float  # of the type that replaces it where a row does not divide into super-blocks

    def in_rows_of(self, columns: int) -> float:
        if columns % BLOCK:
            return 16
        return self.ragged_bits if columns % _SUPER_BLOCK else self.bits


@dataclass(frozen=True)
class _Mix:
    usual: _Type
    finer: _Type | None = None
    finer_share: float = 0  # of the sensitive tensors


_Q8 = _Type(8.5, 8.5)
_Q6_K = _Type(6.5625, 8.5)
_Q5_K = _Type(5.5, 6)
_Q4_K = _Type(4.5, 5.5)
# The most precise first. Smaller types need an importance matrix to be of use.
_MIXES = {
    "q8_0": _Mix(_Q8),
    "q6_k": _Mix(_Q6_K),
    "q5_1": _Mix(_Type(6, 6)),
    "q5_k_m": _Mix(_Q5_K, _Q6_K, 1 / 2),
    "q5_k_s": _Mix(_Q5_K),
    "q5_0": _Mix(_Type(5.5, 5.5)),
    "q4_1": _Mix(_Type(5, 5)),
    "q4_k_m": _Mix(_Q4_K, _Q6_K, 1 / 2),
    "q4_k_s": _Mix(_Q4_K, _Q5_K, 1 / 8),
    "iq4_nl": _Mix(_Type(4.5, 4.5), _Q5_K, 1 / 8),
    "q4_0": _Mix(_Type(4.5, 4.5)),
    "iq4_xs": _Mix(_Type(4.25, 4.5), _Q5_K, 1 / 8),
    "q3_k_m": _Mix(_Type(3.4375, 4.5), _Q4_K, 1),
}


def types_from(file: Gguf) -> list[str]:
    """The file's own type, and those that can be made from it. Quantizing a second time would lose much more."""
    return [file.dtype] if file.is_quantized else list(dict.fromkeys([file.dtype, "fp16", "bf16", *_MIXES]))


def engine_spelling(dtype: str) -> str:
    return {"fp16": "f16", "fp32": "f32"}.get(dtype, dtype)


def nearest_shared_format(dtype: str) -> str:
    """The format of every backend's `dtype` that is most like this type."""
    if dtype in ("fp32", "fp16", "bf16"):
        return dtype
    return {"q8": "int8", "q6": "mx6", "q5": "mx6"}.get(dtype[:2], "int4")


def tensor_bytes(file: Gguf, tensor: GgufTensor, dtype: str) -> int:
    """In all its layers, once the file has been quantized to `dtype`."""
    if dtype == file.dtype or tensor.rows == 1 or _NEVER_QUANTIZED.search(tensor.name):
        return tensor.size_bytes * tensor.layers
    weights = tensor.columns * tensor.rows * tensor.experts * tensor.layers
    return round(weights * _bits(file, tensor, dtype) / 8)


def head_of(file: Gguf) -> GgufTensor:
    """The matrix that gives the logits, which may be the embedding."""
    return max(file.tensors, key=lambda tensor: (tensor.name == "output", tensor.name == "token_embd"))


def _bits(file: Gguf, tensor: GgufTensor, dtype: str) -> float:
    if not (mix := _MIXES.get(dtype)):
        return 16
    if tensor == head_of(file) and mix.usual != _Q8:
        return _Q6_K.in_rows_of(tensor.columns)
    usual = mix.usual.in_rows_of(tensor.columns)
    if mix.finer and tensor.name in _SENSITIVE:
        return usual + mix.finer_share * (mix.finer.in_rows_of(tensor.columns) - usual)
    return usual
