"""The IREE backend against llama.cpp and transformers, on SmolLM2-135M with 128 tokens in and 64 out.

    python -m benchmarks.speed.compare LLAMA_BATCHED_BENCH --f16 F.gguf --q8_0 Q.gguf --iq4_nl I.gguf

Each side's variants run once to find its best. The best then take turns, and a ratio is the median over the turns.

llama.cpp must be built for the host (`GGML_NATIVE`): generic builds are several times slower. It gets the better of
flash attention on and off, and for throughput the best of f16 and Q8_0 at batch 16 and 32. Decoding has nine turns, and
throughput three. Ours is the best within 5% perplexity. `--avx2` compiles our side for AVX2 alone on any host.

Results beside those in docs/benchmarks.md, on two cores of an AMD EPYC: the median ratio and its range.

    Ours                       Against                 Zen 5                Zen 1
    int8 at batch 32           llama.cpp IQ4_NL        3.84 (3.32 to 4.03)  2.38 (2.37 to 2.40)
    fp16, decoding at batch 1  reading the same bytes  0.86 (0.72 to 0.97)  0.83 (0.71 to 0.86)
    nf4, decoding at batch 1   our fp16                2.61 (2.06 to 3.05)  2.19 (1.98 to 2.54)
    mx6 at batch 16            our fp16                2.03 (1.89 to 2.27)  1.64 (1.61 to 1.66)
    nf4 at batch 16            our fp16                2.01 (2.00 to 2.19)  1.74 (1.74 to 1.75)

Where the rest goes, by `perf` and by timers around the host's calls:

- A decode step spends 0.6 to 0.7 ms on the host, for Python and for recording some 150 dispatches. That is more than
  half of fp16's gap to the memory bus on Zen 5, and a third on Zen 1. There the same build varies by over 10% from one
  loading of its weights to the next.
- At batch 32, attention takes about a fifth of the time. It multiplies in fp32.
- On Zen 1, `int16` activations gain little over fp32, because the core has half as many multipliers for integers.
  `int8` ones make a product 1.6× as fast as `int16`, of the 1.8× that their instructions allow, and the products are
  most of the time. For int8 weights at batch 1, which is bound by memory, `int16` is 7% faster.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.direct import Direct
from benchmarks.speed import peers
from benchmarks.speed.contenders import panels
from benchmarks.speed.peers import INPUT_TOKENS, OUTPUT_TOKENS, Speed
from search_spaces.machine import Machine, processor_name, usable_cores

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QUANTIZED = ("int8", "mx6", "nf4")
_QUALITY_LIMIT = 0.05
Variants = Mapping[str, Callable[[], Speed]]


@dataclass(frozen=True)
class Ours:
    """Our configs for this machine. Quantized weights get 8-bit activations, if it can multiply them."""

    only_avx2: bool

    def config(self, dtype: str, batch: int) -> Direct:
        for_avx2 = {"weight_layout": "panels", "flags": {"--iree-llvmcpu-target-cpu": "znver3"}}
        knobs: dict[str, Any] = {"dtype": dtype, "batch_size": batch, **(for_avx2 if self.only_avx2 else panels())}
        if dtype in _QUANTIZED and Machine.here().has_avx2:
            knobs["activations"] = "int8"
        return Direct.of(knobs, model=MODEL, workload={"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS})

    def variants(self, dtypes: Sequence[str], batch: int) -> Variants:
        return {f"ours {dtype}, batch {batch}": partial(_speed, self.config(dtype, batch)) for dtype in dtypes}


def _speed(direct: Direct) -> Speed:
    report = direct.measure()
    return Speed(report.throughput or 0, direct.config["batch_size"] / (report.time_per_output_token or 1))


def take_turns(sides: Mapping[str, Variants], figure: str, turns: int) -> dict[str, list[float]]:
    def measure(name: str, run: Callable[[], Speed]) -> float:
        value: float = getattr(run(), figure)
        print(f"  {name}: {figure} {value:.1f}", file=sys.stderr)
        return value

    best = {
        side: max(variants.items(), key=lambda v: measure(*v)) if len(variants) > 1 else next(iter(variants.items()))
        for side, variants in sides.items()
    }
    readings: dict[str, list[float]] = {side: [] for side in sides}
    for turn in range(turns):
        for side in reversed(list(best)) if turn % 2 else best:
            readings[side].append(measure(*best[side]))
    for side, values in readings.items():
        print(f"{best[side][0]}: {figure} {statistics.median(values):.1f} tokens/s")
    return readings


def print_ratio(readings: Mapping[str, list[float]], side: str, other: str) -> None:
    ratios = [a / b for a, b in zip(readings[side], readings[other], strict=True)]
    print(f"=> {side} / {other}: {statistics.median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("llama_batched_bench", type=Path)
    for name in ("f16", "q8_0", "iq4_nl"):
        parser.add_argument(f"--{name}", type=Path, required=True, metavar="GGUF")
    parser.add_argument(
        "--turns", type=int, default=3, help="decoding at batch 1 is quick, and gets three times as many"
    )
    parser.add_argument("--avx2", action="store_true", help="compile our side for AVX2 alone, whatever this CPU has")
    arguments, cores = parser.parse_args(), usable_cores()
    ours = Ours(arguments.avx2)
    print(f"{processor_name()}, {cores} cores")

    def llama(formats: list[str], batches: list[int]) -> Variants:
        run = partial(peers.llama_cpp, arguments.llama_batched_bench)
        return {
            f"llama.cpp {name}, batch {batch}, flash attention {flash}": partial(
                run, getattr(arguments, name), batch, cores, flash_attention=flash
            )
            for name in formats
            for batch in batches
            for flash in (True, False)
        }

    increases = {dtype: ours.config(dtype, 1).perplexity_increase() for dtype in ("fp16", *_QUANTIZED)}
    print("perplexity: " + ", ".join(f"{dtype} {increase:+.2%}" for dtype, increase in increases.items()))
    fp16, transformers = ours.config("fp16", 1), peers.Transformers(MODEL, cores)
    profile = fp16.problem.backend.memory_profile(fp16.config)
    assert profile is not None
    step_bytes = profile.weights.likely + profile.kv_bytes_per_token * (INPUT_TOKENS + OUTPUT_TOKENS // 2)

    decoders = {
        "fp16": ours.variants(["fp16"], 1),
        "llama.cpp f16": llama(["f16"], [1]),
        "memory bus": {"the memory bus": lambda: Speed(0, peers.read_bandwidth(step_bytes, cores) / step_bytes)},
        "quantized": ours.variants(_QUANTIZED, 1),
        "llama.cpp IQ4_NL": llama(["iq4_nl"], [1]),
    }
    readings = take_turns(decoders, "decode", 3 * arguments.turns)
    for pair in [
        ("fp16", "llama.cpp f16"),
        ("fp16", "memory bus"),
        ("quantized", "fp16"),
        ("quantized", "llama.cpp IQ4_NL"),
    ]:
        print_ratio(readings, *pair)

    readings = take_turns(
        {dtype: ours.variants([dtype], 16) for dtype in ("mx6", "fp16", "nf4")}, "throughput", arguments.turns
    )
    print_ratio(readings, "mx6", "fp16")
    print_ratio(readings, "nf4", "fp16")

    contenders = {
        "ours": ours.variants([dtype for dtype, increase in increases.items() if increase <= _QUALITY_LIMIT], 32),
        "llama.cpp": llama(["f16", "q8_0"], [16, 32]),
        "llama.cpp IQ4_NL": llama(["iq4_nl"], [16, 32]),  # whatever its perplexity
        "transformers": {"transformers fp32, batch 32": partial(transformers.speed, 32)},
    }
    readings = take_turns(contenders, "throughput", arguments.turns)
    for other in list(contenders)[1:]:
        print_ratio(readings, "ours", other)


if __name__ == "__main__":
    main()
