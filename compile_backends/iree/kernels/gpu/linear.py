"""Projections on a GPU. Each is one kernel, which unpacks a tile of the weights just before it multiplies by it."""

from collections.abc import Callable
from dataclasses import dataclass

from compile_backends.iree.kernels import unpack
from compile_backends.iree.kernels.gpu.bytes import to_bytes
from compile_backends.iree.kernels.operands import Matrix, silu
from compile_backends.iree.kernels.tensor_linear import rms_norm
from compile_backends.iree.mlir.tensors import Tensor, compute, contract, one_dispatch, pointwise
from compile_backends.iree.mlir.values import F32, I2, I4, Index, Type, Value
from compile_backends.iree.model.plan import ROW_TILE
from compile_backends.iree.weights.codecs import FLOAT8


@dataclass(frozen=True)
class GpuLinear:
    """The rows of an input are either known at compile time, or a multiple of `ROW_TILE`."""

    operand: Type
    epsilon: float
    devices: int

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight, self.epsilon).to(self.operand)

    def project(self, x: Tensor, matrix: Matrix, onto: Tensor | None = None) -> Tensor:
        if onto:
            total = self._product(x, matrix, lambda y, residual: y + residual, onto)
            # The other devices' shares are added next, and device 0 would otherwise start only when they have arrived.
            return total.finished_on(0) if self.devices > 1 else total
        # Another device's share of the residual stream stays in fp32, because it can be too large for fp16.
        result = F32 if matrix.layout.name in ("o", "down") else self.operand
        return self._product(x, matrix, lambda y: y.to(result))

    def gate(self, x: Tensor, *matrices: Matrix) -> Tensor:
        def gated(up: Value, gate: Value) -> Value:
            return (silu(gate.to(F32)) * up.to(F32)).to(self.operand)

        first = self.project(x, matrices[0])
        if len(matrices) == 2:
            return self._product(x, matrices[1], gated, first)
        half = first.width // 2
        return pointwise(gated, first.columns(half, half), first.columns(0, half))

    def _product(self, x: Tensor, matrix: Matrix, finish: Callable[..., Value], *others: Tensor) -> Tensor:
        """Returns `finish(x @ matrix.T + bias, *others)`, element by element."""
        layout, codec, tokens = matrix.layout, matrix.layout.codec, x.shape[0]
        rows: tuple[Index, ...] = (tokens,) if isinstance(tokens, int) else (tokens // ROW_TILE, ROW_TILE)
        depth = (layout.scales_per_row, layout.block) if codec.block else (layout.inputs,)
        m, k = "tm"[-len(rows) :], "bk"[-len(depth) :]
        factors = []  # each with its axes
        if codec.name in FLOAT8:  # the matrix instructions need both operands in fp8
            codes, scales = to_bytes(x, codec.name)
            left = codes.bits_as(Type(FLOAT8[codec.name].element, 8), *rows, *depth)
            factors.append((m, scales.reshape(*rows)))
        else:
            left = matrix.padded_input(x).to(self.operand).reshape(*rows, *depth)
        if codec.scale and not codec.block:
            factors.append(("n", matrix.arrays["scales"].reshape(layout.outputs)))
        biases = [("n", matrix.arrays["bias"])] if layout.has_bias else []
        extras = [*factors, *biases, *((f"{m}n", other.reshape(*rows, layout.outputs)) for other in others)]
        weights = _unpacker(matrix, left.element)

        def epilogue(total: Value, *values: Value) -> Value:
            for factor in values[: len(factors)]:
                total = total * factor
            return finish(total + values[len(factors)] if biases else total, *values[len(factors) + len(biases) :])

        def kernel() -> list[Tensor]:
            totals = contract(f"{m}{k},n{k}->{m}n", left, weights())
            pattern = ",".join([f"{m}n", *(axes for axes, _ in extras)])
            return [compute(f"{pattern}->{m}n", epilogue, totals, *(tensor for _, tensor in extras))]

        return one_dispatch(kernel)[0].reshape(tokens, layout.outputs)


def _unpacker(matrix: Matrix, operand: Type) -> Callable[[], Tensor]:
    """Views the words as codes, which must be done outside the kernel. The result unpacks them inside it."""
    codec, words = matrix.layout.codec, matrix.arrays["words"]
    if codec.name in FLOAT8:
        words = words.bits_as(operand, *words.shape)
    if not codec.block:
        return lambda: words.to(operand)
    scales = matrix.arrays["scales"]

    def scaled(level: Value, scale: Value) -> Value:
        return (level * unpack.scale(codec, scale)).to(operand)

    if codec.name == "nf4":
        codes = words.bits_as(I4, *scales.shape, 64)
        return lambda: compute("nbk,nb->nbk", lambda code, scale: scaled(unpack.nf4_level(code), scale), codes, scales)
    nibbles, pairs = words.bits_as(I4, *scales.shape, 48), words.bits_as(I2, *scales.shape, 96)
    return lambda: compute(
        "nbk,nbk,nb->nbk",
        lambda high, low, scale: scaled(unpack.mx6_level(high, low), scale),
        nibbles.part(None, None, range(32)),
        pairs.part(None, None, range(64, 96)),
        scales,
    )
