"""`python -m benchmarks.serving [CASE...]`: a confirmation run, `run.py bench` and the server, in turns."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.direct import Direct
from benchmarks.serving.load import Traffic, throughput
from compile_backends.base.outcome import Outcome
from compile_backends.harness import Report, resident_peak_bytes
from search_spaces.units import MIB
from storage.home import Home
from tests.support.facts import measurement, result_of
from tuner.export.writer import export
from tuner.measure.full_batches import batch_request
from tuner.study.judged import JudgedTrial
from tuner.study.problem import build_steps

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "batch-16": {"dtype": "fp16", "batch_size": 16},
    "batch-1": {"dtype": "int8", "batch_size": 1},  # HTTP costs the most here, relative to a step
    "caching": {"dtype": "int8", "batch_size": 8, "allocator": "caching", "prefill_chunk": 64},
}
_RAGGED_REQUESTS = 96
_LEAST_REQUESTS = 4


@contextlib.contextmanager
def _server(folder: Path) -> Iterator[tuple[int, int]]:
    """Starts the export's server, and yields its port and its process id."""
    command = [sys.executable, "-E", folder / "run.py", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield int(server.stderr.readline().removesuffix("/v1\n").rpartition(":")[2]), server.pid
        finally:
            server.terminate()


def _confirm(direct: Direct) -> Report:
    ran = direct.tasks.run(direct.config, direct.build().folders, batch_request(direct.problem, direct.config))
    if ran.failure:
        sys.exit(ran.failure.evidence)
    return ran.report


def _bench(folder: Path) -> Report:
    return Report(**json.loads(subprocess.check_output([sys.executable, "-E", folder / "run.py", "bench"])))


def _spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def compare(case: str, model: str, turns: int, folder: Path) -> None:
    direct = Direct.of({"weight_layout": "panels"} | CASES[case], model=model)
    entries = {step.name: entry for entry, step in build_steps(direct.problem, direct.config).items()}
    trial = JudgedTrial(
        number=0, config=direct.config, outcome=Outcome.OK, throughput=0, measurement=measurement(artifacts=entries)
    )
    export(result_of(direct.problem.record, [trial]), Home.find(), folder, 0)
    request, traffic = batch_request(direct.problem, direct.config), Traffic(folder)
    shapes, clients = [shape for batch in request.batches for shape in batch], 2 * direct.config["batch_size"]
    shapes *= max(2, _LEAST_REQUESTS // len(shapes))  # a confirmation run has two rounds or more
    served, benched, confirmed = [], [], []
    with _server(folder) as (port, process):
        throughput(port, traffic.steady([(8, 2)]), 1)
        for turn in range(turns):
            sides = [
                lambda: served.append(throughput(port, traffic.steady(shapes), clients)),
                lambda: confirmed.append(_confirm(direct)),
                lambda: benched.append(_bench(folder)),
            ]
            for side in reversed(sides) if turn % 2 else sides:
                side()
        steady_peak = resident_peak_bytes(process)
        throughput(port, traffic.ragged(_RAGGED_REQUESTS, direct.problem.definition.workload.context), clients + 48)
        ragged_peak = resident_peak_bytes(process)
    rates, peak = [run.throughput for run in confirmed], min(run.peak_bytes for run in confirmed)
    limit = peak + direct.problem.backend.serving_bytes()  # the lowest limit that accepts this config
    print(f"{case}: confirmed at {_spread(rates)} tokens/s, {peak / MIB:.0f} MiB; the limit {limit / MIB:.0f} MiB")
    print(f"  server {_spread([ours / theirs for ours, theirs in zip(served, rates, strict=True)])} of that;", end=" ")
    print(f"{steady_peak / MIB:.0f} MiB, and {ragged_peak / MIB:.0f} MiB after ragged requests")
    print(f"  bench  {_spread([run.throughput / rate for run, rate in zip(benched, rates, strict=True)])};", end=" ")
    print(f"{max(run.peak_bytes for run in benched) / MIB:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            compare(case, arguments.model, arguments.turns, Path(folder) / "export")


if __name__ == "__main__":
    main()
