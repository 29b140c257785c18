"""What is measured of one replay."""

import itertools
from collections.abc import Iterable

from benchmarks.search.replay import Table
from compile_backends.base.outcome import Outcome
from tuner.study.judged import JudgedTrial

TRIALS, TARGET = 60, 0.95


def best_so_far(table: Table, trials: Iterable[JudgedTrial]) -> list[float]:
    """After each trial, as a share of the table's best."""
    return list(itertools.accumulate((_share(table, trial) for trial in itertools.islice(trials, TRIALS)), max))


def seconds_so_far(table: Table, trials: Iterable[JudgedTrial]) -> list[float]:
    """After each trial, up to the one that reaches the target. A search that ends before that takes for ever."""
    seconds = [0.0]
    for trial in trials:
        seconds.append(seconds[-1] + trial.work_seconds)
        if has_reached(table, trial):
            return seconds[1:]
    return [*seconds[1:], float("inf")]


def has_reached(table: Table, trial: JudgedTrial) -> bool:
    return _share(table, trial) >= TARGET


def _share(table: Table, trial: JudgedTrial) -> float:
    return (trial.objective or 0) / table.best if trial.outcome == Outcome.OK else 0
