"""The capacities of two exports on the same trace, limits and cores, such as ours and a tuned llama-server.

python -m benchmarks.traffic.versus OURS THEIRS      about 5 minutes, on an otherwise idle machine

For docs/benchmarks.md, llama.cpp was built for the host, with its chat parsing left unoptimized. Its study had eight
trials, of which none beat the baseline, F16 with four slots. Our side had `activations: fp32`.
"""

import json
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.traffic.exports import parser_with_traffic, server_of, traffic_of
from compile_backends.harness import REPORT_FILE
from search_spaces.machine import usable_memory_bytes
from tuner.measure.traffic.command import reserved_port, served_run
from tuner.measure.traffic.request import TrafficRequest
from tuner.workers.supervisor import supervise


def capacity(export: Path, request: TrafficRequest, vocabulary: int) -> float:
    with tempfile.TemporaryDirectory() as folder, reserved_port() as port:
        scratch = Path(folder)
        command = served_run(server_of(export, port, vocabulary), port, request, scratch)
        ended = supervise(command, scratch / "log", request.start_timeout + request.run_timeout, usable_memory_bytes())
        assert ended.succeeded, ended.output[-2000:]
        report = json.loads((scratch / REPORT_FILE).read_text())
    loads = ", ".join(f"{load['attainment']:.0%} at {load['rate']:.2f}" for load in report["loads"])
    print(f"{export}: {report['capacity'] or 0:.2f} a second, in {ended.seconds:.0f} s ({loads})", *report["notes"])
    return report["capacity"] or 0


def main() -> None:
    parser = parser_with_traffic(__doc__)
    parser.add_argument("exports", type=Path, nargs=2)
    parser.add_argument("--rounds", type=int, default=3, help="confirmations of each, in turns; 0 only searches")
    options = parser.parse_args()
    request, vocabulary = traffic_of(options)
    readings = [[capacity(export, request, vocabulary)] for export in options.exports]
    for seed in range(1, options.rounds + 1):
        for export, own in zip(options.exports, readings, strict=True):
            own.append(capacity(export, replace(request, confirm=own[0] or None, seed=seed), vocabulary))
    ours, theirs = (statistics.median(own[1:] or own) for own in readings)
    print(f"{ours:.2f} against {theirs:.2f} requests a second" + (f": {ours / theirs:.2f} times" if theirs else ""))


if __name__ == "__main__":
    main()
