"""The IREE backend on one GPU: its logits, its predicted peaks, and its speed beside PyTorch's.

    python -m benchmarks.gpu [--device NAME] [--models 1B] [--set KNOB=VALUE]

It needs PyTorch for that GPU, transformers, and 50 GB of disk. It needs no network: the weights are random.
The exit code is 1 if a run fails or its logits are wrong. A missed goal is only reported.

It has not run on a GPU. The checkpoints have the shapes of Llama 3.2 1B and Llama 3.1 8B, and `--folder` says where
they are kept.

- Decode at batch 1, of the bandwidth. How it is found: The bytes of fp16 weights and KV cache that a step needs, over
  its time; against what a large copy reads and writes. Must reach, for 8B: 60%. Aim: 80%.
- Prefill, of the matrix rate. How it is found: The arithmetic of a prompt of 2,048 tokens, over the time to its first
  token; against PyTorch's fp16 product of size 8,192. Must reach, for 8B: 40%. Aim: 60%.
- Throughput against PyTorch. How it is found: Each side's best of batches 32 and 128, in fp16, with 128 tokens in and
  64 out. transformers has a static cache, an eager prefill, and a decode step under `torch.compile` with graphs. Must
  reach, for 8B: 1×. Aim: 1.5×.
- Error of the predicted peak. How it is found: The median over every timed run, before any learning. Must reach, for
  8B: 5%. Aim: 2%.

For each of the first three it tries the recommended tiles one knob after another, and keeps the fastest. It compares
logits with those of transformers for the default tiles and for the fastest ones. It also does so for every number
format, on two layers whose weights every format stores exactly. Logits may differ by 2% of their size, or by 25% where
the KV cache or the activations are rounded to 8 bits.

`python -m benchmarks.gpu --device cpu --scale tiny` runs the same logic on a CPU. Its figures mean nothing.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu.scales import SCALES
from benchmarks.gpu.suite import Suite, goals
from compile_backends.base.interface import Subject
from compile_backends.iree.toolchain import probe
from search_spaces.devices import catalog
from search_spaces.errors import InputError
from search_spaces.workload import Workload
from tuner.study.preflight import other_gpu

_JUDGED_MODEL = "8B"
# For each goal: its words, its format, what it must reach, and the aim.
_GOALS = {
    "decode": ("decode at batch 1, of the measured bandwidth", "{:.0%}", 0.6, 0.8),
    "prefill": ("prefill, of the measured matrix rate", "{:.0%}", 0.4, 0.6),
    "throughput": ("best throughput against torch.compile with a static cache", "{:.2f}×", 1, 1.5),
    "memory": ("median error of the predicted peak, over all models", "{:.1%}", 0.05, 0.02),
}


def attached_gpu() -> str:
    for device in catalog():
        if device.family in ("amd", "nvidia"):
            found = probe(Subject(None, device, Workload()))
            if found.devices and not other_gpu(device, found):
                return device.name
    raise InputError("IREE finds no GPU that tuner knows. Name it with --device, or try --device cpu --scale tiny")


def print_goals(suite: Suite) -> None:
    for model in suite.scale.models:
        print(f"\n{model} on {suite.device}")
        for goal, figure in goals(suite.results, model).items():
            words, style, must, aim = _GOALS[goal]
            line = f"  {words}: {'not measured' if figure is None else style.format(figure)}"
            if model == _JUDGED_MODEL and figure is not None:
                is_met = figure <= must if goal == "memory" else figure >= must
                line += f" (must reach {style.format(must)}, aim {style.format(aim)}: {'met' if is_met else 'missed'})"
            print(line)
    print("", *(f"FAILED {failure}" for failure in suite.results["failures"]), sep="\n")
    print(f"Every reading is in {suite.folder / 'results.json'}, and the logs are in {suite.folder / 'home'}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", help="a name from `tuner devices`; by default the attached GPU")
    parser.add_argument("--scale", choices=SCALES, default="full", help="tiny tests the benchmark itself")
    parser.add_argument("--models", nargs="+", help="only these of the scale's models")
    parser.add_argument("--set", action="append", default=[], metavar="KNOB=VALUE", help="fixes a knob in every run")
    default = Path(tempfile.gettempdir(), "tuner-gpu-benchmark")
    parser.add_argument("--folder", type=Path, default=default, help="keeps checkpoints and builds for the next run")
    arguments = parser.parse_args()
    scale, folder = SCALES[arguments.scale], arguments.folder.absolute()
    if unknown := set(arguments.models or ()) - scale.models.keys():
        parser.error(f"there is no model {min(unknown)}; choose from {', '.join(scale.models)}")
    models = {name: config for name, config in scale.models.items() if name in (arguments.models or scale.models)}
    overrides = dict(setting.partition("=")[::2] for setting in arguments.set)
    folder.mkdir(parents=True, exist_ok=True)
    os.environ |= {"TUNER_HOME": str(folder / "home"), "HF_HUB_OFFLINE": "1"}
    try:
        suite = Suite(arguments.device or attached_gpu(), replace(scale, models=models), folder, overrides)
        suite.run()
    except InputError as error:
        parser.error(str(error))
    print_goals(suite)
    return 1 if suite.results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
