"""The tensors of a parameter archive. The converter, the module and the memory profile all read this."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compile_backends.iree.model.architecture import Architecture
from compile_backends.iree.weights.codecs import CODECS, NUMPY_TYPES, Codec
from compile_backends.iree.weights.integer_codecs import INTEGER_CODECS, WHOLE_ROW_BLOCK
from search_spaces.arithmetic import ceil_div, round_up

PADDING = -1


@dataclass(frozen=True)
class Sharding:
    model: Architecture
    devices: int
    alignment: int  # a shard's feed-forward width is a multiple of this
    vocabulary_alignment: int = 1

    @property
    def _copies(self) -> int:
        """With more devices than KV heads, each KV head is copied and its query heads are split among the copies."""
        return max(1, self.devices // self.model.kv_heads)

    @property
    def kv_heads(self) -> int:
        return ceil_div(self.model.kv_heads, self.devices)

    @property
    def queries_per_kv_head(self) -> int:
        return ceil_div(self.model.heads // self.model.kv_heads, self._copies)

    @property
    def heads(self) -> int:
        return self.kv_heads * self.queries_per_kv_head

    @property
    def feed_forward(self) -> int:
        return round_up(ceil_div(self.model.feed_forward, self.devices), self.alignment)

    @property
    def vocabulary(self) -> int:
        return round_up(ceil_div(self.model.vocabulary, self.devices), self.vocabulary_alignment)

    def kv_heads_of(self, device: int) -> list[int]:
        return _window(device // self._copies, self.kv_heads, self.model.kv_heads)

    def heads_of(self, device: int) -> list[int]:
        group = self.model.heads // self.model.kv_heads
        members = _window(device % self._copies, self.queries_per_kv_head, group)
        return [
            PADDING if PADDING in (kv_head, member) else kv_head * group + member
            for kv_head in self.kv_heads_of(device)
            for member in members
        ]

    def units_of(self, device: int) -> list[int]:
        return _window(device, self.feed_forward, self.model.feed_forward)


def _window(number: int, size: int, total: int) -> list[int]:
    return [item if item < total else PADDING for item in range(number * size, (number + 1) * size)]


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    element: str

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * int(np.dtype(NUMPY_TYPES[self.element]).itemsize)


@dataclass(frozen=True)
class MatrixLayout:
    """A projection from `inputs` to `outputs`, as rows [N, K] or as panels [N / width, K, width]."""

    parts: tuple[str, ...]  # the checkpoint's projections that it stacks
    outputs: int
    inputs: int
    codec: Codec
    panel_width: int  # 0 for a matrix that is stored as rows
    has_bias: bool = False

    @property
    def name(self) -> str:
        return "_".join(self.parts)

    @property
    def padded_outputs(self) -> int:
        return round_up(self.outputs, self.panel_width or 1)

    @property
    def for_integer_products(self) -> bool:
        return self.codec in INTEGER_CODECS.values()

    @property
    def padded_inputs(self) -> int:
        return round_up(self.inputs, self.codec.block or (WHOLE_ROW_BLOCK if self.for_integer_products else 1))

    @property
    def block(self) -> int:
        return self.codec.block or self.padded_inputs

    @property
    def words_per_row(self) -> int:
        return self.padded_inputs // self.codec.group * self.codec.words_per_group

    @property
    def scales_per_row(self) -> int:
        return self.padded_inputs // self.block

    @property
    def arrays(self) -> dict[str, Array]:
        arrays = {"words": Array(self._shape(self.words_per_row), self.codec.word)}
        if self.codec.scale:
            arrays["scales"] = Array(self._shape(self.scales_per_row), self.codec.scale)
        if self.codec.transforms_inputs:
            arrays["balance"] = Array((self.padded_inputs,), "f32")
        if self.has_bias:
            arrays["bias"] = Array((self.padded_outputs,), "f32")
        return arrays

    def _shape(self, per_row: int) -> tuple[int, ...]:
        width = self.panel_width
        return (self.padded_outputs // width, per_row, width) if width else (self.outputs, per_row)


@dataclass(frozen=True)
class WeightLayout:
    model: Architecture
    dtype: str
    panel_width: int  # 0 keeps the rows as they are in the checkpoint
    fused_projections: bool
    devices: int
    tile: int = 1  # shards of the MLP and of the vocabulary are padded to a multiple of this
    for_integer_products: bool = False

    def _codec(self, dtype: str) -> Codec:
        return (INTEGER_CODECS if self.for_integer_products else CODECS)[dtype]

    @cached_property
    def sharding(self) -> Sharding:
        alignment = math.lcm(CODECS[self.dtype].block or 1, self.panel_width or 1, self.tile)
        return Sharding(self.model, self.devices, alignment, self.tile)

    @cached_property
    def layer_matrices(self) -> dict[str, MatrixLayout]:
        """The matrices of one layer, as each device holds them."""
        model, shard = self.model, self.sharding
        queries, keys = shard.heads * model.head_size, shard.kv_heads * model.head_size
        outputs = {"q": queries, "k": keys, "v": keys, "gate": shard.feed_forward, "up": shard.feed_forward}
        inputs = {"o": queries, "down": shard.feed_forward}
        stacks = ["q k v", "o", "gate up", "down"] if self.fused_projections else [*outputs, *inputs]
        matrices = [
            MatrixLayout(
                parts=parts,
                outputs=sum(outputs.get(part, model.hidden) for part in parts),
                inputs=inputs.get(parts[0], model.hidden),
                codec=self._codec(self.dtype),
                panel_width=self.panel_width,
                has_bias=parts[0] in model.biased,
            )
            for parts in (tuple(stack.split()) for stack in stacks)
        ]
        return {matrix.name: matrix for matrix in matrices}

    @property
    def head(self) -> MatrixLayout:
        return self._vocabulary_matrix("head", self.panel_width)

    @property
    def embedding(self) -> MatrixLayout:
        return self.head if self.model.tied_embedding else self._vocabulary_matrix("embedding", 0)

    def _vocabulary_matrix(self, name: str, panel_width: int) -> MatrixLayout:
        # Fewer than 8 bits in the embedding and the head cost much quality and save little memory.
        codec = self._codec("int8" if CODECS[self.dtype].scale else self.dtype)
        return MatrixLayout((name,), self.sharding.vocabulary, self.model.hidden, codec, panel_width)

    def layer_norms(self, device: int) -> dict[str, Array]:
        """The residual stream, and so its norms, live on device 0."""
        sizes = {"attention_norm": self.model.hidden, "mlp_norm": self.model.hidden} if device == 0 else {}
        if self.model.normalizes_heads:
            sizes |= {"q_norm": self.model.head_size, "k_norm": self.model.head_size}
        return {name: Array((size,), "f32") for name, size in sizes.items()}

    def layer_arrays(self, device: int) -> dict[str, Array]:
        return dict(_arrays_of(*self.layer_matrices.values())) | self.layer_norms(device)

    def outer_arrays(self, device: int) -> dict[str, Array]:
        """The arrays that a device holds outside the layers, such as the embedding."""
        norm = {"final_norm": Array((self.model.hidden,), "f32")} if device == 0 else {}
        return dict(_arrays_of(self.embedding, self.head)) | norm

    def size_bytes(self, device: int) -> int:
        outer = self.outer_arrays(device).values()
        layer_bytes = sum(array.size_bytes for array in self.layer_arrays(device).values())
        return self.model.layers * layer_bytes + sum(array.size_bytes for array in outer)


def _arrays_of(*matrices: MatrixLayout) -> Iterator[tuple[str, Array]]:
    for matrix in matrices:
        for kind, array in matrix.arrays.items():
            yield f"{matrix.name}.{kind}", array


def outer_key(device: int, name: str) -> str:
    """The archive's name for one of `outer_arrays`."""
    return f"device{device}.{name}"


def layer_key(layer: int, device: int, name: str) -> str:
    """The archive's name for one of `layer_arrays`."""
    return f"layer{layer}.device{device}.{name}"
