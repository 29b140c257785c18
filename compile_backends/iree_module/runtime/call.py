"""Which function to call, with which inputs, on which devices."""

import math
import re
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# The worker's last words, by which its failure is recognized.
STUDY_MISMATCH = "the study does not match the module"
CONFIG_MISMATCH = "this config does not match the module"


@dataclass(frozen=True)
class CallSettings:
    module: str
    function: str | None  # None means the module's only function, or main
    inputs: list[str]
    parameters: list[tuple[str, str]]  # pairs of scope and file
    tokens_per_call: float
    driver: str
    devices: int
    allocator: str
    runtime_flags: list[str]
    shapes: str  # the knobs that decide the inputs; runs with the same ones must give the same outputs
    as_written: bool  # true if no knob or flag affects the function or its inputs


# A function's inputs, written as for iree-run-module: `4x128xf16`, `3xi64=1,2,3`, `2xf32=@raw.bin`, `@array.npy`.

# For each MLIR element type, the numpy type and the name of the IREE type.
ELEMENTS: dict[str, tuple[Any, str]] = {
    **{f"f{bits}": (f"float{bits}", f"FLOAT_{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": (f"int{bits}", f"INT_{bits}") for bits in (8, 16, 32, 64)},
    **{f"si{bits}": (f"int{bits}", f"SINT_{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": (f"uint{bits}", f"UINT_{bits}") for bits in (8, 16, 32, 64)},
    "i1": ("bool", "BOOL_8"),
    "bf16": (ml_dtypes.bfloat16, "BFLOAT_16"),
    "f8E4M3FN": (ml_dtypes.float8_e4m3fn, "FLOAT_8_E4M3_FN"),
    "f8E4M3FNUZ": (ml_dtypes.float8_e4m3fnuz, "FLOAT_8_E4M3_FNUZ"),
    "f8E5M2": (ml_dtypes.float8_e5m2, "FLOAT_8_E5M2"),
    "f8E5M2FNUZ": (ml_dtypes.float8_e5m2fnuz, "FLOAT_8_E5M2_FNUZ"),
}
_TENSOR = re.compile(r"((?:\d+x)*)([a-z]\w+)(?:=(.+))?", re.DOTALL)
_SCALAR = re.compile(r"-?\d+(\.\d*)?")
_RANDOM_VALUES = 100_003  # repeated to fill a tensor; a prime, so that no two rows are alike


@dataclass(frozen=True)
class InputTensor:
    array: NDArray[Any]
    element: str


def file_of(text: str) -> str | None:
    return text.partition("@")[2] or (text if text.endswith(".npy") else None)


def check_input(text: str) -> None:
    """Raises ValueError for a malformed input. It reads no file and allocates no full tensor."""
    if not _is_array_file(text) and not _SCALAR.fullmatch(text):
        shape, element, contents = _parts(text)
        if contents and not file_of(text):
            _listed(contents, shape, element)


def read_input(text: str, seed: int) -> InputTensor | int | float:
    """If no values are given, integers are 0, a valid index, and floats are random, since zeros would hide errors."""
    if _is_array_file(text):
        array = np.load(file_of(text) or text, mmap_mode="r")
        names = [name for name, (dtype, _) in ELEMENTS.items() if array.dtype == dtype]
        if not names:
            raise ValueError(f"{text} holds {array.dtype}, which IREE does not take")
        return InputTensor(array, names[0])
    if scalar := _SCALAR.fullmatch(text):
        return float(text) if scalar[1] else int(text)
    shape, element, contents = _parts(text)
    dtype = ELEMENTS[element][0]
    if file := file_of(text):
        return InputTensor(np.fromfile(file, dtype).reshape(shape), element)
    if contents:
        return InputTensor(np.resize(_listed(contents, shape, element), shape), element)
    if "f" not in element:
        return InputTensor(np.zeros(shape, dtype), element)
    return InputTensor(
        np.resize(np.random.default_rng(seed).uniform(-1, 1, _RANDOM_VALUES).astype(dtype), shape), element
    )


def _is_array_file(text: str) -> bool:
    return text.startswith("@") or (text.endswith(".npy") and "=@" not in text)


def _parts(text: str) -> tuple[list[int], str, str | None]:
    match = _TENSOR.fullmatch(text)
    if not match or match[2] not in ELEMENTS:
        raise ValueError(f"{text!r} is not an input; write it like 4x128xf16, 3xi64=1,2,3 or @array.npy")
    return [int(size) for size in match[1].split("x")[:-1]], match[2], match[3]


def _listed(contents: str, shape: list[int], element: str) -> NDArray[Any]:
    words = re.findall(r"[^\s,\[\]]+", contents)
    if len(words) not in (1, math.prod(shape)):
        raise ValueError(f"{len(words)} values are given for {math.prod(shape)} elements")
    try:
        return np.array([float(word) if "f" in element else int(word) for word in words]).astype(ELEMENTS[element][0])
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{contents[:60]!r} are not values of {element}") from error
