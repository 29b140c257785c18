"""Embedding, norms, projections and sampling as tensor algebra: IREE generates the code, for any target."""

from dataclasses import dataclass

from compile_backends.iree.kernels import unpack
from compile_backends.iree.kernels.operands import HIDDEN_SCORE, Matrix, silu
from compile_backends.iree.mlir.tensors import Tensor, compute, contract, pointwise, position, tabulate
from compile_backends.iree.mlir.values import (
    F32,
    I32,
    INDEX,
    Type,
    Value,
    constant,
    maximum,
    minimum,
    select,
    sqrt,
)
from compile_backends.iree.weights.integer_codecs import BYTE_OFFSET
from search_spaces.arithmetic import ceil_div

_ALIGNED = 64


@dataclass(frozen=True)
class TensorLinear:
    operand: Type
    epsilon: float

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight, self.epsilon)

    def project(self, x: Tensor, matrix: Matrix, onto: Tensor | None = None) -> Tensor:
        layout, arrays = matrix.layout, matrix.arrays
        weights = self._unpacked(matrix, after=x) if layout.codec.block else arrays["words"]
        y = contract("mk,nk->mn", matrix.padded_input(x).to(self.operand), weights)
        if layout.codec.scale and not layout.codec.block:
            y = compute("mn,n->mn", lambda total, scale: total * scale, y, arrays["scales"].reshape(layout.outputs))
        if layout.has_bias:
            y = compute("mn,n->mn", lambda total, bias: total + bias, y, arrays["bias"])
        return y + onto if onto else y

    def gate(self, x: Tensor, *matrices: Matrix) -> Tensor:
        parts = [self.project(x, matrix) for matrix in matrices]
        if len(parts) == 1:
            half = parts[0].width // 2
            parts = [parts[0].columns(0, half), parts[0].columns(half, half)]
        return pointwise(lambda gate, up: silu(gate) * up, *parts)

    def _unpacked(self, matrix: Matrix, after: Tensor) -> Tensor:
        layout, codec = matrix.layout, matrix.layout.codec

        def weight(row: Value, group: Value, member: Value) -> Value:
            first = group * codec.words_per_group
            words = [matrix.arrays["words"][row, first + n] for n in range(codec.words_per_group)]
            code, *others = unpack.codes(codec, words)
            for number, other in enumerate(others, start=1):
                code = select(member.equals(number), other, code)
            scale = unpack.scale(codec, matrix.arrays["scales"][row, group // (layout.block // codec.group)])
            # Depending on the input keeps the compiler from unpacking the whole model ahead of time.
            return (unpack.level(codec, code) * (scale + after[0, 0] * 0)).to(self.operand)

        groups = tabulate((layout.outputs, layout.padded_inputs // codec.group, codec.group), weight)
        return groups.reshape(layout.outputs, layout.padded_inputs)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Normalizes along the last axis, in fp32."""
    rows = "mh"[: len(x.shape) - 1]

    def add_square(total: Value, value: Value) -> Value:
        return total + (wide := value.to(F32)) * wide

    def normed(value: Value, total: Value, factor: Value) -> Value:
        return value.to(F32) / sqrt(total / x.width + epsilon) * factor

    squares = compute(f"{rows}k->{rows}", add_square, x, initial=constant(0, F32))
    return compute(f"{rows}k,{rows},k->{rows}k", normed, x, squares, weight)


def embed(tokens: Tensor, table: Matrix, first_token: int) -> Tensor:
    """Looks the tokens up in one shard of the embedding table. Tokens outside the shard get zeros."""
    width = table.layout.panel_width

    def feature(row: Value, column: Value) -> Value:
        wanted = tokens[row] - first_token
        held = minimum(maximum(wanted, 0), table.layout.outputs - 1)
        token = held.to(INDEX)

        def stored(kind: str, at: Value | int) -> Value:
            return table.arrays[kind][(token // width, at, token % width) if width else (token, at)]

        if table.layout.for_integer_products:  # a word holds four weights, each with an offset
            value = (((stored("words", column // 4) >> (column % 4 * 8).to(I32)) & 255) - BYTE_OFFSET).to(F32)
        else:
            value = stored("words", column).to(F32)
        return select(held.equals(wanted), value * stored("scales", 0) if table.layout.codec.scale else value, 0)

    return tabulate((tokens.shape[0], table.layout.inputs), feature)


def take_rows(x: Tensor, rows: Tensor) -> Tensor:
    taken = tabulate((rows.shape[0], 1, x.width), lambda row, _, column: x[rows[row].to(INDEX), column])
    return taken.reshape(rows.shape[0], x.width)


def argmax(logits: Tensor) -> Tensor:
    """Finds the first maximum of each row, with two plain reductions that every target can compile."""
    last = logits.width - 1
    if logits.width % _ALIGNED:  # LLVM fails on some other widths for AMD GPUs
        rows, groups, given = logits.shape[0], ceil_div(logits.width, _ALIGNED), logits
        padded = tabulate((rows, groups, _ALIGNED), lambda row, g, n: given[row, minimum(g * _ALIGNED + n, last)])
        logits = padded.reshape(rows, groups * _ALIGNED)
    best = compute("mn->m", lambda top, x: maximum(top, x.to(F32)), logits, initial=constant(HIDDEN_SCORE, F32))

    def earliest(found: Value, x: Value, top: Value) -> Value:
        return minimum(found, select(x.to(F32).equals(top), position(1).to(I32), last))

    return compute("mn,m->m", earliest, logits, best, initial=constant(last, I32))
