"""How much sooner a study reaches 95% of the best when it starts from another one.

    python -m benchmarks.search.transfer RESULTS [--family LANDSCAPE.csv ...]...

A family is the tables of one vendor's GPUs. Another table of its family is related to a table, and those of other
families are unrelated. Replays are kept in the folder RESULTS. Empty it after changing the search.
"""

import argparse
import functools
import itertools
import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.search import report, sources
from benchmarks.search.landscape import Landscape
from benchmarks.search.replay import Table, replay
from benchmarks.search.report import TRIALS, has_reached
from benchmarks.search.smollm2 import SmolLM2, under_three_limits
from storage import trial_rows
from storage.records import WarmStart
from tests.support.facts import as_stored, result_of
from tuner.search.proposal.warm_start import make_warm_start
from tuner.study.judged import JudgedTrial

_DEFAULT_BUDGET = 24
_MOST_TRIALS = 100  # a replay that has not reached the target by then counts with the time that it has spent
_INVERTED_SEEDS = 2  # studies of an inverted kernel table; they all end among the same slow configs
_OTHER_SEED = 1000  # an earlier study must not share its random draws with the later one
Source = tuple[Table, int, int]  # the earlier study's table, seed and budget
Sources = Mapping[str, Callable[[int], Source]]  # by the kind of earlier study, and then by the later one's seed


class Replays:
    def __init__(self, folder: Path, seeds: range, seconds: float) -> None:
        self._folder, self._seeds, self._deadline = folder, seeds, time.monotonic() + seconds

    def of(self, table: Table, kinds: Sources) -> dict[str, list[tuple[float, bool]]]:
        """For each kind of start and each seed, the seconds spent, and whether the target was reached."""
        replays = {"none": [self._cold(table, seed) for seed in self._seeds]}
        for kind, source in kinds.items():
            replays[kind] = [self._warm(table, seed, kind, source) for seed in self._seeds]
        return {kind: [_spent(table, trials) for trials in each] for kind, each in replays.items()}

    def _cold(self, table: Table, seed: int) -> list[JudgedTrial]:
        """It is long enough to serve as another table's earlier study, too."""
        return self._kept(table, "none", seed, lambda: _search(table, seed, at_least=_longest_source(table)))

    def _warm(self, table: Table, seed: int, kind: str, source: Callable[[int], Source]) -> list[JudgedTrial]:
        return self._kept(table, kind, seed, lambda: _search(table, seed, self._origin(table, *source(seed))))

    def _origin(self, table: Table, earlier: Table, seed: int, budget: int) -> WarmStart:
        record = earlier.problem.record
        record = record.updated(toolchain=replace(record.toolchain, versions={"table": earlier.name}))
        study = result_of(record, self._cold(earlier, seed)[:budget])
        return make_warm_start(table.problem, study, earlier.problem)

    def _kept(self, table: Table, kind: str, seed: int, run: Callable[[], Iterable[JudgedTrial]]) -> list[JudgedTrial]:
        if not (file := self._folder / table.name / kind / f"{seed}.json").exists():
            if time.monotonic() > self._deadline:
                sys.exit(f"stopped before {file}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps([trial_rows.dump(as_stored(trial)) for trial in run()]))
        return [JudgedTrial.as_last_judged(trial_rows.load(*each)) for each in enumerate(json.loads(file.read_text()))]


def _search(table: Table, seed: int, origin: WarmStart | None = None, at_least: int = 0) -> Iterator[JudgedTrial]:
    is_over = math.isinf(table.best)  # an altered table has no target
    trials = replay(table, seed=seed, origin=origin, with_baseline=_has_baseline(table))
    for count, trial in enumerate(itertools.islice(trials, _MOST_TRIALS), 1):
        yield trial
        if (is_over := is_over or has_reached(table, trial)) and count >= at_least:
            return


def _has_baseline(table: Table) -> bool:
    """The table of SmolLM2 lacks the row of IREE's baseline."""
    return table.problem.record.model is None


def _longest_source(table: Table) -> int:
    return 0 if isinstance(table, SmolLM2) else _DEFAULT_BUDGET if table.problem.record.model else TRIALS


def _spent(table: Table, trials: Sequence[JudgedTrial]) -> tuple[float, bool]:
    needed = next((count for count, trial in enumerate(trials, 1) if has_reached(table, trial)), None)
    return sum(trial.work_seconds for trial in trials[:needed]), needed is not None


def _for_kernel(table: Table, related: Sequence[Table], unrelated: Sequence[Table]) -> Sources:
    def one_of(tables: Sequence[Table], budget: int, seed: int) -> Source:
        return tables[seed % len(tables)], seed ^ 1, budget  # a cold replay that is needed anyway, with another seed

    kinds = {
        f"same vendor, {TRIALS} trials": (related, TRIALS),
        f"same vendor, {_DEFAULT_BUDGET} trials": (related, _DEFAULT_BUDGET),
        f"other vendor, {TRIALS} trials": (unrelated, TRIALS),
    }
    return {kind: functools.partial(one_of, *given) for kind, given in kinds.items() if given[0]} | {
        f"inverted, {TRIALS} trials": lambda seed: (
            sources.inverted(table),
            _OTHER_SEED + seed % _INVERTED_SEEDS,
            TRIALS,
        )
    }


def _for_smollm2(table: SmolLM2, limited: Sequence[SmolLM2]) -> Sources:
    def measured_again(tables: Sequence[SmolLM2], seed: int) -> Source:
        return sources.measured_again(tables[seed % len(tables)], seed), _OTHER_SEED + seed, _DEFAULT_BUDGET

    return {
        "measured again": functools.partial(measured_again, [table]),
        "another limit": functools.partial(measured_again, [other for other in limited if other is not table]),
        "perturbed": lambda seed: (sources.perturbed(table, seed), _OTHER_SEED + seed, _DEFAULT_BUDGET),
        "shuffled": lambda seed: (sources.shuffled(table, seed), _OTHER_SEED + seed, _DEFAULT_BUDGET),
        "inverted": lambda seed: (
            sources.inverted(sources.perturbed(table, seed)),
            _OTHER_SEED + seed,
            _DEFAULT_BUDGET,
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--family", type=Path, nargs="+", action="append", default=[], metavar="LANDSCAPE.csv")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 12), metavar=("FIRST", "END"))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no replay after this long")
    arguments = parser.parse_args()
    replays = Replays(arguments.results, range(*arguments.seeds), arguments.seconds)
    families, results = [list(map(Landscape, paths)) for paths in arguments.family], {}
    for family in families:
        others = [table for other in families if other is not family for table in other]
        for table in family:
            related = [other for other in family if other is not table]
            results[table.name] = replays.of(table, _for_kernel(table, related, others))
    if results:
        print(report.transfer_table(results), end="\n\n", flush=True)
    limited = under_three_limits()
    print(report.transfer_table({each.name: replays.of(each, _for_smollm2(each, limited)) for each in limited}))


if __name__ == "__main__":
    main()
