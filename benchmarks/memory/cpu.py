"""The IREE backend's predicted peak against the measured one, before any learning.

    python -m benchmarks.memory.cpu PEAKS.jsonl [--configs N]

Measures those of the first N configs of a seeded draw that the file lacks, then judges today's predictor on the file.

cpu_peaks.jsonl has the first 36, whose peaks were first looked at when the predictor was finished. The draw has
SmolLM2-135M and 360M, single requests and mixes with prompts of up to 1,000 tokens, and random formats, layouts, kinds
of attention, activations, speculation, page sizes, chunks, batch sizes, allocators and tp up to 3. These 36 share nine
builds, none with tp, fused attention, mx6 or nf4. Those are among the 32 of another draw, in cpu_other_peaks.jsonl.

The predictor's three measured constants come from other configs: the idle process, a queued command buffer, and how
often a shared layer's input is freed late.

Beside the errors in docs/benchmarks.md: the high end is 1.09 times the low end at the median. No config that fits
exactly is screened, and all are when 20% over the limit. The worst errors are with shared layers.

With `layers: shared` or `tp_degree` above 1, IREE's threads race to free and to allocate, so two runs of one config can
differ by several percent. The high end then allows for one more slab. It does so in a served study too, whose calls
depend on when the requests arrive; a served peak here is the engine's, without the web server's allowance.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.direct import Direct
from search_spaces.memory.profile import Span
from search_spaces.workload import Workload

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
_SEED = 2028
_RUNS_PER_BUILD = 4
# These bound the time: the prompt tokens that one pass over a workload may hold. IREE's generated code is slower.
_MOST_TOKENS = {"panels": 3200, "rows": 1000}


def cases() -> Iterator[dict[str, Any]]:
    """An endless seeded draw. The two models take turns, and several cases share each build.

    A third of the builds are served, and speculate.
    """
    generator = random.Random(_SEED)
    kinds = itertools.cycle([(_draw_build, _draw_run)] * 2 + [(_draw_served_build, _draw_served_run)])
    for model, (draw_build, draw_run) in zip(itertools.cycle(MODELS), kinds):
        build = draw_build(generator)
        for _ in range(_RUNS_PER_BUILD):
            yield {"model": model} | draw_run(generator, build)


def _draw_build(generator: random.Random) -> dict[str, Any]:
    """The knobs that need a compile."""
    layout = generator.choice(["panels", "panels", "rows"])
    knobs = {
        "dtype": generator.choice(["fp32", "fp16", "bf16", "int8", "mx6", "nf4", *["int5"] * 2 * (layout == "panels")]),
        "kv_dtype": generator.choice(["fp32", "fp16", "bf16", "int8"]),
        "weight_layout": layout,
        "attention": generator.choice(["plain", "fused", *["paged"] * (4 if layout == "panels" else 1)]),
        "block_seq_stride": generator.choice([16, 32, 48, 64]),
        "layers": generator.choice(["unrolled", "shared"]),
        "tp_degree": generator.choice([1, 1, 1, 1, 1, 1, 2, 3]),
    }
    if knobs["tp_degree"] > 1:  # unrolled layers on several devices take many minutes to compile
        knobs["layers"] = "shared"
    if layout == "panels" and knobs["dtype"] in ("int8", "mx6", "int5", "nf4"):
        knobs["activations"] = generator.choice(["int8", "int16", *["fp32"] * (knobs["dtype"] != "int5")])
    if layout == "rows":
        knobs["projections"] = generator.choice(["separate", "fused"])
    if layout == "rows" or knobs["attention"] != "paged":  # generated code is compiled for one batch size
        knobs["batch_size"] = generator.randint(1, 4)
    return knobs


def _draw_run(generator: random.Random, build: dict[str, Any]) -> dict[str, Any]:
    """A workload of one to three kinds of request, and the knobs that need no compile."""
    while True:
        batch_size = build.get("batch_size") or round(2 ** generator.uniform(0, 4))
        requests = [
            {
                "input_tokens": generator.randint(16, generator.choice([200, 1000])),
                "output_tokens": generator.randint(2, 8),
            }
            for _ in range(generator.choice([1, 1, 2, 3]))
        ]
        workload = Workload.model_validate({"requests": requests})
        batches = [*workload.batches(batch_size), [workload.hardest] * batch_size * (len(requests) > 1)]
        if sum(request.input_tokens for batch in batches for request in batch) <= _MOST_TOKENS[build["weight_layout"]]:
            break
    knobs = {
        "batch_size": batch_size,
        "prefill_chunk": generator.choice([0, 0, 0, 32, 128, 256]),
        "prefill_logits": generator.choice(["last", "last", "all"]),
        "sampling": generator.choice(["host", "device"]),
        "allocator": generator.choice(["default", "caching"]),
    }
    return {"workload": {"requests": requests}, "knobs": build | knobs}


def _draw_served_build(generator: random.Random) -> dict[str, Any]:
    return {
        "dtype": generator.choice(["int8", "int5", "int5"]),
        "kv_dtype": generator.choice(["fp16", "int8"]),
        "activations": "int8",
        "activation_block": generator.choice([64, 256]),
        "block_seq_stride": generator.choice([16, 32]),
    }


def _draw_served_run(generator: random.Random, build: dict[str, Any]) -> dict[str, Any]:
    knobs = {
        **generator.choice([{"speculation": "ngram"}, {"speculation": "draft", "draft_model": MODELS[0]}]),
        "num_speculative_tokens": generator.randint(1, 8),
        "batch_size": round(2 ** generator.uniform(0, 3)),
        "prefill_chunk": generator.choice([0, 32, 128, 256]),
    }
    workload = {"input_tokens": generator.randint(16, 400), "output_tokens": generator.randint(8, 32), "rate": "1/s"}
    return {"workload": workload, "knobs": build | knobs}


def _peak(case: dict[str, Any]) -> int | None:
    direct, workload = _direct(case), case["workload"]
    if "rate" not in workload:
        return direct.measure().peak_bytes
    with tempfile.TemporaryDirectory() as folder:
        arguments = [direct.write_server(Path(folder)), str(workload["input_tokens"]), str(workload["output_tokens"])]
        command = [sys.executable, "-m", "benchmarks.memory.served_peak", *arguments]
        return int(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))


def _direct(case: dict[str, Any]) -> Direct:
    return Direct.of(case["knobs"], model=case["model"], workload=case["workload"])


def _predicted(case: dict[str, Any]) -> Span:
    direct = _direct(case)
    profile = direct.problem.backend.memory_profile(direct.config)
    assert profile is not None
    return profile.total


def report(measured: list[dict[str, Any]]) -> None:
    peaks = np.array([case["peak_bytes"] for case in measured])
    low, likely, high = np.array([(s.low, s.likely, s.high) for s in map(_predicted, measured)]).T
    errors = likely / peaks - 1
    print(f"configs: {len(peaks)}")
    median, high_end = np.percentile(abs(errors), [50, 95])
    print(f"error: {median:.1%} at the median, {high_end:.1%} at the 95th percentile")
    print(f"range holds the peak: {np.mean((low <= peaks) & (peaks <= high)):.1%}")
    print(f"high / low at the median: {np.median(high / low):.3f}")
    print(f"screened although the limit is exactly their peak: {np.sum(low > peaks)}")
    print(f"screened when 20% over the limit: {np.mean(low > peaks / 1.2):.1%}")
    for worst in np.argsort(-abs(errors))[:3]:
        print(f"{errors[worst]:+.1%}: {json.dumps(measured[worst])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peaks", type=Path)
    parser.add_argument("--configs", type=int, default=0, help="measure until the file holds this many")
    arguments = parser.parse_args()
    arguments.peaks.touch()
    measured = [json.loads(line) for line in arguments.peaks.read_text().splitlines()]
    for case in itertools.islice(cases(), len(measured), arguments.configs):
        measured.append(case | {"peak_bytes": _peak(case)})
        arguments.peaks.write_text("".join(f"{json.dumps(row)}\n" for row in measured))
    report(measured)


if __name__ == "__main__":
    main()
