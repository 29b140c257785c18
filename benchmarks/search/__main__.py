"""Compares samplers on recorded tables.

    python -m benchmarks.search RESULTS [LANDSCAPE.csv ...] [--plot FILE.svg]

Replays are kept in the folder RESULTS, so it goes on where it was stopped. Empty it after changing the search.

The product's proposer, screen and calibration run with 20 seeds and no baseline trial. `tpe` is Optuna 5.1's TPE with
constraints. It gets the same screen and cache as `frugal`, and its illegal and repeated proposals are free. Plots need
`pip install '.[benchmarks]'`. In the plot of the GPUs, a line is the median of the seeds, and a band spans the middle
half.

`benchmarks/search/smollm2.csv` holds all 256 configs of `smollm2.yaml`: 16 modules, each run in 16 ways, with 16 tokens
in and 8 out. `python -m benchmarks.search.record` measured them in random order on two cores of an AMD EPYC. A reading
is two short rounds on a noisy machine and scatters by about ±15%, so which of the fastest configs counts as the best is
partly chance. The three memory limits let through one, two and three thirds of the configs that pass the quality gate.

Median seconds of building, scoring and running until a config reaches 95% of the best feasible throughput:

                                  172 MiB  202 MiB  330 MiB  all    of TPE's  geometric mean  trials
    frugal                        57 s     50 s     40 s     55 s   0.25      53 s            3
    tpe                           214 s    213 s    259 s    221 s  1.00      215 s           21
    random                        306 s    296 s    402 s    327 s  1.48      322 s           67
    without the roofline          87 s     75 s     100 s    88 s   0.40      87 s            10
    without models of the limits  138 s    42 s     42 s     71 s   0.32      80 s            6
    without the memory screen     57 s     50 s     40 s     57 s   0.26      53 s            3
    without either                176 s    42 s     42 s     126 s  0.57      91 s            13

The roofline and the models of the limits each save over a third of the time, by the geometric mean. The memory screen
adds nothing to a model of memory, and helps without one. The table has no latency limit and no failing config.

A build there takes only as long as a few runs. With each module's build set to 100 runs, weighing gain against cost
saves a third of the median time, though only 4% by the geometric mean:

                           172 MiB  202 MiB  330 MiB  all     of frugal's  geometric mean  trials
    frugal                 932 s    934 s    1167 s   934 s   1.00         998 s           4
    with a budget of time  936 s    934 s    1292 s   1054 s  1.13         929 s           5
    without costs          930 s    1634 s   1394 s   1391 s  1.49         1042 s          3

The GPU tables hold every legal config (4,362) of a convolution kernel on two GPUs, from the Auto-Tuning Association's
benchmark hub (https://github.com/AutoTuningAssociation/benchmark_hub) (doi:10.5281/zenodo.15364124, MIT licence). The
tables are not part of this project. The benchmark takes any CSV with a column of whole numbers for each knob, then
`outcome`, `kernel_ms` and, for times, `compile_ms`.

The median share of the best speed after 60 trials, and the mean over all replays:

                                      convolution-a4000  convolution-mi250x  average  mean at 60  mean at 24
    frugal                            1.00               0.99                1.00     0.95        0.85
    tpe                               0.86               0.98                0.92     0.87        0.71
    random                            0.79               0.55                0.67     0.70        0.61
    without doubled uncertainty       1.00               0.98                0.99     0.89        0.73
    without preferring powers of two  0.81               0.98                0.89     0.88        0.72

The lead over TPE is widest early; after 60 trials TPE has caught up on the MI250X. Under 4% of these tables' configs
fail.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.search import report
from benchmarks.search.contenders import ON_DEAR_BUILDS, ON_LANDSCAPES, ON_SMOLLM2, Contender
from benchmarks.search.landscape import Landscape
from benchmarks.search.replay import Table
from benchmarks.search.report import best_so_far, seconds_so_far
from benchmarks.search.smollm2 import WithDearBuilds, under_three_limits
from tuner.study.judged import JudgedTrial

_SEEDS = range(20)
Measure = Callable[[Table, Iterable[JudgedTrial]], list[float]]


class Replays:
    def __init__(self, folder: Path, seconds: float) -> None:
        self._folder, self._deadline = folder, time.monotonic() + seconds

    def of(self, tables: Sequence[Table], contenders: Sequence[Contender], measure: Measure) -> report.Results:
        return {
            contender.name: {t.name: [self._one(t, contender, seed, measure) for seed in _SEEDS] for t in tables}
            for contender in contenders
        }

    def _one(self, table: Table, contender: Contender, seed: int, measure: Measure) -> list[float]:
        if not (file := self._folder / table.name / contender.name / f"{seed}.json").exists():
            if time.monotonic() > self._deadline:
                sys.exit(f"stopped before {file}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(measure(table, contender.trials(table, seed))))
        return list(json.loads(file.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("landscapes", type=Path, nargs="*")
    parser.add_argument("--plot", type=Path, help="needs matplotlib")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no replay after this long")
    arguments = parser.parse_args()
    replays = Replays(arguments.results, arguments.seconds)
    shares = replays.of([Landscape(path) for path in arguments.landscapes], ON_LANDSCAPES, best_so_far)
    if arguments.landscapes:
        print(report.shares_table(shares), end="\n\n", flush=True)
    seconds = replays.of(under_three_limits(), ON_SMOLLM2, seconds_so_far)
    dear = replays.of(under_three_limits(WithDearBuilds), ON_DEAR_BUILDS, seconds_so_far)
    print(report.seconds_table(seconds), report.seconds_table(dear), sep="\n\n")
    if arguments.plot:
        report.plot(seconds, shares, arguments.plot)


if __name__ == "__main__":
    main()
