"""The buffers that a GPU module allocates on device 0 in each call. `benchmarks/memory/gpu.py` checks them.

IREE packs a call's intermediate tensors into one scratch buffer, and reuses a place only for a tensor of the same size.
No buffer holds unpacked weights, and only plain attention copies from the KV cache.

The driver's own share has not been measured. For NVIDIA it is taken as 540 MiB, because vLLM's logs show 0.51 GiB for a
bare CUDA context on an H100. For AMD, 600 MiB is assumed. IREE's HIP driver keeps each freed buffer for another of the
same size, so the runtime releases them whenever a call's shape changes. With `layers: shared` that driver may also hold
the output of every layer at once, which the high end of the estimate allows for.
"""

from compile_backends.iree.memory.buffers import F32_BYTES, Step, packed
from compile_backends.iree.model.plan import MATRIX_SIDE, QUERY_TILE, ROW_TILE, ModulePlan
from compile_backends.iree.weights.codecs import FLOAT8
from compile_backends.iree.weights.layout import Array
from search_spaces.arithmetic import ceil_div, round_up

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
