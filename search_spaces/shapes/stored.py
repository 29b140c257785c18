"""Takes the sizes of the weights from a checkpoint's safetensors headers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from search_spaces.shapes.fields import language_model
from search_spaces.shapes.shape import LAYER_MATRICES, ModelShape, Quantization, Role, WeightTensor

StoredSizes = Mapping[str, Mapping[str, int]]  # for each group of tensors, its elements by safetensors dtype
_FLOATS = ("F64", "F32", "F16", "BF16")
_GROUPS = {
    # Buffers that old checkpoints saved, and the layers that only speculative decoding loads.
    "unused": r"(^|\.)(mtp|mtp_layers|nextn)\.|\.(attn|attention)\.(bias|masked_bias|causal_mask)$|inv_freq$",
    "towers": r"vision|visual|audio|image|projector|connector|^mlp1\.|(^|\.)(vit|vpm|resampler)\.",
    "embedding": r"(^|\.)(embed_tokens\w*|embed_in|wte|embeddings|\w+_embeddings)\.|^embed\.",
    "head": r"(^|\.)(lm_head|embed_out|output_layer)\.|^(output|head)\.",
    "experts": r"\.experts\.|block_sparse_moe\.(input|output)_linear",
}
_GROUP_OF_ROLE = {Role.EMBEDDING: "embedding", Role.HEAD: "head", Role.EXPERT: "experts"}
_LAYER = re.compile(r"\blayers\.(\d{1,9})\.")
_PATTERNS = {group: re.compile(pattern) for group, pattern in _GROUPS.items()}


def summarize(
    tensors: Iterable[tuple[str, str, Sequence[int]]], config: Mapping[str, Any]
) -> dict[str, dict[str, int]]:
    """Sums tensors, each given as its name, dtype and shape, into a few groups that a study can store."""
    text = language_model(config)
    # DeepSeek and GLM store their layers for speculative decoding after the model's own.
    depth = text["num_hidden_layers"] if text["num_nextn_predict_layers"] else None
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for name, dtype, shape in tensors:
        group = next((group for group, pattern in _PATTERNS.items() if pattern.search(name)), "layers")
        is_extra = isinstance(depth, int) and (layer := _LAYER.search(name)) and int(layer[1]) >= depth
        if group == "towers" or (group != "unused" and not is_extra):
            sizes[group][dtype] += math.prod(shape)
    return {group: dict(elements) for group, elements in sizes.items()}


def as_stored(shape: ModelShape, stored: StoredSizes, method: str | None) -> ModelShape:
    """Corrects a shape where its config cannot be exact: quantized weights, encoders, and unknown architectures."""
    if "layers" not in stored:
        return shape
    towers, is_packed = stored.get("towers", {}), any(map(_is_packed, stored.values()))
    if _is_packed(towers):
        shape = replace(shape, tower_stored_bytes=_bytes(towers))
    else:
        shape = replace(shape, tower_parameters=sum(towers.values()))
    if not is_packed and not shape.quantization:
        return _recounted(shape, stored) if shape.is_guess else shape
    groups = defaultdict(list)
    for tensor in shape.tensors:
        group = _GROUP_OF_ROLE.get(tensor.role, "layers")
        groups["layers" if group == "experts" and group not in stored else group].append(tensor)
    tensors = tuple(tensor for group, members in groups.items() for tensor in _resized(members, stored.get(group)))
    quantization = shape.quantization or Quantization(method or "an unnamed method", _format(tensors, stored))
    return replace(shape, tensors=tensors, quantization=quantization, from_headers=True)


def _resized(tensors: list[WeightTensor], elements: Mapping[str, int] | None) -> list[WeightTensor]:
    """Scales the sizes that the config gave the matrices of one group, so that they add up to what is stored."""
    is_quantized = any(tensor.stored_bytes for tensor in tensors)
    if not elements or not (is_quantized or _is_packed(elements)):
        return tensors
    small = sum(2 * tensor.parameters for tensor in tensors if tensor.role == Role.SMALL)
    sizes = {t: t.stored_bytes or 2 * t.rows * t.columns for t in tensors if t.role != Role.SMALL}
    factor = (_bytes(elements) - small) / sum(size * tensor.copies for tensor, size in sizes.items())
    return [replace(t, stored_bytes=sizes[t] * factor) if t in sizes and factor > 0 else t for t in tensors]


def _recounted(shape: ModelShape, stored: StoredSizes) -> ModelShape:
    """Scales the layers of a guessed architecture to the number of parameters that the checkpoint holds."""
    total = sum(sum(elements.values()) for group, elements in stored.items() if group != "towers")
    matrices = sum(tensor.parameters for tensor in shape.tensors if tensor.role in LAYER_MATRICES)
    wanted = total - (shape.parameters - matrices)
    if wanted <= 0:
        return shape
    tensors = [replace(t, rows=t.rows * wanted // matrices) if t.role in LAYER_MATRICES else t for t in shape.tensors]
    remainder = WeightTensor(Role.SMALL, total - sum(tensor.parameters for tensor in tensors))
    return replace(shape, tensors=(*tensors, remainder), from_headers=True)


def _format(tensors: Sequence[WeightTensor], stored: StoredSizes) -> str:
    """Names the format of a checkpoint whose config does not, from the bits that a weight takes."""
    sized = [tensor for tensor in tensors if tensor.stored_bytes]
    size = sum((tensor.stored_bytes or 0) * tensor.copies for tensor in sized)
    bits = max(1, int(8 * size / max(1, sum(tensor.parameters for tensor in sized))))
    is_float = bits >= 8 and any(dtype.startswith("F8") for elements in stored.values() for dtype in elements)
    return "fp8" if is_float else f"int{min(bits, 8)}"


def _bytes(elements: Mapping[str, int]) -> int:
    """A dtype's name holds its bits, as in BF16 and F8_E4M3. BOOL takes a byte."""
    return sum(count * int([*re.findall(r"\d+", dtype), 8][0]) for dtype, count in elements.items()) // 8


def _is_packed(elements: Mapping[str, int]) -> bool:
    """Whether more of a group is in integers or narrow floats than a few counters and masks would be."""
    return 20 * _bytes({dtype: count for dtype, count in elements.items() if dtype not in _FLOATS}) > _bytes(elements)
