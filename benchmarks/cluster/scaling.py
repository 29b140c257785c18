"""How near to linear a study's speed is in the number of nodes, with trials that only sleep.

python -m benchmarks.cluster.scaling [--nodes 8] [--seconds 5] [--trials-each 8]

The result in docs/benchmarks.md is with these defaults, and leaves out the 4 to 5 s of joining the cluster.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cluster.loopback import LoopbackCluster, loopback_cluster


def trials_per_second(cluster: LoopbackCluster, folder: Path, trials: int, seconds: float) -> float:
    """Times the trials from the first's start to the last's end. The time to join the cluster is printed apart."""
    run = ["sh", "-c", f"sleep {seconds}; echo speed $(($1 * 7 % 31 + $2))", "-", "{a}", "{b}"]
    study = {
        "backend": {"name": "command", "run": run, "metrics": {"throughput": r"speed (\d+)"}},
        "space": {"a": {"low": 1, "high": 100}, "b": {"low": 1, "high": 100}},
        "budget": {"trials": trials},
        "confirmation": {"rounds": 0},
    }
    (folder / "study.json").write_text(json.dumps(study))
    command = [sys.executable, "-m", "tuner", "run", folder / "study.json", "--ray-address", cluster.address]
    environment, launched = os.environ | cluster.variables | {"TUNER_HOME": str(folder / "driver")}, time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment) as driver:
        moments = [time.monotonic() for line in driver.stderr or () if line.startswith(b"trial ")]
    if driver.returncode:
        sys.exit("the study failed")
    print(f"{trials} trials took {moments[-1] - moments[0]:.1f} s, after {moments[0] - launched:.1f} s to start")
    return trials / (moments[-1] - moments[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--trials-each", type=int, default=8)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, loopback_cluster(folder := Path(scratch)) as cluster:
        cluster.add("node-0")
        one = trials_per_second(cluster, folder, given.trials_each, given.seconds)
        for number in range(1, given.nodes):
            cluster.add(f"node-{number}")
        many = trials_per_second(cluster, folder, given.trials_each * given.nodes, given.seconds)
    print(f"{given.nodes} nodes are {many / one:.2f} times as fast as one: {many / one / given.nodes:.0%} of linear")


if __name__ == "__main__":
    main()
