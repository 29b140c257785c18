"""Norms and projections as vector code for CPUs, over weights in panels. One kernel serves any batch."""

from collections.abc import Mapping
from dataclasses import dataclass

from compile_backends.iree.kernels.cpu.float_product import FloatProduct
from compile_backends.iree.kernels.cpu.integer_product import IntegerProduct
from compile_backends.iree.kernels.cpu.panel_work import CACHE_LINE, PanelWork, inverse_rms
from compile_backends.iree.kernels.operands import Matrix, silu
from compile_backends.iree.mlir.buffers import Buffer
from compile_backends.iree.mlir.control import loop, thread_count, workgroup_count
from compile_backends.iree.mlir.module import Module, Workgroup
from compile_backends.iree.mlir.tensors import Tensor
from compile_backends.iree.mlir.values import (
    F32,
    I32,
    Index,
    Value,
    as_index,
    constant,
    lane_numbers,
    maximum,
    minimum,
    select,
    shuffle,
)
from compile_backends.iree.model.plan import VectorPlan
from compile_backends.iree.weights.layout import MatrixLayout
from search_spaces.arithmetic import largest_divisor

_NORM_ROWS = 32

# A workgroup's rows share one reading of the weights, and should stay in the L2 cache meanwhile.
_INPUT_BYTES = 512 << 10
_FEWEST_ROWS, _MOST_ROWS = 48, 256
_VALUE_BYTES = {"fp32": 4, "int16": 2, "int8": 1}
# More workgroups balance the load better, but each one prepares its rows of the input again.
_WORKGROUPS_PER_THREAD = 4
_LEAST_OUTPUTS = 1024  # of a workgroup, unless a thread would otherwise be idle


def input_row_bytes(matrix: MatrixLayout, plan: VectorPlan) -> int:
    return matrix.padded_inputs * _VALUE_BYTES[plan.activations]


def workgroup_rows(matrix: MatrixLayout, plan: VectorPlan) -> int:
    rows = min(max(_INPUT_BYTES // input_row_bytes(matrix, plan), _FEWEST_ROWS), _MOST_ROWS)
    return rows // plan.tile_rows * plan.tile_rows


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


@dataclass(frozen=True)
class Projection:
    """A workgroup prepares some rows of the input, and multiplies them by a range of panels, one after another."""

    matrix: MatrixLayout
    plan: VectorPlan
    epsilon: float | None  # set if the kernel also does the RMS norm before it, which saves a dispatch

    @property
    def gated(self) -> bool:
        return self.matrix.name == "gate_up"

    @property
    def outputs(self) -> int:
        return self.matrix.outputs // 2 if self.gated else self.matrix.outputs

    @property
    def _most_rows(self) -> int:
        return workgroup_rows(self.matrix, self.plan)

    @property
    def _panels(self) -> int:
        return self.matrix.padded_outputs // self.matrix.panel_width

    def grid(self, shapes: Mapping[str, tuple[Index, ...]]) -> tuple[Index, ...]:
        row_groups = (as_index(shapes["x"][0]) + (self._most_rows - 1)) // self._most_rows
        threads = thread_count()
        in_whole_rounds = (row_groups + threads - 1) // threads * threads
        row_groups = select(row_groups > threads, in_whole_rounds, row_groups)
        rounds = minimum(maximum(as_index(self.matrix.outputs // _LEAST_OUTPUTS) // threads, 1), _WORKGROUPS_PER_THREAD)
        parts = minimum(threads * rounds, threads * _WORKGROUPS_PER_THREAD // maximum(row_groups, 1))
        return minimum(maximum(parts, 1), self._panels), row_groups

    def run(self, group: Workgroup) -> None:
        (part, row_group), parts = group.place, workgroup_count(0)
        most, width = self._most_rows, self.matrix.panel_width
        all_rows, tile = as_index(group.shapes["x"][0]), self.plan.tile_rows
        tiles = (all_rows + (tile - 1)) // tile  # they are dealt out evenly, so that the threads finish together
        first_row, end = (minimum(n * tiles // workgroup_count(1) * tile, all_rows) for n in (row_group, row_group + 1))
        rows, sums = end - first_row, Buffer.on_stack(most * width, F32)
        work = PanelWork(group, self.matrix, first_row, rows, most, tile, self.epsilon, sums)
        first_panel = part * self._panels // parts
        work.prefetch_start(first_panel)
        product = IntegerProduct(work, self.plan) if self.matrix.for_integer_products else FloatProduct(work)
        for panel in loop(first_panel, (part + 1) * self._panels // parts):
            for row in loop(0, rows):
                sums.store(row * width, constant(0, F32.times(width)))
                self._prefetch_outputs(group.buffers, panel, first_row + row)
            factor = product.add_to_sums(panel)
            for row in loop(0, rows):
                self._finish(group.buffers, panel, work.first_row + row, sums.load(row * width, width) * factor)

    def _prefetch_outputs(self, buffers: Mapping[str, Buffer], panel: Value, row: Value) -> None:
        """The rows lie too far apart for the CPU to foresee."""
        lanes = self.matrix.panel_width // (2 if self.gated else 1)
        for buffer in filter(None, map(buffers.get, ("result", "onto"))):
            for offset in range(0, lanes, CACHE_LINE * 8 // F32.bits):
                buffer.prefetch(row * self.outputs + panel * lanes + offset)

    def _finish(self, buffers: Mapping[str, Buffer], panel: Value, row: Value, value: Value) -> None:
        """Adds the bias, gates, adds the residual, and stores."""
        lanes = self.matrix.panel_width
        if self.matrix.has_bias:
            value = value + buffers["bias"].load(panel * lanes, lanes)
        if self.gated:
            lanes //= 2
            value = silu(shuffle(value, value, range(lanes))) * shuffle(value, value, range(lanes, 2 * lanes))
        column = panel * lanes
        mask = lane_numbers(lanes) < (self.outputs - column).to(I32) if self.outputs % lanes else None
        at = row * self.outputs + column
        if onto := buffers.get("onto"):
            value = value + onto.load(at, lanes, mask)
        buffers["result"].store(at, value, mask)
