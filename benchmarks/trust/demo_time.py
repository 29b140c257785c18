"""The demo from an empty cache, with this tuner and with another release, one after the other.

    python -m benchmarks.trust.demo_time path/to/the/other/bin/tuner

Give the other release an environment of its own, with its own pinned versions. Each winner's export is then measured in
turns, so that the two are compared under the same conditions.

Against release 734251b, which confirms with a fixed number of rounds, on two Zen 5 cores: 0.56× its time, with a winner
as fast (1.00×, 0.94 to 1.03).
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_DEMO = "--model HuggingFaceTB/SmolLM2-135M-Instruct --memory 700MiB --input-tokens 32 --output-tokens 32 --trials 12"
_TURNS = 6


def demo(tuner: list[str], home: Path) -> float:
    """Returns its seconds, and leaves the winner in `home`/export."""
    environment, started = os.environ | {"TUNER_HOME": str(home)}, time.monotonic()
    subprocess.run([*tuner, "run", *_DEMO.split(), "--name", "demo"], env=environment, check=True)
    seconds = time.monotonic() - started
    subprocess.run([*tuner, "export", "demo", "--out", home / "export"], env=environment, check=True)
    return seconds


def throughput(home: Path) -> float:
    bench = subprocess.run([sys.executable, home / "export/run.py", "bench"], capture_output=True, check=True)
    return float(json.loads(bench.stdout)["throughput"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        now, before = demo([sys.executable, "-P", "-m", "tuner"], ours), demo([sys.argv[1]], theirs)
        print(f"Time: {now:.0f} s against {before:.0f} s, {now / before:.2f}×", flush=True)
        orders = ((ours, theirs) if turn % 2 else (theirs, ours) for turn in range(_TURNS))
        turns = [{home: throughput(home) for home in order} for order in orders]
        ratios = [turn[ours] / turn[theirs] for turn in turns]
    print(f"The winner's throughput: {statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
