"""`tuner check` on a real program: 20 checks at the speed that its study measured, and 20 after it has lost 15%.

    python -m benchmarks.trust.check_command

The program burns a set CPU time, which varies by 3% from run to run, and reports its speed by the wall clock. So other
work slows it, and the host's own changes of speed do not. The checks are shared among studies, each with its own luck.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

_PROGRAM = """
import random, sys, time
seconds = 0.13 * float(sys.argv[1]) / {speed} * random.lognormvariate(0, 0.03)
started, end = time.perf_counter(), time.process_time() + seconds
while time.process_time() < end:
    pass
print('{{"throughput": %f}}' % (1 / (time.perf_counter() - started)))
"""
_BACKEND = {"name": "command", "run": [sys.executable, "-S", "burn.py", "{cost}"]}
_SPEEDS = (1, 0.85)


def _tuner(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command, environment = [sys.executable, "-P", "-m", "tuner", *arguments], os.environ | {"TUNER_HOME": str(folder)}
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, check=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=2)
    parser.add_argument("--checks", type=int, default=10, help="for each study, at each speed")
    options, codes = parser.parse_args(), {speed: Counter[int]() for speed in _SPEEDS}
    for study in range(options.studies):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "burn.py").write_text(_PROGRAM.format(speed=1))
            (folder / "study.json").write_text(json.dumps({"backend": _BACKEND, "space": {"cost": [1.5, 1]}}))
            _tuner(folder, "run", "study.json", "--name", "burn").check_returncode()
            for speed in _SPEEDS * options.checks:
                (folder / "burn.py").write_text(_PROGRAM.format(speed=speed))
                done = _tuner(folder, "check", "burn", "--json")
                codes[speed][done.returncode] += 1
                found = json.loads(done.stdout or sys.exit(done.stderr))
                outcome = f"exit {done.returncode}, ratio {found['ratio'] or 0:.3f}, {len(found['runs'])} readings"
                print(f"study {study} at speed {speed}: {outcome}", flush=True)
    for speed, counts in codes.items():
        print(f"At speed {speed}: {counts[0]} passed, {counts[1]} regressed, and {counts[3]} had no verdict.")


if __name__ == "__main__":
    main()
