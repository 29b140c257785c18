"""Measures how often `tuner diagnose` names the right kind, and its time and memory on huge logs.

    python benchmarks/diagnosis.py CASES [--gigabytes 1]

CASES is a folder with `logs.jsonl` (objects with `id`, `log`, `kind` and optionally `also_accepted`), and
`incident-logs/*.log`.

All labels are model-labelled, and no message was provoked on a GPU. The 37 logs that were in view when the signatures
were written all get the right kind. The estimate in docs/benchmarks.md is from fresh excerpts, one for each
report that a search returned, labelled before they were run. Of its 8 misses, 6 were `unknown`. Signatures have since
been added for most of them, so it cannot be repeated on the same excerpts. It scores the kind, not the advice.

A 1 GB log through a pipe, with the cause in its last line, on two AMD EPYC cores (single runs, start-up included):

    Filled with                         Time    Peak memory
    Progress lines                      9.7 s   72 MiB
    Coloured lines, with CRLF           23.5 s  91 MiB
    One endless line                    9.3 s   70 MiB
    Random bytes                        10.5 s  75 MiB
    One warning about memory, repeated  19.2 s  75 MiB
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from compile_backends.registry import all_signatures
from tuner.diagnosis.classifier import diagnose_text

_INCIDENTS = {"000": "device_oom", "001": "device_oom", "002": "device_oom", "003": "device_oom", "004": "unsupported"}
_CAUSE = b"\nRuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
_FILLERS = {
    "progress lines": b"2025-03-01 12:00:07,123 INFO engine.py:311 step 1042: 812.4 tokens/s, KV cache usage 41.5%\n",
    "in colour, CRLF": b"\x1b[36m[rank3]:\x1b[0m \x1b[32mINFO\x1b[0m step 1042: 812.4 tokens/s, cache usage 41.5%\r\n",
    "one endless line": b"0.1234, -5.678, error, " * 4,
    "random bytes": os.urandom(1 << 20),
    "look-alikes only": b"2025-03-01 12:00:07,123 WARNING engine.py:311 CUDA out of memory, retrying with batch 4\n",
}


def score(cases: Path) -> bool:
    labelled = [json.loads(line) for line in (cases / "logs.jsonl").read_text().splitlines()]
    for name, kind in _INCIDENTS.items():
        labelled.append({"id": name, "kind": kind, "log": (cases / "incident-logs" / f"{name}.log").read_text()})
    right = 0
    for case in labelled:
        failure = diagnose_text(case["log"], all_signatures())
        kind = failure.kind if failure else "unknown"
        is_right = kind in (case["kind"], *case.get("also_accepted", ()))
        right += is_right
        print(f"{case['id']:<32}{kind:<16}{'' if is_right else 'WRONG: it is ' + case['kind']}")
    print(f"{right} of {len(labelled)} right")
    return right == len(labelled)


def time_huge_log(name: str, filler: bytes, size: int) -> None:
    """The log is piped in, with the cause in its last line."""
    block, started = filler * ((1 << 20) // len(filler)), time.perf_counter()
    command = [sys.executable, "-P", "-m", "tuner", "diagnose", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for _ in range(size // len(block)):
            process.stdin.write(block)
        peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        kind = json.loads(process.communicate(_CAUSE)[0])["kind"]
    print(f"{name:<20}{kind:<12}{time.perf_counter() - started:6.1f} s{int(peak) / 1024:6.0f} MiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--gigabytes", type=float, default=1, help="the size of each huge log; 0 skips them")
    arguments = parser.parse_args()
    all_right = score(arguments.cases)
    for name, filler in _FILLERS.items() if arguments.gigabytes else ():
        time_huge_log(name, filler, int(arguments.gigabytes * 1e9))
    sys.exit(not all_right)
