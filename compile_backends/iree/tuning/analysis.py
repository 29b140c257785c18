"""What share of a workload's arithmetic a module's kernels do on matrix units.

`analysis JOB OUTPUT` is the build step that turns the compiler's dumps into a `CodeAnalysis`.
"""

import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from compile_backends.harness import write_json
from compile_backends.iree.tuning.dumps import Dispatch, dump_flags, read_dispatches, read_sources
from compile_backends.iree.weights.layout import WeightLayout
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.workload import RequestLengths

PHASES = ("prefill", "decode")

_NO_DUMPS = "the generated code was not analyzed, because the compiler's dumps hold no assembly"
_NO_PTXAS = "registers and spills are unknown: they need a `ptxas` on the PATH that knows this GPU"
_CHOICE = re.compile(r"#iree_codegen\.translation_info<.*|lowering_config<\{.*?\}>")


@dataclass(frozen=True)
class Product:
    """One projection, or attention, in all the layers of one device. Padding is not counted."""

    phase: str
    flops: float
    outputs: int = 0  # the shape of a projection's matrix; 0 for attention
    inputs: int = 0


def products(layout: WeightLayout, requests: Sequence[RequestLengths]) -> Iterator[Product]:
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


def analyze(work: Sequence[Product], dispatches: Sequence[Dispatch], notes: Sequence[str] = ()) -> CodeAnalysis:
    by_phase = {phase: matrix_share([each for each in work if each.phase == phase], dispatches) for phase in PHASES}
    known = [dispatch for dispatch in dispatches if dispatch.usage.registers is not None]
    worst = max(known, key=lambda dispatch: dispatch.usage.spilled_bytes or 0, default=None)
    if not known:
        notes = [*notes, _NO_PTXAS if dispatches else _NO_DUMPS]
    return CodeAnalysis(
        matrix_share(work, dispatches),
        {phase: share for phase, share in by_phase.items() if share is not None},
        registers=max((dispatch.usage.registers or 0 for dispatch in known), default=None),
        spilled_bytes=worst.usage.spilled_bytes if worst else None,
        spilling_kernel=worst.name if worst and worst.usage.spilled_bytes else None,
        notes=list(notes),
    )


def changes_nothing(dispatches: Sequence[Dispatch], command_without_spec: Sequence[str], folder: Path) -> bool:
    """Whether the compiler makes the same choices without the spec. It does not say what a spec has matched."""
    with tempfile.TemporaryDirectory() as dumps:
        command = [*command_without_spec, *dump_flags(Path(dumps)), "--compile-to=executable-configurations"]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False)
        own = read_sources(Path(dumps))
    return bool(dispatches) and all(
        _CHOICE.findall(dispatch.source) == _CHOICE.findall(own.get(dispatch.name, "")) for dispatch in dispatches
    )


def main(job_file: Path, output: Path) -> None:
    job, notes = json.loads(job_file.read_text()), []
    dumps = Path(job["dumps"])
    dispatches = read_dispatches(dumps, job["architecture"])
    if job["spec"] and changes_nothing(dispatches, job["command_without_spec"], dumps.parent):
        notes.append(f"the tuning spec {job['spec']} changes no dispatch: it may have been written for other shapes")
    write_json(output, asdict(analyze([Product(**product) for product in job["products"]], dispatches, notes)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
