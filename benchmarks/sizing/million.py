"""Usage: python -m benchmarks.sizing.million [--requests 1000000] [--routing random] [--conversations]

The time and memory that it takes to size a day's trace from its file. The replays are left out: they wait for a server.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from search_spaces.workload import Workload
from tuner.fleet.replica import Replica, StepTime
from tuner.fleet.simulation import LatencyGoal
from tuner.fleet.sizing import size_fleet
from tuner.traces.served import read_demand

_DAY = 86_400
_TURNS = 4
_STEP = StepTime(((1, 0.015),), ((0, 0), (1, 1e-4)), ((0, 0), (1, 1.2e-4)), context_token=2e-7, prompt_pair=1e-8)
_REPLICA = Replica(_STEP, slots=64, prompt_chunk=2048, pool_tokens=200_000, preempts=True, error=0.03)


def _write_trace(path: Path, requests: int, turns: int) -> None:
    """Noon is four times as busy as midnight."""
    random = np.random.default_rng(0)
    drawn = random.random(4 * requests) * _DAY
    openings = drawn[random.random(len(drawn)) < 0.625 - 0.375 * np.cos(2 * np.pi * drawn / _DAY)][: requests // turns]
    times = (openings[:, None] + random.exponential(20, (len(openings), turns)).cumsum(axis=1)).ravel()
    lengths = random.lognormal(np.log((1000, 130)), 0.9, (len(times), 2)).clip(2, 8000)
    rows = np.column_stack([1000 * times, lengths, np.arange(len(times)) // turns])[np.argsort(times)]
    np.savetxt(path, rows, "%d", ",", header="timestamp_ms,input_tokens,output_tokens,chat", comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--routing", default="random")
    parser.add_argument("--conversations", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # Another process writes the trace, so that its memory does not count.
        arguments = (Path(folder, "day.csv"), options.requests, _TURNS if options.conversations else 1)
        writer = multiprocessing.Process(target=_write_trace, args=arguments)
        writer.start()
        writer.join()
        started = time.perf_counter()
        trace = {"file": "day.csv"} | ({"session": "chat"} if options.conversations else {})
        demand = read_demand(Workload(trace=trace), Path(folder), None, 0)
    read = time.perf_counter()
    fleet = size_fleet(demand, _REPLICA, LatencyGoal(2, 0.06), options.routing)
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"{fleet.requests:,} requests, {fleet.replicas} replicas: {seconds:.1f} s, of which {read - started:.1f} to"
        f" read; {usage.ru_utime + usage.ru_stime:.1f} s of CPU; {usage.ru_maxrss / 1024:.0f} MiB"
    )


if __name__ == "__main__":
    main()
