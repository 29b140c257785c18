"""Kills drivers, workers and servers at seeded moments, and checks that the studies lose nothing.

python -m benchmarks.soak                                  # 40 studies, and 200 kills
python -m benchmarks.soak --seeds 0 8 --out soak.jsonl     # a part; it prints the sum of all that the file holds

It needs PostgreSQL's server programs, and is not part of CI.

A seed fixes the study, the victims and how far into each moment a kill comes; the exact instruction that it meets
varies from run to run. Half of the studies are served, half use PostgreSQL, and half are updated to a wider space, the
plain ones also to another limit. The driver, Ray and the databases are real. The compiler and the server are stand-ins
with known results, which keep a ledger of their own, and each starts a helper that leaves its session and holds a port.
The programs and workers of one config are not killed repeatedly, because such a trial is meant to fail.

After each kill, the victim's descendants and ports must be gone within 10 s (a raylet's, once the driver has stopped).
After each driver's end, nothing may be left at all, and the stored study is held against what it had stored before,
what the driver printed, and the ledger:

- Lost: A result that was stored, printed or in the journal is gone or replaced, or a config ends without one
- Doubled: A config has two trials, is compiled again after it ran, or has a run that neither a stored reading nor a
  kill explains
- Wrong verdict: An outcome, or a plain study's speed or winner, is not the known one, or a reading has no run in the
  ledger
- Stuck: A driver hangs, prints a traceback, or fails without having been killed

The 200 kills of seeds 0 to 39 caused none of these faults in 350 trials, and left no process or port. The victims had
515 descendants and 499 ports, which were gone within 0.4 s. The run took 12 minutes of CPU time, in three parts at once
on two cores, so `TUNER_INTERFERENCE_LIMIT` is 100% in the soak.

    Killed                               Start-up  Compile  Run  Recording  Confirmation  Update  All
    The driver                           22        6        16   22         12            28      106
    A Ray worker                         6         9        15   6          2                     38
    A compiler or a measured program               7        10              3                     20
    A server                                                10              8                     18
    PostgreSQL's process for the driver                     5    4                                9
    The raylet                                              7                                     7
    The client that loads the server                        1               1                     2

The 22 drivers that were recording all died with the result still in their journal. Of the 28 that were updating, 14
died before the commit. `tests/benchmarks/test_soak.py` shows that the checks of results, processes and ports can fail.
The soak covers neither clusters, nor accelerators, nor a power cut.
"""

import argparse
import contextlib
import json
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.soak.ordeal import Ordeal
from benchmarks.soak.plan import KILLS, VICTIMS, plan_of
from benchmarks.soak.processes import adopt_orphans
from tests.support.postgres import Postgres, find_programs

_FAULTS = ("lost", "doubled", "wrong verdict", "process left", "port left", "stuck")


def soak(seeds: range) -> Iterator[dict[str, Any]]:
    adopt_orphans()
    plans, postgres = [*map(plan_of, seeds)], None
    with contextlib.ExitStack() as on_exit:
        if any(plan.on_postgres for plan in plans):
            if not find_programs():
                sys.exit("These seeds need PostgreSQL's server programs, and initdb was not found.")
            on_exit.callback((postgres := Postgres()).remove)
        for plan in plans:
            folder, started, used = Path(tempfile.mkdtemp(prefix="soak-")), time.monotonic(), _cpu_seconds()
            result = Ordeal(plan, folder, postgres).run()
            print(f"seed {plan.seed}: {len(result['kills'])} kills", *result["faults"], sep="\n  ", file=sys.stderr)
            if result["faults"]:
                print(f"  Its logs are kept in {folder}.", file=sys.stderr)
            else:
                shutil.rmtree(folder)
            yield result | {"seconds": time.monotonic() - started, "cpu_seconds": _cpu_seconds() - used}


def _cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def summary(results: Sequence[dict[str, Any]]) -> Iterator[str]:
    kills = [kill | {"plan": plan_of(result["seed"])} for result in results for kill in result["kills"]]
    counts, moments = Counter((kill["victim"], kill["moment"]) for kill in kills), [*VICTIMS, "update"]
    yield f"| Killed | {' | '.join(moments)} | all |\n|---|{'---|' * (len(moments) + 1)}"
    for victim, total in Counter(kill["victim"] for kill in kills).most_common():
        yield f"| {victim} | {' | '.join(str(counts[victim, moment] or '') for moment in moments)} | {total} |"

    def total(key: str, of: Sequence[dict[str, Any]] = results) -> float:
        return float(sum(each[key] for each in of))

    plans = [kill["plan"] for kill in kills]
    yield (
        f"\n{len(kills)} of {KILLS * len(results)} planned kills, in {len(results)} studies of {total('trials'):.0f} "
        f"trials: {sum(plan.is_served for plan in plans)} served, {sum(plan.on_postgres for plan in plans)} on "
        f"PostgreSQL, {sum(len(plan.stages) > 1 for plan in plans)} with an update."
    )
    in_a_write = sum(kill["in_a_write"] for kill in kills if kill["victim"] == "driver")
    early = sum(kill.get("before_the_commit", False) for kill in kills)
    yield f"{in_a_write} drivers died with a result in the journal, and {early} before their update was committed."
    yield (
        f"The victims had {total('processes', kills):.0f} descendants and {total('ports', kills):.0f} ports. "
        f"The longest wait for them to go was {max((kill['seconds'] for kill in kills), default=0)} s."
    )
    faults = Counter(fault.partition(":")[0] for result in results for fault in result["faults"])
    yield f"Faults: {', '.join(f'{kind} {faults[kind]}' for kind in _FAULTS)}."
    yield f"It took {total('seconds') / 60:.1f} minutes, and {total('cpu_seconds') / 60:.1f} of CPU time."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 40), metavar=("FIRST", "AFTER_LAST"))
    parser.add_argument("--out", type=Path, help="a file that each study's result is appended to")
    options, results = parser.parse_args(), []
    for result in soak(range(*options.seeds)):
        results.append(result)
        if options.out:
            with options.out.open("a") as file:
                print(json.dumps(result), file=file)
    if options.out:
        results = [json.loads(line) for line in options.out.read_text().splitlines()]
    print(*summary(results), sep="\n")
    sys.exit(any(result["faults"] for result in results))


if __name__ == "__main__":
    main()
