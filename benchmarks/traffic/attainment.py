"""The simulated attainment against long replays on a real server.

python -m benchmarks.traffic.attainment RECORD.json -- python EXPORT/run.py serve --port {port}      about 10 minutes
python -m benchmarks.traffic.attainment RECORD.json            simulates a record again, with today's fit

The server is measured as a study confirms it, and a replica is fitted to its timings. The trace is then scaled to the
rates at which the simulation misses 5% and 15% of the requests, and replayed. So each prediction comes before its
replay. A replay also times the steps, so the last column tells a change of the speed from an error of the model.
"""

import json
import math
import random
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.traffic.exports import parser_with_traffic
from search_spaces.timings import Replayed, Timings
from search_spaces.workload import Workload
from tuner.fleet.demand import Demand, PrefixTree
from tuner.fleet.fit import fit, slowdown
from tuner.fleet.proof import turns_of
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal, simulate
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.command import reserved_port
from tuner.measure.traffic.http import Endpoint
from tuner.measure.traffic.replay import replay
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.server_process import ServerProcess
from tuner.measure.traffic.warm_up import connect, prove_longest_fits
from tuner.traces.served import read_demand, resolve_traffic

_COLUMNS = ("times", "input_tokens", "output_tokens", "sessions", "prefixes")


def write_trace(path: Path, prompt: int, reply: int) -> None:
    """Lognormal lengths around these medians, at random times."""
    draw = random.Random(0)
    times = sorted(draw.uniform(0, 1000) for _ in range(1000))
    with path.open("w") as file:
        for time in times:
            lengths = [max(2, round(median * min(4, draw.lognormvariate(0, 0.5)))) for median in (prompt, reply)]
            row = {"timestamp_ms": round(1000 * time), "input_length": lengths[0], "output_length": lengths[1]}
            print(json.dumps(row), file=file)


def stretch_of(trace: Demand, rate: float, seconds: float) -> Demand:
    """The trace at this mean rate, over and over."""
    period = len(trace) / rate
    scaled = replace(trace, times=trace.times * period / trace.times[-1])
    repeated = scaled.repeated(math.ceil(seconds / period), period)
    return repeated.take(np.flatnonzero(repeated.times < seconds))


def attainment(demand: Demand, replica: Replica, goal: LatencyGoal) -> float:
    return float(simulate(demand, replica).good(goal).mean())


def stretch_that_keeps(share: float, trace: Demand, replica: Replica, goal: LatencyGoal, seconds: float) -> Demand:
    low, high = 0.05, 200.0
    while high > 1.005 * low:
        rate = math.sqrt(low * high)
        holds = attainment(stretch_of(trace, rate, seconds), replica, goal) >= share
        low, high = (rate, high) if holds else (low, rate)
    return stretch_of(trace, low, seconds)


def record(
    path: Path, command: Sequence[str], workload: Workload, goal: LatencyGoal, shares: list[float], seconds: float
) -> None:
    traffic, _ = resolve_traffic(workload, Path.cwd(), None, seed=0)
    trace = read_demand(workload, Path.cwd(), None, seed=0)
    request = TrafficRequest(traffic.arrivals, **asdict(goal), confirm=0, run_timeout=min(600, 1.5 * seconds))
    with reserved_port() as port:
        quiet = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh", *(part.format(port=port) for part in command)]
        with ServerProcess(quiet) as server:
            client, _ = connect(Endpoint(port), "/health", None, request, server)
            report = measure(client, request, say=print, longest_call=prove_longest_fits(client, request))
            assert report.timings, f"lone requests break the limits: {report}"
            timings = Timings.from_json(report.timings)
            content: dict[str, Any] = {"goal": asdict(goal), "report": asdict(report), "replays": []}
            for number, share in enumerate(shares, 1):
                demand = stretch_that_keeps(share, trace, fit(timings), goal, seconds)
                replayed = replay(client, replace(request, replay=turns_of(demand, number << 32), timings=timings))
                columns = {name: getattr(demand, name).tolist() for name in _COLUMNS}
                content["replays"].append({**columns, "tree": demand.tree.as_lists, "replayed": replayed.as_json()})
                path.write_text(json.dumps(content))


def demand_of(stored: dict[str, Any]) -> Demand:
    times, *counts = (stored[name] for name in _COLUMNS)
    tree = PrefixTree(*(np.array(column, np.int32) for column in stored["tree"]))
    origins = np.arange(len(times), dtype=np.int32)
    return Demand(np.array(times), *(np.array(column, np.int32) for column in counts), origins=origins, tree=tree)


def show(path: Path) -> None:
    content = json.loads(path.read_text())
    goal = LatencyGoal(**content["goal"])
    timings = Timings.from_json(content["report"]["timings"])
    replica = fit(timings)
    print(f"{replace(timings, spans=())}\nThe fit's error is {replica.error:.1%}.\n")
    print(
        "| Requests | Rate | Simulated | Allowing for the error | Measured | Speed of steps | Simulated at that speed |"
    )
    print("|---" * 7 + "|")
    for stored in content["replays"]:
        demand = demand_of(stored)
        replayed = Replayed.from_json(stored["replayed"])
        factor = slowdown(replica, replayed.timings.spans)
        simulated, low, rescaled = (
            attainment(demand, each, goal) for each in (replica, replica.at_worst(), replica.slower(factor))
        )
        shares = " | ".join(f"{share:.1%}" for share in (simulated, low, replayed.attainment, 1 / factor, rescaled))
        print(f"| {len(demand)} | {len(demand) / demand.times[-1]:.2f} | {shares} |")


def main() -> None:
    parser = parser_with_traffic(__doc__)
    parser.add_argument("record", type=Path, help="gets the timings and every reply")
    parser.add_argument("command", nargs="*", help="starts the server on {port}")
    parser.add_argument("--medians", type=int, nargs=2, help="of prompts and replies, in place of the trace")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.95, 0.85], help="the attainments to aim at")
    parser.add_argument("--seconds", type=float, default=240, help="of each replay")
    options = parser.parse_args()
    if options.command:
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "trace.jsonl") if options.medians else options.trace
            if options.medians:
                write_trace(trace, *options.medians)
            goal = LatencyGoal(options.first_token, options.each_token)
            record(options.record, options.command, Workload(trace=str(trace)), goal, options.shares, options.seconds)
    show(options.record)


if __name__ == "__main__":
    main()
