"""The sizes of the buffers that a module needs in one call, on a CPU and on a GPU.

On a GPU, IREE packs a call's intermediate tensors into one scratch buffer, and reuses a place only for a tensor of the
same size. No buffer holds unpacked weights, and only plain attention copies from the KV cache. The sizes are those of
device 0, and `benchmarks/memory/gpu.py` checks them.

The driver's own share has not been measured. For NVIDIA it is taken as 540 MiB, because vLLM's logs show 0.51 GiB for a
bare CUDA context on an H100. For AMD, 600 MiB is assumed. IREE's HIP driver keeps each freed buffer for another of the
same size, so the runtime releases them whenever a call's shape changes. With `layers: shared` that driver may also hold
the output of every layer at once, which the high end of the estimate allows for.
"""

import functools
import operator
from collections import Counter
from typing import NamedTuple

from compile_backends.iree.model.plan import MATRIX_SIDE, QUERY_TILE, ROW_TILE, ModulePlan
from compile_backends.iree.weights.codecs import FLOAT8
from compile_backends.iree.weights.layout import Array
from search_spaces.arithmetic import ceil_div, round_up

F32_BYTES = 4


class Step(NamedTuple):
    """The shape of a call of `prefill` or `decode`."""

    sequences: int
    length: int  # new tokens of each sequence, with padding
    context: int  # cached tokens of each sequence after the call, in whole pages

    @property
    def tokens(self) -> int:
        return self.sequences * self.length


class Buffers:
    """All sizes are bytes on one device."""

    def __init__(self, plan: ModulePlan) -> None:
        self.plan, layout = plan, plan.weights
        model, shard = layout.model, layout.sharding
        self._queries, self._keys = shard.heads * model.head_size, shard.kv_heads * model.head_size
        self.hidden_row = model.hidden * F32_BYTES
        self.logits_row = model.vocabulary * F32_BYTES
        self.units_row = shard.feed_forward * F32_BYTES
        self.logits_shard_row = shard.vocabulary * F32_BYTES
        # Generated attention converts the new keys and values to the cache's format before it stores them.
        self._converted_row = 0 if plan.kv_dtype == "fp32" else 2 * plan.cache_planes["keys"].size_bytes
        # Generated code unpacks whole matrices before it multiplies. Our kernels unpack on the stack.
        unpacks = not layout.panel_width and layout.layer_matrices["down"].codec.block
        unpacked_row = model.hidden * F32_BYTES if unpacks else 0
        self._unpacked_attention = (self._queries + 2 * self._keys) * unpacked_row
        self._unpacked_mlp = 2 * shard.feed_forward * unpacked_row

        hidden, (projected, attending), units = model.hidden, self._attention_moments(), self._mlp_tensors()
        self._attention_row = _packed_row(projected, attending, [self._queries, hidden])
        self._mlp_row = _packed_row(units, [hidden])
        residual = [] if plan.shared_layer else [hidden]  # a shared layer's input is a buffer of its own
        self._layer_row = _packed_row(
            [*residual, hidden, *projected],
            [*residual, *attending],
            [*residual, self._queries, hidden],
            [hidden, hidden, *units],
        )

    def layer(self, step: Step) -> int:
        """The scratch buffer of the layers, where one device computes them."""
        return step.tokens * self._layer_row + self._gathered_attention(step) + self._unpacked_mlp

    def attention(self, step: Step) -> int:
        """The scratch buffer of a device's share of attention."""
        return step.tokens * self._attention_row + self._gathered_attention(step) + self._unpacked_attention

    def mlp(self, step: Step) -> int:
        """The scratch buffer of a device's share of the MLP."""
        return step.tokens * self._mlp_row + self._unpacked_mlp

    def scores(self, step: Step) -> int:
        """Only plain attention stores its scores."""
        heads = self.plan.weights.sharding.heads if self.plan.attention == "plain" else 0
        return step.tokens * step.context * heads * F32_BYTES

    def _attention_moments(self) -> tuple[list[int], list[int]]:
        """The widths of the tensors that are live after the projections, and of those during attention."""
        queries, keys = self._queries, self._keys
        projected = [queries + 2 * keys] if self.plan.weights.fused_projections else [queries, keys, keys]
        if self.plan.attention == "paged":
            return projected, [projected[0], queries]
        # The queries and the keys are held before and after their rotation.
        return projected, [queries, queries, keys, keys, projected[-1]]

    def _mlp_tensors(self) -> list[int]:
        layout, units = self.plan.weights, self.plan.weights.sharding.feed_forward
        if layout.panel_width:  # our kernel stores only the product of gate and up
            return [units]
        return [2 * units, units] if layout.fused_projections else [units, units]

    def _gathered_attention(self, step: Step) -> int:
        """What generated attention needs besides its projections. Paged attention reads the cache in place."""
        plan = self.plan
        if plan.attention == "paged":
            return 0
        gathered = 2 * step.sequences * step.context * self._keys * F32_BYTES
        by_head = step.tokens * self._queries * F32_BYTES  # the queries or the result, transposed
        converted = step.tokens * self._converted_row
        if plan.attention == "plain":
            return gathered + converted + 2 * by_head + 3 * self.scores(step)
        return gathered + converted + by_head + step.tokens * step.context  # the mask has a byte for each score


def _packed_row(*moments: list[int]) -> int:
    """The bytes for each token of a scratch buffer, given the widths of the tensors that are live at each moment."""
    return F32_BYTES * packed(*moments)


def packed(*moments: list[int]) -> int:
    """The sum of the places that are needed, given the sizes that are live at each moment."""
    return sum(functools.reduce(operator.or_, map(Counter, moments)).elements())


_I32_BYTES = 4


class GpuBuffers:
    """All sizes are bytes. A name that ends in `row` is for one token."""

    def __init__(self, plan: ModulePlan) -> None:
        self.plan, self._model, self._shard = plan, plan.weights.model, plan.weights.sharding
        self._operand = Array((), plan.operand).size_bytes
        self.residual_row = self._model.hidden * F32_BYTES
        self.hidden_row = self._model.hidden * self._operand  # after a norm
        self.logits_row = self._model.vocabulary * self._operand
        self.units_row = self._shard.feed_forward * self._operand

    def prefill(self, step: Step) -> int:
        rows = round_up(step.tokens, ROW_TILE)
        tiles = rows // QUERY_TILE
        plain = self.scores(step) * (F32_BYTES + self._operand) // F32_BYTES  # the scores, and their softmax
        values = (
            tiles * step.context * self._shard.kv_heads * self.plan.cached_head_size * self._operand if plain else 0
        )
        return rows * self._layers_row() + self._blocks(tiles, step.context) + plain + values

    def scores(self, step: Step) -> int:
        """Only plain attention stores its scores."""
        heads = self._shard.heads if self.plan.attention == "plain" else 0
        return round_up(step.tokens, ROW_TILE) * step.context * heads * F32_BYTES

    def decode(self, sequences: int, context: int, buckets: int) -> int:
        """Each bucket of each sequence has its own copy of the queries, and its own result."""
        rows = self.plan.decode_batch or sequences
        queries = self._shard.kv_heads * round_up(self._shard.queries_per_kv_head, MATRIX_SIDE)
        bucket = queries * (self.plan.cached_head_size * (self._operand + F32_BYTES) + 2 * F32_BYTES)
        layers, head = rows * self._layers_row() + sequences * buckets * bucket, rows * self._head_row()
        is_one_buffer = not self.plan.shared_layer and self.plan.weights.devices == 1
        return (layers + head if is_one_buffer else max(layers, head)) + self._blocks(sequences, context)

    def logits(self, rows: int) -> int:
        return round_up(rows, ROW_TILE) * (self.hidden_row + self._head_row())

    def _head_row(self) -> int:
        """Shards of the vocabulary, or a padded one, are copied into the result."""
        shards = self.plan.weights.devices * self._shard.vocabulary * self._operand
        return self.logits_row + (0 if self._shard.vocabulary == self._model.vocabulary else shards)

    def _blocks(self, tiles: int, context: int) -> int:
        """The table of where each tile's context lies, with a copy for each other device."""
        plan, entry = self.plan, self.plan.weights.devices * _I32_BYTES
        if plan.context_block == plan.page_size:
            return tiles * ceil_div(context, plan.page_size) * entry
        scales = plan.cache_planes.get("keys_scales")  # with such pages, the scales of keys and values are gathered
        return tiles * context * (entry + (2 * scales.size_bytes if scales else 0))

    def _layers_row(self) -> int:
        layout, residual, hidden, units = self.plan.weights, self.residual_row, self.hidden_row, self.units_row
        head_row = self._model.head_size * self._operand
        queries, keys = self._shard.heads * head_row, self._shard.kv_heads * head_row
        projected = [queries + 2 * keys] if layout.fused_projections else [queries, keys, keys]
        mlp = [2 * units, units] if layout.fused_projections else [units, units]
        other = self._conversions_row() + layout.devices * self._model.head_size * F32_BYTES  # with the rotations
        if layout.devices > 1:  # each other device is sent the normed input, and returns its share of the output
            traffic = (layout.devices - 1) * (hidden + residual)
            return 4 * residual + hidden + traffic + sum(mlp) + other
        normed = [queries, keys] if self._model.normalizes_heads else []
        if self.plan.shared_layer:  # the embedding, the layer's input and its output are buffers of their own
            attention = [*projected, *normed, keys, queries, *([queries] if layout.fused_projections else [])]
            return 4 * residual + hidden + sum(attention) + sum(mlp) + other
        moments = [hidden, *projected], [*projected, keys, queries, *normed], [hidden, *mlp]
        return hidden + 2 * residual + queries + packed(*moments) + other

    def _conversions_row(self) -> int:
        """The inputs of fp8 products, padded heads, and the new keys and values in the cache's format."""
        plan, shard, model = self.plan, self._shard, self._model
        inputs = (
            {model.hidden, shard.heads * model.head_size, shard.feed_forward} if plan.weights.dtype in FLOAT8 else ()
        )
        cached = plan.cache_planes["keys"]
        is_padded = plan.cached_head_size != model.head_size
        padded = 2 * (shard.heads + shard.kv_heads) * plan.cached_head_size * self._operand if is_padded else 0
        return sum(inputs) + padded + (0 if cached.element == plan.operand else cached.size_bytes)
