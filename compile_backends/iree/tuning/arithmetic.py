"""The arithmetic of a workload, and the share of it that a module's kernels do on matrix units."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compile_backends.iree.tuning.dumps import Dispatch
from compile_backends.iree.weights.layout import WeightLayout
from search_spaces.workload import Request

PHASES = ("prefill", "decode")


@dataclass(frozen=True)
class Product:
    """One projection, or attention, in all the layers of one device. Padding is not counted."""

    phase: str
    flops: float
    outputs: int = 0  # the shape of a projection's matrix; 0 for attention
    inputs: int = 0


def products(layout: WeightLayout, requests: Sequence[Request]) -> Iterator[Product]:
    """The products that serve these requests, each counted by its weight."""
    model, head = layout.model, layout.head
    for request in requests:
        prompt, steps = request.input_tokens, request.output_tokens - 1  # prefill gives the first token
        for phase, start, tokens, logits in (("prefill", 0, prompt, 1), ("decode", prompt, steps, steps)):
            uses = [(matrix, tokens * model.layers) for matrix in layout.layer_matrices.values()]
            for matrix, rows in (*uses, (head, logits)):
                flops = 2 * rows * matrix.outputs * matrix.inputs
                yield Product(phase, request.weight * flops, matrix.outputs, matrix.padded_inputs)
            pairs = sum(_pairs(start + tokens, window) - _pairs(start, window) for window in model.windows)
            yield Product(phase, request.weight * 4 * pairs * layout.sharding.heads * model.head_size)


def _pairs(tokens: int, window: int | None) -> int:
    """How many pairs of a query and a key that it sees there are in a sequence."""
    seen = min(tokens, window or tokens)
    return seen * (seen + 1) // 2 + (tokens - seen) * seen


def matrix_share(work: Sequence[Product], dispatches: Sequence[Dispatch]) -> float | None:
    """None if there is no such work, or if no kernel can be told to be that of some product."""
    work = [product for product in work if product.flops]
    kernels = [_kernels_of(product, work, dispatches) for product in work]
    if not work or not all(kernels):
        return None
    shares = [statistics.fmean(bool(kernel.matrix_instructions) for kernel in found) for found in kernels]
    return statistics.fmean(shares, [product.flops for product in work])


def _kernels_of(product: Product, work: Sequence[Product], dispatches: Sequence[Dispatch]) -> list[Dispatch]:
    if product.outputs:
        found = [dispatch for dispatch in dispatches if _projects(dispatch, product)]
    else:  # attention is one dispatch under that name, or two products that are no projections
        others = [d for d in dispatches if d.is_product and not any(_projects(d, each) for each in work)]
        found = [dispatch for dispatch in dispatches if "attention" in dispatch.name.lower()] or others
    # A kernel that both phases use has the name of only one.
    return [dispatch for dispatch in found if ("decode" in dispatch.name) == (product.phase == "decode")] or found


def _projects(dispatch: Dispatch, product: Product) -> bool:
    """A projection loops over rows, then outputs, then inputs. With one row, the compiler may call it a reduction."""
    sizes = [size or 0 for size in dispatch.sizes]
    shapes = [(size, math.prod(sizes[n + 1 :])) for n, size in enumerate(sizes)]
    return (dispatch.is_product or dispatch.operation == "reduction") and (product.outputs, product.inputs) in shapes
