"""Runs under the vendor's interpreter, and in the export."""

import json
import os
import sys
import time
from pathlib import Path

from compile_backends import harness


def build(job, file):
    if job["beads"] == 3:
        sys.exit("abacus: the rods are full")
    if ledger := os.environ.get("ABACUS_LEDGER"):
        with Path(ledger).open("a") as opened:
            print(job["beads"], file=opened)
    file.write_text(json.dumps(job))


def generator(module):
    seconds = 0.002 / json.loads(module.read_text())["beads"]

    def generate(_prompts, lengths):
        for step in range(max(lengths)):
            time.sleep(seconds)
            yield [number for number, length in enumerate(lengths) if step < length]

    return generate


def measure(job, request):
    harness.serve_request(request, generator(Path(job["module"])), job["vocabulary"], harness.resident_peak_bytes)


def main(folder):
    request = harness.Request([[(4, 2)]], [(4, 2)])
    report = harness.measure(request, generator(folder / "module.json"), 2, harness.resident_peak_bytes)
    print(json.dumps({"throughput": report.throughput}))


if __name__ == "__main__":
    task, job_file, file = sys.argv[1:]
    job = json.loads(Path(job_file).read_text())
    Path(job_file).unlink()
    {"build": build, "measure": measure}[task](job, Path(file))
