"""Studies beside a neighbour that takes all the cores for a random third of their time, against quiet studies.

    python -m benchmarks.trust.neighbour [--seeds 10]

The program that is tuned burns a fixed CPU time on every core. So the neighbour slows it, the host's own changes of
speed do not, and any winner's quiet throughput follows from the median of what the quiet studies published.

So this tests the meters, and not the check for drift. No quiet study warned, and no other needed to.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

_COSTS = (1.6, 1.45, 1.3, 1.2, 1.12, 1.06, 1.0)  # of a unit of work; only the last is within 5% of the best
_PROGRAM = """
import json, os, sys, time
cost, started = float(sys.argv[1]), time.perf_counter()
for _ in os.sched_getaffinity(0):
    if not os.fork():
        while time.process_time() < 0.3 * cost:
            pass
        os._exit(0)
for _ in os.sched_getaffinity(0):
    os.wait()
print(json.dumps({"throughput": 100 / (time.perf_counter() - started)}))
"""
_SPIN = "import time; end = time.monotonic() + {}\nwhile time.monotonic() < end: pass"


def study(seed: int, neighbour: tuple[float, float] | None = None) -> tuple[dict[str, Any], float]:
    """Its result and its seconds. `neighbour` says when the neighbour comes, and for how long."""
    costs = [_COSTS[0], *random.Random(seed).sample(_COSTS[1:], len(_COSTS) - 1)]
    backend = {"name": "command", "run": [sys.executable, "-S", "spin.py", "{cost}"]}
    spinners: list[subprocess.Popen[bytes]] = []
    spin = [sys.executable, "-c", _SPIN.format(neighbour[1] if neighbour else 0)]
    arrival = threading.Timer(
        neighbour[0] if neighbour else threading.TIMEOUT_MAX,
        lambda: spinners.extend(subprocess.Popen(spin) for _ in os.sched_getaffinity(0)),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spin.py").write_text(_PROGRAM)
        Path(folder, "study.json").write_text(json.dumps({"backend": backend, "space": {"cost": costs}, "seed": seed}))
        command = [sys.executable, "-P", "-m", "tuner", "run", f"{folder}/study.json", "--json"]
        started = time.monotonic()
        arrival.start()
        try:
            done = subprocess.run(command, env=os.environ | {"TUNER_HOME": folder}, capture_output=True, check=True)
        finally:
            arrival.cancel()
            for spinner in spinners:
                spinner.kill()
                spinner.wait()
    return json.loads(done.stdout), time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    pairs = []
    for seed in range(parser.parse_args().seeds):
        quiet, seconds = study(seed)
        busy, longer = study(seed, (random.Random(seed).uniform(0, 2 * seconds / 3), seconds / 3))
        pairs.append((quiet, busy))
        repeats = sum(trial["repeats"] for trial in busy["trials"])
        print(
            f"seed {seed}: quiet {_outcome(quiet, seconds)}; busy {_outcome(busy, longer)}, {repeats} repeats in trials"
        )
    unit = statistics.median(quiet["best"]["throughput"] * _cost(quiet) for quiet, _ in pairs)
    errors = [abs(busy["best"]["throughput"] * _cost(busy) / unit - 1) for _, busy in pairs]
    warned = [busy["disturbed"] for _, busy in pairs]
    as_good = sum(_cost(quiet) / _cost(busy) >= 0.95 for quiet, busy in pairs)
    honest = sum(error <= 0.1 or warns for error, warns in zip(errors, warned, strict=True))
    print(f"Of {len(pairs)} studies beside the neighbour, {as_good} have a winner within 5% of the quiet study's.")
    print(f"Of their figures, {honest} are within 10% or warn, and {sum(warned)} warn.")
    print(f"{sum(error <= 0.05 for error in errors)} are within 5%; the worst is {max(errors):.1%} off.")
    print(f"Of the quiet studies, {sum(quiet['disturbed'] for quiet, _ in pairs)} warn of disturbance")


def _cost(result: dict[str, Any]) -> float:
    return float(result["best"]["config"]["cost"])


def _outcome(result: dict[str, Any], seconds: float) -> str:
    return f"cost {_cost(result)} at {result['best']['throughput']:.1f} in {seconds:.0f} s"


if __name__ == "__main__":
    main()
