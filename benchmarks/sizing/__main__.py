"""Usage: python -m benchmarks.sizing [--cases 100] [--first 0] [--no-faults]

A count holds if every five minutes keep the attainment in each of three runs of the truth.
"""

import argparse
import functools
import math
import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.sizing.cases import Case, drawn, known_faults, poisson
from benchmarks.sizing.outside import advise
from benchmarks.sizing.truth import serve, worst_five_minutes

_RUNS = 3
_LONG_RUN_SECONDS = 1800


@dataclass(frozen=True)
class Result:
    advised: int
    needed: int
    holds: bool
    dividing_holds: bool  # the rate over the measured capacity


def _fewest(holds: Callable[[int], bool], guess: int) -> int:
    count = guess
    while not holds(count) and count < 4 * guess + 8:
        count += 1
    while count > 1 and holds(count - 1):
        count -= 1
    return count


def _keeps(case: Case, rows: list, replicas: int, seed: int) -> bool:
    jobs = serve(rows, case.server, replicas, case.routing, seed)
    return worst_five_minutes(jobs, case.first_token, case.each_token) >= case.attainment - 1e-9


def _long_runs(case: Case, rate: float) -> int:
    """How many of the runs hold, on one replica at this rate."""
    draw = random.Random(0)

    def lengths() -> tuple[int, int]:
        row = draw.choice(case.rows)
        return row.prompt, row.reply

    return sum(_keeps(case, poisson(draw, rate, 0, _LONG_RUN_SECONDS, lengths), 1, seed) for seed in range(_RUNS))


def _judge(name: str, case: Case, folder: Path) -> Result | None:
    fleet, measured = advise(case, folder)
    if not fleet or not fleet.replicas:
        print(f"{name:34} no fleet: {fleet.obstacle if fleet else 'no timings'}", flush=True)
        return Result(0, 0, holds=False, dividing_holds=False)
    if not case.is_timed:
        shares = {"simulated": fleet.capacity, "a tenth more": 1.1 * fleet.capacity, "of a short load": measured}
        told = [f"{what} {rate:.2f}/s: {_long_runs(case, rate)} of {_RUNS} hold" for what, rate in shares.items()]
        print(f"{name:34} {'; '.join(told)}", flush=True)
        return None

    @functools.cache
    def holds(count: int) -> bool:
        return all(_keeps(case, case.rows, count, seed) for seed in range(_RUNS))

    divided = math.ceil(fleet.rate / measured) if measured else 1
    needed = _fewest(holds, fleet.replicas)
    replays = " ".join(f"{each.replicas}:{each.attainment:.0%}/{each.slowdown:.2f}" for each in fleet.replays)
    print(
        f"{name:34} {case.routing:12} {case.attainment:5.0%} advised {fleet.replicas:3} needed {needed:3}"
        f" by dividing {divided:3} error {fleet.error:4.0%} replays {replays}",
        "" if holds(fleet.replicas) else "MISS",
        flush=True,
    )
    return Result(fleet.replicas, needed, holds(fleet.replicas), divided >= needed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    parser.add_argument("--no-faults", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = [] if options.no_faults else [_judge(case.kind, case, Path(folder)) for case in known_faults()]
        for seed in range(options.first, options.first + options.cases):
            case = drawn(seed)
            results.append(_judge(f"{seed} {case.kind}", case, Path(folder)))
    judged = [result for result in results if result]
    excess = sum(max(0, each.advised - each.needed) for each in judged) / sum(each.needed for each in judged)
    print(f"{sum(each.holds for each in judged)} of {len(judged)} advised fleets hold")
    print(f"{sum(each.dividing_holds for each in judged)} would by dividing the rate by the measured capacity")
    print(f"{excess:.1%} more replicas than needed")
    print(f"{sum(each.advised > 1.2 * each.needed + 1 for each in judged)} fleets are over 20% plus one too large")


if __name__ == "__main__":
    main()
