"""Prefill's share of the cores' integer rate: `python -m benchmarks.speed.integer_rate [--activation-block 64]`.

The rate is that of the product's own instruction on registers alone, on all cores. Prefill is SmolLM2-1.7B's, of 16
prompts of 64 tokens. All of its time counts, but only the arithmetic of its matrices. The two take turns.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import iree.compiler
import iree.runtime as rt
import numpy as np

from benchmarks.direct import Direct
from benchmarks.speed.contenders import panels
from benchmarks.speed.races import LARGE
from compile_backends.iree.kernels.cpu.integer_arithmetic import Arithmetic, arithmetic_for
from compile_backends.iree.mlir.control import loop, thread_count
from compile_backends.iree.mlir.module import Module, Workgroup
from compile_backends.iree.mlir.tensors import Tensor, TensorType
from compile_backends.iree.mlir.values import I32, Index
from compile_backends.iree.runtime.engine import Generation, PagedGenerator
from compile_backends.iree.runtime.settings import MODULE_FILE, WEIGHTS_FILE
from compile_backends.iree.targets import target_flags
from search_spaces.machine import processor_name, usable_cores

_BATCH, _PROMPT = 16, 64
_SUMS = 12  # enough to hide the instruction's latency
_ROUNDS = 200_000_000
_TURNS = 7


@dataclass(frozen=True)
class Spin:
    arithmetic: Arithmetic
    lanes: int

    def grid(self, shapes: Mapping[str, tuple[Index, ...]]) -> tuple[Index, ...]:
        return (thread_count(),)

    def run(self, group: Workgroup) -> None:
        x, *sums = (group.buffers["x"].load(n * self.lanes, self.lanes) for n in range(_SUMS + 1))
        for _ in loop(0, _ROUNDS, carry=sums):
            # Each sum is its own operand, so that the compiler can lift no product out of the loop.
            sums[:] = [self.arithmetic.add_products(each, each, x) for each in sums]
        for n, each in enumerate(sums):
            group.buffers["result"].store(n * self.lanes, each)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--activation-block", type=int, default=128)
    knobs = {**panels(), "dtype": "int8", "activations": "int8", "batch_size": _BATCH}
    knobs["activation_block"] = parser.parse_args().activation_block
    knobs["prefill_chunk"] = _PROMPT // 2  # whole prompts need a buffer so large that it is mapped anew for each call
    direct = Direct.of(knobs, model=LARGE, workload={"input_tokens": _PROMPT, "output_tokens": 2})
    backend, folders = direct.problem.backend, direct.build().folders
    plan, settings = backend.plan(direct.config), backend.settings(direct.config)
    engine = PagedGenerator(folders["module"] / MODULE_FILE, folders["weights"] / WEIGHTS_FILE, settings)
    matrices = plan.weights.layer_matrices.values()
    products = _BATCH * _PROMPT * plan.weights.model.layers * sum(each.inputs * each.outputs for each in matrices)

    lanes = plan.vectors.register_bits // I32.bits
    kernel, module = Spin(arithmetic_for(plan.vectors, plan.weights.layer_matrices["o"]), lanes), Module()
    x = np.random.default_rng(0).integers(1 << 31, size=(_SUMS + 1) * lanes, dtype=np.int32)
    module.export(
        "spin",
        lambda x: module.launch(kernel, {"x": x}, writes=Tensor.planned(x.shape, I32))["result"],
        x=TensorType(x.shape, I32),
    )
    compiled = iree.compiler.compile_str(str(module), extra_args=target_flags(backend.subject.device, 1))
    spin = rt.load_vm_flatbuffer(compiled, driver="local-task").spin
    spun = usable_cores() * _ROUNDS * _SUMS * lanes * 4

    def prefill() -> None:
        batch = [Generation(list(range(n, n + _PROMPT))) for n in range(_BATCH)]
        list(engine.prefill(batch))
        for generation in batch:
            engine.release(generation)

    prefill()
    rates = [(products / seconds_of(prefill), spun / seconds_of(lambda: spin(x).to_host())) for _ in range(_TURNS)]
    shares = [ours / peak for ours, peak in rates]
    ours, peak = np.median(rates, axis=0) / 1e9
    print(f"{processor_name()}: {ours:.0f} of {peak:.0f} billion products a second")
    print(f"=> {statistics.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})")


if __name__ == "__main__":
    main()
