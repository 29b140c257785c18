"""The sizes of the buffers that a module for a CPU needs in one call.

IREE packs the intermediate tensors of a call into one scratch buffer. Their sizes are known only at run time, so it
reuses a place only for a tensor of the same width: each width costs as many places as are ever live at once. The
tensors listed here are those that the compiler does not fuse away; `iree-compile --compile-to=stream` shows them.
"""

import functools
import operator
from collections import Counter
from typing import NamedTuple

from compile_backends.iree.model.plan import ModulePlan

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
