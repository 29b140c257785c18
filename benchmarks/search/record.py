"""Measures every config of a study into a table, with the product's own build, score and run tasks.

    python -m benchmarks.search.record STUDY.yaml TABLE.csv [--seconds N]

It goes on where the table ends. Start with an empty TUNER_HOME: a cached step has no time to record.
"""

import argparse
import csv
import random
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.search.replay import define
from search_spaces.knobs import Config, as_text
from storage.home import Home
from tuner.measure.full_batches import batch_request
from tuner.study.problem import Problem
from tuner.study.quality.gate import all_steps
from tuner.workers.work import tasks_for


def measure(problem: Problem, home: Home, config: Config) -> dict[str, Any]:
    """A step's seconds are in the row that built it, and 0 in the rows that found it cached."""
    tasks = tasks_for(problem, home, config, home.log(problem.record.id, 0))
    row: dict[str, Any] = {}
    folders: dict[str, Path] = {}
    perplexities: dict[str, float] = {}
    for entry, step in all_steps(problem, config).items():
        built = tasks.build({entry: step}, folders)
        if built.failure:
            sys.exit(f"{config}: {built.failure.evidence}")
        folders, perplexities = built.folders, perplexities | built.perplexities
        row[f"{step.name}_seconds"] = round(built.seconds, 2)
    ran = tasks.run(config, folders, replace(batch_request(problem, config), enough_seconds=0))
    if ran.failure:
        sys.exit(f"{config}: {ran.failure.evidence}")
    return row | {
        "run_seconds": round(ran.seconds, 2),
        "throughput": round(ran.report.throughput or 0, 2),
        "peak_bytes": ran.report.peak_bytes,
        "perplexity": round(perplexities["score"], 4),
        "reference_perplexity": round(perplexities["reference"], 4),
    }


def record(problem: Problem, home: Home, table: Path, seconds: float) -> int:
    """Returns how many configs are left."""
    space, deadline = problem.space, time.monotonic() + seconds
    configs = [space.complete(choice) for choice in space.choices()]
    random.Random(0).shuffle(configs)  # so that the machine's drift does not look like a knob's effect
    done = max(0, len(table.read_text().splitlines()) - 1) if table.exists() else 0
    while done < len(configs) and time.monotonic() < deadline:
        row = {name: as_text(configs[done][name]) for name in space.varying} | measure(problem, home, configs[done])
        with table.open("a") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows([row.values()] if done else [row.keys(), row.values()])
        done += 1
    return len(configs) - done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no config after this long")
    arguments, home = parser.parse_args(), Home.find()
    print(f"{record(define(arguments.study), home, arguments.table, arguments.seconds)} configs are left")


if __name__ == "__main__":
    main()
