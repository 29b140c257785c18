"""The operands and interfaces that both implementations of the decoder's operations share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from compile_backends.iree.mlir.module import Tensors
from compile_backends.iree.mlir.tensors import Tensor, tabulate
from compile_backends.iree.mlir.values import Value, exp, minimum, select
from compile_backends.iree.weights.layout import MatrixLayout

HIDDEN_SCORE = -1e30  # finite, so that subtracting the maximum never gives NaN


@dataclass(frozen=True)
class Matrix:
    layout: MatrixLayout
    arrays: Tensors

    @staticmethod
    def among(tensors: Tensors, layout: MatrixLayout) -> Matrix:
        return Matrix(layout, {kind: tensors[f"{layout.name}.{kind}"] for kind in layout.arrays})

    def padded_input(self, x: Tensor) -> Tensor:
        """Pads `x` with zeros to a whole number of quantization blocks."""
        if x.width == self.layout.padded_inputs:
            return x
        return tabulate(
            (x.shape[0], self.layout.padded_inputs),
            lambda row, k: select(k < x.width, x[row, minimum(k, x.width - 1)], 0),
        )


@dataclass(frozen=True)
class ColumnSlice:
    """The columns of a tensor from `start` on: one part of a fused projection, without a copy."""

    tensor: Tensor
    start: int = 0


class Linear(Protocol):
    """Norms and projections of a [tokens, features] tensor."""

    def norm(self, x: Tensor, weight: Tensor) -> Tensor: ...

    def project(self, x: Tensor, matrix: Matrix, onto: Tensor | None = None) -> Tensor:
        """`x @ matrix.T + bias + onto`."""

    def gate(self, x: Tensor, *matrices: Matrix) -> Tensor:
        """`silu(gate(x)) * up(x)`, given two matrices or one that holds both."""


class Attention(Protocol):
    def attend(self, q: ColumnSlice, k: ColumnSlice, v: ColumnSlice, held: Tensors, window: int | None) -> Tensor:
        """Rotates, adds the new tokens to the cache, and attends.

        `held` has the step's inputs, the head norms and the cache planes, which are replaced by their updates.
        """


def silu(x: Value) -> Value:
    return x / (exp(-x) + 1)
