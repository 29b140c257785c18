"""Norms and projections as vector code for CPUs. One kernel serves any batch."""

from collections.abc import Mapping
from dataclasses import dataclass

from compile_backends.toolchains.iree.kernels.operands import Matrix
from compile_backends.toolchains.iree.kernels.projection import Projection
from compile_backends.toolchains.iree.kernels.vector_plan import VectorPlan
from compile_backends.toolchains.iree.mlir.control import loop
from compile_backends.toolchains.iree.mlir.module import Module, Workgroup
from compile_backends.toolchains.iree.mlir.tensors import Tensor
from compile_backends.toolchains.iree.mlir.values import F32, Index, constant, fma, lane_sum, minimum, sqrt
from search_spaces.common.arithmetic import largest_divisor

_NORM_ROWS = 32


@dataclass(frozen=True)
class PanelLinear:
    module: Module
    plan: VectorPlan
    epsilon: float

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        result = Tensor.planned(x.shape, F32)
        return self.module.launch(Norm(x.width, self.epsilon), {"x": x, "weight": weight}, writes=result)["result"]

    def project(self, x: Tensor, matrix: Matrix, onto: Tensor | None = None) -> Tensor:
        kernel = Projection(matrix.layout, self.plan.tile_rows)
        reads = {"x": matrix.padded_input(x), **matrix.arrays} | ({"onto": onto} if onto else {})
        return self.module.launch(kernel, reads, writes=Tensor.planned((x.shape[0], kernel.outputs), F32))["result"]

    def gate(self, x: Tensor, *matrices: Matrix) -> Tensor:
        (gate_up,) = matrices
        return self.project(x, gate_up)


@dataclass(frozen=True)
class Norm:
    width: int
    epsilon: float

    def grid(self, shapes: Mapping[str, tuple[Index, ...]]) -> tuple[Index, ...]:
        return ((shapes["x"][0] + (_NORM_ROWS - 1)) // _NORM_ROWS,)

    def run(self, group: Workgroup) -> None:
        x, weight, result = (group.buffers[name] for name in ("x", "weight", "result"))
        lanes, first = largest_divisor(self.width, 32), group.place[0] * _NORM_ROWS
        for row in loop(first, minimum(first + _NORM_ROWS, group.shapes["x"][0])):
            squares = [constant(0, F32.times(lanes))]
            for column in loop(0, self.width, lanes, carry=squares):
                values = x.load(row * self.width + column, lanes)
                squares[0] = fma(values, values, squares[0])
            factor = constant(1, F32) / sqrt(lane_sum(squares[0]) / self.width + self.epsilon)
            for column in loop(0, self.width, lanes):
                at = row * self.width + column
                result.store(at, x.load(at, lanes) * factor * weight.load(column, lanes))
