"""Norms and projections as vector code for CPUs. One kernel serves any batch."""

from collections.abc import Mapping
from dataclasses import dataclass

from compile_backends.iree.kernels.cpu.panel_work import inverse_rms
from compile_backends.iree.kernels.cpu.projection import Projection
from compile_backends.iree.kernels.cpu.vector_plan import VectorPlan
from compile_backends.iree.kernels.operands import Matrix
from compile_backends.iree.mlir.control import loop
from compile_backends.iree.mlir.module import Module, Workgroup
from compile_backends.iree.mlir.tensors import Tensor
from compile_backends.iree.mlir.values import F32, Index, minimum
from search_spaces.arithmetic import largest_divisor

_NORM_ROWS = 32


@dataclass(frozen=True)
class Normalized(Tensor):
    """The result of a norm. A projection redoes the norm from its source, and the compiler drops an unused result."""

    source: Tensor
    weight: Tensor

    def moved(self, source: int, device: int) -> Tensor:
        return self if source == device else Tensor(self.name, self.shape, self.element).moved(source, device)


@dataclass(frozen=True)
class PanelLinear:
    module: Module
    plan: VectorPlan
    epsilon: float

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        result = Tensor.planned(x.shape, F32)
        self.module.launch(Norm(x.width, self.epsilon), {"x": x, "weight": weight}, writes=result)
        return Normalized(result.name, result.shape, result.element, x, weight)

    def project(self, x: Tensor, matrix: Matrix, onto: Tensor | None = None) -> Tensor:
        inputs = {"x": x.source, "norm": x.weight} if isinstance(x, Normalized) else {"x": x}
        kernel = Projection(matrix.layout, self.plan, self.epsilon if "norm" in inputs else None)
        reads = inputs | matrix.arrays | ({"onto": onto} if onto else {})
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
            factor = inverse_rms(x, row * self.width, self.width, self.epsilon)
            for column in loop(0, self.width, lanes):
                at = row * self.width + column
                result.store(at, x.load(at, lanes) * factor * weight.load(column, lanes))
