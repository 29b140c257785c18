"""Turns a checkpoint into a parameter archive. Memory follows the largest tensor, not the model."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compile_backends.iree.model.calibration import input_sizes
from compile_backends.iree.weights import int5
from compile_backends.iree.weights.checkpoint import Checkpoint
from compile_backends.iree.weights.codecs import CODECS, NUMPY_TYPES, Floats
from compile_backends.iree.weights.layout import PADDING, MatrixLayout, WeightLayout, layer_key, outer_key
from search_spaces.arithmetic import round_up

Entries = Iterator[tuple[str, NDArray[Any]]]
_SPLIT_BY_INPUT = ("o", "down")  # the other projections are split over devices by their outputs
_SLAB_ELEMENTS = 1 << 18  # weights encoded at a time, so that the fp32 temporaries stay in the CPU's cache


def convert(checkpoint: Checkpoint, layout: WeightLayout) -> Entries:
    """Yields each array of the archive under its name."""
    for matrix in dict.fromkeys([layout.embedding, layout.head]):
        yield from _convert_table(checkpoint, layout, matrix)
    yield outer_key(0, "final_norm"), checkpoint.read("final_norm").astype(np.float32)
    is_calibrated = CODECS[layout.dtype].transforms_inputs
    sizes_by_layer = input_sizes(checkpoint, layout.model) if is_calibrated else [{}] * layout.model.layers
    for layer, sizes in enumerate(sizes_by_layer):
        for matrix in layout.layer_matrices.values():
            yield from _convert_matrix(checkpoint, layout, layer, matrix, sizes)
        for device in range(layout.devices):
            for name in layout.layer_norms(device):
                yield layer_key(layer, device, name), checkpoint.read(name, layer).astype(np.float32)


def _convert_table(checkpoint: Checkpoint, layout: WeightLayout, matrix: MatrixLayout) -> Entries:
    table = checkpoint.read(matrix.name)
    for device in range(layout.devices):
        for name, array in _encode(matrix, table[device * matrix.outputs :][: matrix.outputs]):
            yield outer_key(device, name), array


def _convert_matrix(
    checkpoint: Checkpoint, layout: WeightLayout, layer: int, matrix: MatrixLayout, sizes: Mapping[str, Floats]
) -> Entries:
    weights = {part: checkpoint.read(part, layer) for part in matrix.parts}
    for device in range(layout.devices):
        rows = _stack(matrix, [_shard(layout, device, part, weight) for part, weight in weights.items()])
        balance = _balance(layout, device, matrix, sizes[matrix.parts[0]]) if sizes else None
        for name, array in _encode(matrix, rows, balance):
            yield layer_key(layer, device, name), array
        if matrix.has_bias:
            biases = [_shard(layout, device, part, checkpoint.read(part, layer, "bias")) for part in matrix.parts]
            bias = np.pad(_stack(matrix, biases).astype(np.float32), (0, matrix.padded_outputs - matrix.outputs))
            yield layer_key(layer, device, f"{matrix.name}.bias"), bias


def _balance(layout: WeightLayout, device: int, matrix: MatrixLayout, sizes: Floats) -> Floats:
    factors = int5.balance(sizes)
    if matrix.name in _SPLIT_BY_INPUT:
        factors = _shard(layout, device, matrix.name, factors[None])[0]
    factors = np.pad(factors, (0, matrix.padded_inputs - matrix.inputs))
    return np.where(factors > 0, factors, np.float32(1))


def _shard(layout: WeightLayout, device: int, part: str, tensor: NDArray[Any]) -> NDArray[Any]:
    """Returns one device's shard of a weight or a bias."""
    sharding, head_size = layout.sharding, layout.model.head_size
    if part in ("gate", "up", "down"):
        members, size = sharding.units_of(device), 1
    else:
        members, size = (sharding.kv_heads_of if part in ("k", "v") else sharding.heads_of)(device), head_size
    if part not in _SPLIT_BY_INPUT:
        return _take_rows(tensor, members, size)
    if tensor.ndim == 1:  # the devices' outputs are summed, so only one adds the bias
        return tensor if device == 0 else np.zeros_like(tensor)
    return _take_rows(tensor.T, members, size).T


def _take_rows(tensor: NDArray[Any], members: Sequence[int], size: int) -> NDArray[Any]:
    grouped, chosen = tensor.reshape(-1, size, *tensor.shape[1:]), np.array(members)
    if np.array_equal(chosen, np.arange(len(grouped))):
        return tensor
    taken: NDArray[Any] = grouped[chosen]
    taken[chosen == PADDING] = 0
    return taken.reshape(-1, *tensor.shape[1:])


def _stack(matrix: MatrixLayout, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if matrix.name == "gate_up" and matrix.panel_width:
        # Each panel holds some rows of the gate projection and the matching rows of the up projection.
        halves = [part.reshape(-1, matrix.panel_width // 2, *part.shape[1:]) for part in parts]
        return np.stack(halves, axis=1).reshape(-1, *parts[0].shape[1:])
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _encode(matrix: MatrixLayout, rows: NDArray[Any], balance: Floats | None = None) -> Entries:
    width = matrix.panel_width or 1
    arrays = {k: np.empty(a.shape, NUMPY_TYPES[a.element]) for k, a in matrix.arrays.items() if k != "bias"}
    if balance is not None:
        arrays["balance"] = balance
    step = round_up(max(1, _SLAB_ELEMENTS // matrix.inputs), width)
    for start in range(0, matrix.outputs, step):
        source = rows[start : start + step]
        slab = np.zeros((min(step, matrix.padded_outputs - start), matrix.padded_inputs), np.float32)
        slab[: len(source), : matrix.inputs] = source
        if balance is not None:
            slab /= balance
        for kind, encoded in zip(("words", "scales"), matrix.codec.encode(slab), strict=True):
            if encoded is not None:
                laid_out = encoded.reshape(-1, width, encoded.shape[1]).swapaxes(1, 2) if width > 1 else encoded
                arrays[kind][start // width :][: len(laid_out)] = laid_out
    for kind, array in arrays.items():
        yield f"{matrix.name}.{kind}", array


# Writes an IREE parameter archive (IRPA version 0) as a stream. IREE's own writer maps the whole output, which would
# put the model in memory.

# Magic and version; header size, next header, flags, entries; offset and length of three segments.
_HEADER = struct.Struct("<4sHH4Q6Q")
# Size, type, flags; name and metadata (offset, length); alignment; data (offset, length); padding.
_ENTRY = struct.Struct("<QIQ4QQ2Q4x")
_ENTRY_SIZE, _DATA_ENTRY = _ENTRY.size - 4, 2
_ALIGNMENT, _PAGE = 64, 4096


def write_archive(path: Path, arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
    entries, names = bytearray(), bytearray()
    with path.open("wb") as file:
        file.seek(_PAGE)
        for name, array in arrays:
            start, key = file.seek(round_up(file.tell(), _ALIGNMENT)) - _PAGE, name.encode()
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            entries += _ENTRY.pack(
                _ENTRY_SIZE, _DATA_ENTRY, 0, len(names), len(key), 0, 0, _ALIGNMENT, start, array.nbytes
            )
            names += key
        table = file.seek(round_up(file.tell(), _ALIGNMENT))
        file.write(entries + names)
        file.truncate(round_up(file.tell(), _PAGE))
        file.seek(0)
        segments = (table, len(entries), table + len(entries), len(names), _PAGE, table - _PAGE)
        file.write(_HEADER.pack(b"IRPA", 0, 0, _HEADER.size, 0, 0, len(entries) // _ENTRY.size, *segments))
