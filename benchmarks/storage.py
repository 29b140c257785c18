"""How storage scales: `python -m benchmarks.storage [--storage URL]`. Give it an empty database, or none.

It fills a database with studies of 5,000 made-up trials of 10 knobs. With `--studies 4`, SQLite and two cores of an AMD
EPYC; commands include their start, and are the median of three runs:

                                                      Small   5,000 trials
    Storing a trial (the first 100, and the last)     2.9 ms  3.2 ms
    `tuner list` (10 trials, and four large studies)  0.91 s  1.06 s
    `tuner show`                                      1.05 s  4.2 s
    `tuner show --json`                               1.02 s  1.65 s

With `--storage URL` and PostgreSQL 15 on a Unix socket, without `fsync`, a trial takes 7 ms and `show` 4.5 s.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compile_backends.base.outcome import Outcome
from storage.database import Database
from storage.home import Home
from storage.stored_study import StoredStudy
from tests.support.stored import ended
from tuner.study.new_study import define_study
from tuner.study.problem import Problem

_SPACE = {f"knob{number}": [1, 2, 4, 8, 16] for number in range(10)}
_DEFINITION = {"backend": {"name": "command", "run": ["true", *(f"{{{knob}}}" for knob in _SPACE)]}, "space": _SPACE}
_OUTCOMES = [Outcome.OK] * 6 + [Outcome.SCREENED, Outcome.OVER_LIMIT, Outcome.CUT_SHORT, Outcome.CRASH]


def _fill(study: StoredStudy, trials: int) -> list[float]:
    """Returns the seconds that storing each trial took. The trials' figures are made up."""
    space, chance, seconds = Problem.of(study.record).space, random.Random(0), []
    with study.lease:
        for _ in range(trials):
            config = {knob: chance.choice(values) for knob, values in _SPACE.items()}
            outcome, speed = chance.choice(_OUTCOMES), chance.uniform(1, 100)
            reason = None if outcome == Outcome.OK else "a reason of the usual length, which names a limit and a size"
            started = time.perf_counter()
            trial = study.add_trial(config, space)
            study.save_trial(ended(trial, outcome, objective=speed, reason=reason, constraints={"memory": -0.1}))
            seconds.append(time.perf_counter() - started)
    return seconds


def _time_command(*arguments: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tuner", *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storage", default="", help="default: SQLite in a temporary folder")
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--studies", type=int, default=1, help="of that size")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TUNER_HOME=folder, TUNER_STORAGE=options.storage)
        database = Database(Home(Path(folder)))

        def create(name: str) -> StoredStudy:
            fields = {"name": name, **_DEFINITION}
            return database.create(define_study(None, fields, database, compile_only=False, screening=True))

        _fill(create("small"), 10)
        small_list = _time_command("list")
        for number in range(options.studies):
            writes = _fill(create(f"large-{number}"), options.trials)
        print(f"{'':<16}{'few trials':>12}{f'{options.trials} trials':>14}{'ratio':>8}")
        _report("store a trial", statistics.median(writes[:100]), statistics.median(writes[-100:]))
        _report("list", small_list, _time_command("list"))
        for flags in ([], ["--json"]):
            times = [_time_command("show", name, *flags) for name in ("small", "large-0")]
            _report(" ".join(["show", *flags]), *times)


def _report(what: str, small: float, large: float) -> None:
    print(f"{what:<16}{small:>10.4f} s{large:>12.4f} s{large / small:>8.2f}")


if __name__ == "__main__":
    main()
