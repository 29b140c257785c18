"""IREE's attention operations, which never store the scores.

The operands are the queries, the keys, the values and the mask. A pattern names their axes as in `numpy.einsum`, and
`loops` lists all the axes, outermost first. The result has the queries' shape, and is fp32.
"""

from collections.abc import Sequence
from dataclasses import replace

from compile_backends.iree.mlir.tensors import Tensor, empty, full, indexing_maps, listed
from compile_backends.iree.mlir.text import assign_many
from compile_backends.iree.mlir.values import F32, Value, constant

_LOWEST = -1e30  # finite, so that a row whose keys are all hidden gives zeros and not NaN


def attention(loops: str, pattern: str, scale: float, *operands: Tensor) -> Tensor:
    queries, keys, values, visible = operands
    factor, output = constant(scale, queries.element), empty(queries.shape, F32)
    return _write("attention", loops, _axes(pattern), [queries, keys, values, factor, visible], [output])[0]


def partial_attention(loops: str, pattern: str, scale: float, *operands: Tensor) -> list[Tensor]:
    """Returns the sum of `weight * value`, the top score, and the sum of the weights, each `2 ** (score - top)`."""
    queries, keys, values, visible = operands
    axes, rows = _axes(pattern), queries.shape[:-1]
    outputs = [full(shape, constant(start, F32)) for shape, start in ((queries.shape, 0), (rows, _LOWEST), (rows, 0))]
    inputs: list[Tensor | Value] = [queries, keys, values, constant(scale, queries.element), visible]
    return _write("online_attention", loops, [*axes, axes[-1][:-1], axes[-1][:-1]], inputs, outputs)


def _axes(pattern: str) -> list[str]:
    queries, keys, values, mask, result = pattern.replace("->", ",").split(",")
    return [queries, keys, values, "", mask, result]


def _write(
    operation: str, loops: str, axes: Sequence[str], inputs: Sequence[Tensor | Value], outputs: Sequence[Tensor]
) -> list[Tensor]:
    body = "{\n^bb0(%score: f32):\n  iree_linalg_ext.yield %score : f32\n}"
    names = assign_many(
        f"iree_linalg_ext.{operation} <{{indexing_maps = [{indexing_maps(loops, axes)}]}}> "
        f"ins({listed(inputs)}) outs({listed(outputs)}) {body} -> {', '.join(str(t.type) for t in outputs)}",
        len(outputs),
    )
    return [replace(output, name=name) for output, name in zip(outputs, names, strict=True)]
