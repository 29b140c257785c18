"""One decoder layer, sharded over devices. The residual stream lives on device 0."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compile_backends.iree.kernels.operands import Attention, ColumnSlice, Linear, Matrix
from compile_backends.iree.mlir.module import Tensors
from compile_backends.iree.mlir.tensors import Tensor
from compile_backends.iree.weights.layout import WeightLayout


@dataclass(frozen=True)
class Layer:
    layout: WeightLayout
    linear: Linear
    attention: Attention
    window: int | None
    shards: Sequence[Tensors]  # what each device holds: weights, cache planes and the step's inputs

    def __call__(self, x: Tensor) -> Tensor:
        x = x + self._attention(self._norm(x, "attention_norm"))
        return x + self._mlp(self._norm(x, "mlp_norm"))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return self.linear.norm(x, self.shards[0][name])

    def _attention(self, x: Tensor) -> ShardedOutput:
        heads = [self.attention.attend(*self._qkv(x, held), held, self.window) for x, held in self._on_each_device(x)]
        return self._output("o", heads)

    def _mlp(self, x: Tensor) -> ShardedOutput:
        names = ["gate_up"] if self.layout.fused_projections else ["gate", "up"]
        units = [self.linear.gate(x, *(self._matrix(held, n) for n in names)) for x, held in self._on_each_device(x)]
        return self._output("down", units)

    def _qkv(self, x: Tensor, held: Tensors) -> tuple[ColumnSlice, ColumnSlice, ColumnSlice]:
        if not self.layout.fused_projections:
            q, k, v = (ColumnSlice(self.linear.project(x, self._matrix(held, name))) for name in "qkv")
            return q, k, v
        shard, size = self.layout.sharding, self.layout.model.head_size
        qkv = self.linear.project(x, self._matrix(held, "q_k_v"))
        return (
            ColumnSlice(qkv),
            ColumnSlice(qkv, shard.heads * size),
            ColumnSlice(qkv, (shard.heads + shard.kv_heads) * size),
        )

    def _on_each_device(self, x: Tensor) -> list[tuple[Tensor, Tensors]]:
        return [(x.moved(0, device), held) for device, held in enumerate(self.shards)]

    def _matrix(self, held: Tensors, name: str) -> Matrix:
        return Matrix.among(held, self.layout.layer_matrices[name])

    def _output(self, name: str, inputs: Sequence[Tensor]) -> ShardedOutput:
        return ShardedOutput(self.linear, inputs, [self._matrix(held, name) for held in self.shards])


@dataclass(frozen=True)
class ShardedOutput:
    """A block's last projection, put off until it is added: the addition is fused in, and sums over devices."""

    linear: Linear
    inputs: Sequence[Tensor]
    matrices: Sequence[Matrix]

    def __radd__(self, residual: Tensor) -> Tensor:
        total = self.linear.project(self.inputs[0], self.matrices[0], onto=residual)
        for device in range(1, len(self.inputs)):
            total = total + self.linear.project(self.inputs[device], self.matrices[device]).moved(device, 0)
        return total
