"""Holds predicted speeds against public measurements, and exits with 1 if they miss the goals.

    python -m benchmarks.prediction MEASUREMENTS MODELS [--write]
    python -m benchmarks.prediction --time-plan MODEL TRACE

MODELS holds `NAME/config.json` for the models in `runs.py`. MEASUREMENTS holds three tables, which are not part of this
project:

- `aiconfigurator.csv`: `silicon_sample.csv` of https://github.com/ai-dynamo/aiconfigurator (Apache-2.0)
- `gpustack.csv`: the figures in `docs/performance-lab` of https://github.com/gpustack/gpustack (Apache-2.0)
- `argonne.csv`: `All_results.csv` of https://github.com/argonne-lcf/LLM-Inference-Bench (BSD-3-Clause)

Each family of models is left out in turn, from every table. The costs are fitted to NVIDIA's runs of the others, and
the ranges to the errors that those had when they were left out. Its runs are then simulated as `tuner estimate` does.
The terms of the step, the weights of the fit and AMD's wider range were chosen with all these runs in view.

`--write` replaces tuner/planning/speed.yaml with the fit to all families. `--time-plan` times `tuner plan` for the
whole catalog, at 20 requests a second with limits of 1.5 s and 40 ms.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import yaml

import tuner.planning
from benchmarks.prediction.fit import FIGURES, Fit, narrowest_range, predicted
from benchmarks.prediction.runs import PublicRun, Tables
from tuner.planning.speed import Fitted, Range

_MOST_ERROR, _LEAST_INSIDE, _MOST_PLAN_SECONDS = 0.15, 0.8, 15
_HEADER = """\
# Written by `python -m benchmarks.prediction --write`. `Costs` in step_time.py says what each one means.
# Fitted to measurements published by NVIDIA's aiconfigurator, GPUStack and Argonne's LLM-Inference-Bench.
"""


@dataclass(frozen=True)
class Comparison:
    run: PublicRun
    figure: str
    predicted: Range

    @property
    def ratio(self) -> float:
        return self.run.measured[self.figure] / self.predicted.likely

    @property
    def error(self) -> float:
        return abs(1 / self.ratio - 1)

    @property
    def is_inside(self) -> bool:
        return self.predicted.low <= self.run.measured[self.figure] <= self.predicted.high


def held_out(runs: Sequence[PublicRun], fit: Fit) -> list[Comparison]:
    unit = dict.fromkeys(FIGURES, (1.0, 1.0))
    fits = {family: Fitted(fit.costs(family), unit) for family in {run.family for run in runs}}
    bare = []
    for run in runs:
        speed = predicted(run, fits[run.family])
        bare += [Comparison(run, name, getattr(speed, name)) for name in run.measured]
    ranges = {family: ranges_of([each for each in bare if each.run.family != family]) for family in fits}

    def with_range(each: Comparison) -> Comparison:
        low, high = ranges[each.run.family][each.figure]
        bounds = each.predicted
        return replace(each, predicted=Range(bounds.low * low, bounds.likely, bounds.high * high))

    return list(map(with_range, bare))


def ranges_of(comparisons: Sequence[Comparison]) -> dict[str, tuple[float, float]]:
    """Engines differ most in their first token, so its range is vLLM's alone."""
    current = [each for each in comparisons if each.run.source != "argonne"]
    current = [each for each in current if each.figure != "time_to_first_token" or each.run.engine == "vllm"]
    return {name: narrowest_range([each.ratio for each in current if each.figure == name]) for name in FIGURES}


def show(comparisons: Sequence[Comparison], group: Callable[[PublicRun], str]) -> None:
    groups = defaultdict(list)
    for each in comparisons:
        groups[group(each.run)].append(each)
    for name, members in sorted(groups.items()):
        median, worst = np.quantile([each.error for each in members], (0.5, 0.9))
        inside = statistics.mean(each.is_inside for each in members)
        ratio = statistics.median(each.ratio for each in members)
        print(f"  {name:36}{len(members):6}{median:8.1%}{worst:8.0%}{inside:8.1%}{ratio:8.2f}")


def accuracy(tables: Tables, *, write: bool) -> bool:
    runs = tables.runs()
    print("Left out:")
    for (source, reason), count in sorted(tables.left_out.items()):
        print(f"  {count:5} of {source}: {reason}")
    fit = Fit([run for run in runs if run.vendor == "nvidia"], Fitted.shipped())
    comparisons = held_out(runs, fit)
    for name in FIGURES:
        print(f"\n{name:38}  runs  median     p90  inside  measured/predicted")
        chosen = [each for each in comparisons if each.figure == name]
        main = [each for each in chosen if each.run.source == "aiconfigurator"]
        show(chosen, lambda run: "all")
        show(chosen, lambda run: f"{run.source}, {run.vendor}")
        show(main, lambda run: f"  aiconfigurator, engine {run.engine}")
        show(main, lambda run: f"  aiconfigurator, model {run.family}")
    ranges = {name: list(ends) for name, ends in ranges_of(comparisons).items()}
    text = yaml.safe_dump({"costs": asdict(fit.costs())}, sort_keys=False)
    text += yaml.safe_dump({"ranges": ranges}, sort_keys=False, default_flow_style=None)
    print(f"\n{text}")
    if write:
        Path(tuner.planning.__file__).with_name("speed.yaml").write_text(_HEADER + text)
    judged = [each for each in comparisons if each.figure == "time_per_output_token"]
    error, inside = statistics.median(each.error for each in judged), statistics.mean(each.is_inside for each in judged)
    return error <= _MOST_ERROR and inside >= _LEAST_INSIDE


def time_plan(model: Path, trace: Path) -> bool:
    command = [sys.executable, "-m", "tuner", "plan", "--model", model, "--trace", trace, "--rate", "20/s"]
    command += ["--time-to-first-token", "1.5s", "--time-per-output-token", "40ms"]
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds.append(time.perf_counter() - started)
    print(f"tuner plan: median {statistics.median(seconds):.1f} s, from {min(seconds):.1f} to {max(seconds):.1f}")
    return statistics.median(seconds) <= _MOST_PLAN_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs=2, metavar="PATH")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true")
    mode.add_argument("--time-plan", action="store_true")
    given = parser.parse_args()
    is_met = time_plan(*given.paths) if given.time_plan else accuracy(Tables(*given.paths), write=given.write)
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
