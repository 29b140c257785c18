"""Turns a tile into rules for the dispatches of a module. The loops are those of `kernels/gpu`."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from compile_backends.iree.model.plan import MATRIX_SIDE, QUERY_TILE, ROW_TILE, ModulePlan
from compile_backends.iree.targets import compiled_architecture
from compile_backends.iree.tuning.spec_text import DYNAMIC, TilingRule, is_attention, is_contraction, lowering_config
from compile_backends.iree.weights.codecs import FLOAT8
from compile_backends.iree.weights.layout import MatrixLayout
from compile_backends.plugin import Device
from search_spaces.units import format_size

_ROW_PADDING_BYTES = 8  # the compiler adds them to each row of a tile in shared memory, against bank conflicts
_MOST_THREADS = 1024
_VECTOR = 8  # the inputs that a thread of a matrix-vector product loads at once
_PREFETCH = "gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>"
_FLUSH_DENORMALS = 'iree_codegen.denormal_fp_math_f32 = #iree_codegen.denormal_fp_math<"preserve-sign">'


@dataclass(frozen=True)
class Instruction:
    """A matrix instruction that sums in fp32."""

    name: str
    rows: int
    outputs: int
    depth: int


@dataclass(frozen=True)
class Hardware:
    subgroup_size: int  # the threads of a wavefront or a warp
    registers: int  # the most that one thread can have
    shared_bytes: int  # the most that one workgroup can have
    instructions: dict[str, Instruction]  # by the type of their operands


def _amd(shared_kib: int, **depths: int) -> Hardware:
    instructions = {e: Instruction(f"MFMA_F32_16x16x{k}_{e.upper()}", 16, 16, k) for e, k in depths.items()}
    return Hardware(64, 512, shared_kib * 1024, instructions)


def _nvidia(shared_kib: int, **depths: int) -> Hardware:
    instructions = {e: Instruction(f"NV_MMA_SYNC_F32_16x8x{k}_{e.upper()}", 16, 8, k) for e, k in depths.items()}
    return Hardware(32, 255, shared_kib * 1024, instructions)


_HARDWARE = {
    "gfx90a": _amd(64, f16=16, bf16=8, f32=4),
    "gfx942": _amd(64, f16=16, bf16=16, f32=4, f8E4M3FNUZ=32),
    "gfx950": _amd(160, f16=16, bf16=16, f32=4, f8E4M3FN=32),
    "sm_80": _nvidia(163, f16=16, bf16=16),
    "sm_86": _nvidia(99, f16=16, bf16=16),  # IREE allows as much as on sm_80, which these GPUs do not have
    "sm_89": _nvidia(99, f16=16, bf16=16, f8E4M3FN=32),
    "sm_120": _nvidia(99, f16=16, bf16=16, f8E4M3FN=32),
}


def hardware_of(device: Device, dtype: str | None = None) -> Hardware | None:
    """None for a device for which we write no tuning specs."""
    return _HARDWARE.get(compiled_architecture(device, dtype))


class IllegalTileError(Exception):
    """Its message continues a sentence that starts with the knob and its value."""


@dataclass(frozen=True)
class Tiling:
    """A tile's `rows` are tokens, its `outputs` are rows of the weights, and its `depth` is the inputs of one step."""

    plan: ModulePlan
    hardware: Hardware

    def prefill(self, rows: int, outputs: int, depth: int, *, subgroups: int) -> Iterator[TilingRule]:
        if rows > ROW_TILE:
            raise IllegalTileError(f"has more rows than the {ROW_TILE} that prefill pads its tokens to")
        loops = [DYNAMIC, ROW_TILE]
        return self._for_each(outputs, depth, lambda m: self._product(m, loops, rows, outputs, depth, subgroups))

    def decode(self, outputs: int, depth: int, *, subgroups: int) -> Iterator[TilingRule]:
        """A tile takes as much of the batch as it can, so that the weights are read as few times as possible."""
        batch = self.plan.decode_batch or 0
        even = [rows for rows in range(MATRIX_SIDE, ROW_TILE + 1, MATRIX_SIDE) if batch % rows == 0]

        def rule(matrix: MatrixLayout) -> TilingRule:
            room = self.hardware.shared_bytes // _row_bytes(depth, self._element(matrix)) - outputs
            rows = max((rows for rows in even if rows <= room), default=MATRIX_SIDE)
            return self._product(matrix, [batch], rows, outputs, depth, subgroups)

        return self._for_each(outputs, depth, rule)

    def _product(
        self, matrix: MatrixLayout, loops: list[int], rows: int, outputs: int, depth: int, most: int
    ) -> TilingRule:
        """`loops` are the sizes of the loops over the rows, and `most` limits the subgroups."""
        instruction = self._instruction(element := self._element(matrix))
        if rows % instruction.rows or outputs % instruction.outputs or depth % instruction.depth:
            raise IllegalTileError(f"is smaller than the matrix instruction, {instruction.name}")
        self._check_shared_memory((rows + outputs) * _row_bytes(depth, element))
        down, across = _split(rows, outputs, instruction, most)
        self._check_registers(rows * outputs // (down * across * self.hardware.subgroup_size))
        inputs = [matrix.scales_per_row, matrix.block] if matrix.codec.block else [matrix.inputs]
        outer, untiled, inner = len(loops) - 1, [0] * len(inputs), min(depth, inputs[-1])
        shares = [rows // down // instruction.rows, outputs // across // instruction.outputs]
        lowering = {
            "mma_kind": f"#iree_gpu.mma_layout<{instruction.name}>",
            "promote_operands": [0, 1],
            "workgroup": [*[1] * outer, rows, outputs, *untiled],
            "subgroup": [*[0] * outer, *shares, *untiled],  # this and the next count instructions, not elements
            "reduction": [*[0] * outer, 0, 0, *[depth // inner, inner // instruction.depth][-len(inputs) :]],
        }
        conditions = is_contraction(element, loops, matrix.outputs, inputs)
        return TilingRule(conditions, "TileAndFuse", down * across, lowering, _PREFETCH)

    def matrix_vector(self, outputs: int, depth: int) -> Iterator[TilingRule]:
        lanes = self.hardware.subgroup_size
        if not lanes * _VECTOR <= depth <= _MOST_THREADS * _VECTOR:
            raise IllegalTileError(f"needs a depth from {lanes * _VECTOR} to {_MOST_THREADS * _VECTOR}")
        self._check_registers(outputs * _VECTOR)
        subgroups = depth // _VECTOR // lanes
        lowering = {
            "workgroup": [1, outputs, 0],
            "partial_reduction": [0, 0, depth],
            "thread": [0, 0, _VECTOR],
            "lane_basis": [[1, 1, lanes], [0, 1, 2]],
            "subgroup_basis": [[1, 1, subgroups], [0, 1, 2]],
        }

        def rule(matrix: MatrixLayout) -> TilingRule:
            conditions = is_contraction(self._element(matrix), [1], matrix.outputs, [matrix.inputs])
            return TilingRule(conditions, "VectorDistribute", subgroups, lowering)

        return self._for_each(outputs, depth, rule)

    def attention(self, rows: int) -> Iterator[TilingRule]:
        """A workgroup computes whole heads. IREE's own tile has a part of one, and so computes each score again."""
        size, block = self.plan.cached_head_size, self.plan.context_block
        group = self.plan.weights.sharding.queries_per_kv_head
        if block != self.plan.page_size:  # IREE fails to compile such a tile if each token is fetched by itself
            raise IllegalTileError(f"needs a block_seq_stride that is a multiple of {MATRIX_SIDE}")
        heads = math.gcd(rows // QUERY_TILE, group)  # a power of two, or IREE cannot share the loads among the threads
        step = QUERY_TILE if block % QUERY_TILE == 0 else MATRIX_SIDE  # cached tokens
        self._check_shared_memory((heads * QUERY_TILE + 2 * step) * _row_bytes(size, self.plan.operand))
        queries, subgroups = [heads, QUERY_TILE], [heads, 1 if heads > 2 else 2]
        yield self._attention((5, 5, 4), [1, 1, *queries], [1, 1, *subgroups], step)
        # With unrolled layers the compiler knows that prefill's tiles come in fours, and splits their loop in two.
        yield self._attention((6, 6, 5), [1, 1, 1, *queries], [1, 1, 1, *subgroups], step)
        yield self._attention((5, 6, 4), [1, 1, 1, MATRIX_SIDE], [1, 1, 1, 1], step)  # decode

    def _attention(self, ranks: tuple[int, ...], queries: list[int], subgroups: list[int], step: int) -> TilingRule:
        """After the loops over the queries come those over the values' features, the keys', the blocks and a block."""
        name, outer = self._instruction(self.plan.operand).name, len(queries)
        # AMD's instructions give the scores in the layout that the second product takes only if they are transposed.
        kind = f"#iree_gpu.mma_layout<{name}{', col_major = true' * name.startswith('MFMA')}>"

        def product(promoted: list[int], features: int) -> str:
            basis = [[*subgroups, 1, 1, 1, 1], [*range(outer), features, outer + 2, outer + 3]]
            config = lowering_config({"mma_kind": kind, "promote_operands": promoted, "subgroup_basis": basis})
            return f"{{lowering_config = {config}}}"

        lowering = {
            "promote_operands": [0, 1, 2],
            "workgroup": [*queries, self.plan.cached_head_size, 0, 0, 0],
            "reduction": [*[0] * outer, 0, 0, 1, step],
        }
        products = f"{{qk_attrs = {product([0, 1], outer + 1)}, pv_attrs = {product([1], outer)}}}"
        conditions, attributes = is_attention(self.plan.operand, ranks), {"decomposition_config": products}
        return TilingRule(conditions, "VectorDistribute", math.prod(subgroups), lowering, _FLUSH_DENORMALS, attributes)

    def _element(self, matrix: MatrixLayout) -> str:
        """The type of a projection's operands."""
        return FLOAT8[matrix.codec.name].element if matrix.codec.name in FLOAT8 else self.plan.operand

    def _instruction(self, element: str) -> Instruction:
        if element not in self.hardware.instructions:
            raise IllegalTileError(f"needs a matrix instruction for {element}, and IREE has none for this GPU")
        return self.hardware.instructions[element]

    def _for_each(self, outputs: int, depth: int, rule: Callable[[MatrixLayout], TilingRule]) -> Iterator[TilingRule]:
        """The rules for the matrices that the tile divides. The others keep the compiler's own tile."""
        head, layer = self.plan.weights.head, self.plan.weights.layer_matrices.values()
        divided = [m for m in (*layer, head) if m.outputs % outputs == 0 and m.padded_inputs % depth == 0]
        if divided in ([], [head]):
            shapes = ", ".join(dict.fromkeys(f"{matrix.outputs}x{matrix.padded_inputs}" for matrix in layer))
            raise IllegalTileError(f"divides none of a layer's matrices ({shapes})")
        yield from map(rule, {(m.outputs, m.inputs): m for m in divided if m != head}.values())
        with contextlib.suppress(IllegalTileError):  # with fp8 layers the head has wider operands, which may not fit
            if head in divided:
                yield rule(head)

    def _check_registers(self, sums: int) -> None:
        if sums >= self.hardware.registers:
            raise IllegalTileError(f"gives a thread {sums} sums, and it has {self.hardware.registers} registers")

    def _check_shared_memory(self, needed: int) -> None:
        if needed > (limit := self.hardware.shared_bytes):
            raise IllegalTileError(f"needs {format_size(needed)} of shared memory, and there is {format_size(limit)}")


def _row_bytes(size: int, element: str) -> int:
    """What one row of a tile takes in shared memory."""
    return size * {"f32": 4, "f16": 2, "bf16": 2}.get(element, 1) + _ROW_PADDING_BYTES


def _split(rows: int, outputs: int, instruction: Instruction, most: int) -> tuple[int, int]:
    """The subgroups down and across a tile: as many as it has room for, each with as square a share as possible."""
    grids = [
        (down, across)
        for down in (1, 2, 4, 8, 16)
        for across in (1, 2, 4, 8, 16)
        if down * across <= most and rows % (down * instruction.rows) == outputs % (across * instruction.outputs) == 0
    ]
    return min(grids, key=lambda grid: (-grid[0] * grid[1], rows // grid[0] + outputs // grid[1]))
