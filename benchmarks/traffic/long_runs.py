"""Whether one replica holds its confirmed capacity in a long run. The servers are those of `benchmarks.sizing`.

python -m benchmarks.traffic.long_runs [TRACE...]      about a minute; each trace adds its lengths as a case
"""

import itertools
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.sizing.outside import Outside
from benchmarks.sizing.truth import Engine, Row, Threads, serve
from search_spaces.traffic import Arrival
from search_spaces.workload import Workload
from tuner.measure.long_run import for_long_run
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.request import TrafficRequest
from tuner.traces.served import resolve_traffic

_ENGINE = Engine(64, 0.015, 2e-7, 1.2e-4, 1e-8, 5e-5, 200_000, 2048, preempts=True, caches=False)
_SEEDS = 4
_REQUESTS = 12_000


def lognormal(prompt: int, reply: int, spread: float, seed: int) -> tuple[Arrival, ...]:
    draw = random.Random(seed)
    return tuple(Arrival(prompt, min(3486, 1 + int(reply * draw.lognormvariate(0, spread)))) for _ in range(384))


def cases(seed: int, traces: list[str]) -> Iterator[tuple[str, Threads | Engine, TrafficRequest]]:
    yield "Heavy tails on 4 slots", Threads(4, 0.02, 0, 0.008), TrafficRequest(lognormal(64, 22, 1.4, seed), 1)
    yield "A filling pool", replace(_ENGINE, pool=16_000), TrafficRequest(lognormal(400, 150, 0.8, seed), 1, 0.05)
    yield "99.9%", _ENGINE, TrafficRequest(lognormal(400, 60, 0.6, seed), 0.5, attainment=0.999)
    for trace in traces:
        traffic, _ = resolve_traffic(Workload(trace=trace), Path.cwd(), None, seed)
        arrivals = tuple(Arrival(each.input_tokens, each.output_tokens) for each in traffic.arrivals)
        yield Path(trace).name, _ENGINE, TrafficRequest(arrivals, 1.5, 0.04)


def attainment(server: Threads | Engine, request: TrafficRequest, rate: float, requests: int = _REQUESTS) -> float:
    draw = random.Random(request.seed + 100)
    times = itertools.accumulate(draw.expovariate(rate) for _ in range(requests))
    drawn = zip(times, draw.choices(request.arrivals, k=requests), strict=True)
    jobs = serve([Row(time, each.input_tokens, each.output_tokens) for time, each in drawn], server, 1, "random", 0)
    each_token = request.time_per_output_token or 1e9
    return fmean(
        job.first - job.sent <= request.time_to_first_token and job.last - job.first <= each_token * (job.row.reply - 1)
        for job in jobs
    )


def main() -> None:
    print("| Case | Short loads | Attainment there | Capacity | Attainment there |\n|---|---|---|---|---|")
    held = []
    for seed in range(_SEEDS):
        for name, server, asked in cases(seed, sys.argv[1:]):
            request = replace(asked, seed=seed, confirm=0)
            short = measure(Outside(server, request.arrivals, seed), request)
            rates = (short.capacity, for_long_run(short, request).capacity)
            kept = [attainment(server, request, rate) for rate in rates]
            held.append([share >= request.attainment for share in kept])
            print(f"| {name} |", *(f"{rate:.2f} | {share:.2%} |" for rate, share in zip(rates, kept, strict=True)))
    before, after = map(sum, zip(*held, strict=True))
    print(f"Of {len(held)} long runs, {before} held at the short loads' rate, and {after} at the capacity.")


if __name__ == "__main__":
    main()
