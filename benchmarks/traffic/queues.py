"""The capacity that served runs find for stand-in servers, against queueing theory.

python -m benchmarks.traffic.queues                  over HTTP, all cases at once: about 8 minutes, nearly all asleep
python -m benchmarks.traffic.queues --simulate 40    in simulated time, for the bias and spread over 40 studies
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.traffic.simulation import Simulation, Slots
from benchmarks.traffic.theory import capacity_of
from compile_backends.harness import Report
from search_spaces.traffic import Arrival
from tests.support.served import run_served
from tuner.measure.long_run import for_long_run
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.request import TrafficRequest

CASES = {
    "M/D/1, 100 ms": (Slots(1, 0.1), None),
    "M/D/1, 100 ms, first token in 300 ms": (Slots(1, 0.1), 0.3),
    "M/D/1, 100 ms, first token in 1 s": (Slots(1, 0.1), 1.0),
    "M/D/1, 250 ms, first token in 1 s": (Slots(1, 0.25), 1.0),
    "M/M/1, 50 ms, first token in 500 ms": (Slots(1, 0.05, exponential=True), 0.5),
    "M/M/4, 200 ms": (Slots(4, 0.2, exponential=True), None),
    "M/M/4, 200 ms, first token in 500 ms": (Slots(4, 0.2, exponential=True), 0.5),
}
Runner = Callable[[Slots, TrafficRequest], Report]


def over_http(server: Slots, request: TrafficRequest) -> Report:
    options = [f"--slots={server.slots}", f"--service={server.service}", *["--exponential"] * server.exponential]
    with tempfile.TemporaryDirectory() as scratch:
        ended, report, _ = run_served(Path(scratch), request, *options)
    assert report, ended.output
    return for_long_run(report, request)


def simulated(server: Slots, request: TrafficRequest) -> Report:
    return for_long_run(measure(Simulation(server, request.seed), request), request)


def errors_of_a_study(run: Runner, server: Slots, limit: float | None, number: int) -> tuple[float, float]:
    """The relative errors of a trial's search, and of the median of three confirmations."""
    request = TrafficRequest((Arrival(32, 4),), limit, seed=4 * number)
    first, truth = run(server, request).capacity, capacity_of(server, limit)
    again = [run(server, replace(request, confirm=first, seed=request.seed + n)).capacity for n in (1, 2, 3)]
    return first / truth - 1, statistics.median(again) / truth - 1


def row(name: str, studies: int | None) -> str:
    errors = [errors_of_a_study(simulated if studies else over_http, *CASES[name], n) for n in range(studies or 1)]
    cells = [
        f"{statistics.fmean(part):+.1%}" + (f" ± {statistics.stdev(part):.1%}" if studies else "")
        for part in zip(*errors, strict=True)
    ]
    return f"| {name} | {capacity_of(*CASES[name]):.2f} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--simulate", type=int, metavar="STUDIES")
    studies = parser.parse_args().simulate
    print("| Server | True capacity | Search | Confirmed |\n|---|---|---|---|")
    with ThreadPoolExecutor(1 if studies else len(CASES)) as pool:
        print(*pool.map(lambda name: row(name, studies), CASES), sep="\n")
