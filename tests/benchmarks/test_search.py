import itertools
import math
import statistics

import pytest

from benchmarks.search.contenders import SAMPLERS
from benchmarks.search.landscape import Landscape
from benchmarks.search.report import best_so_far
from benchmarks.search.transfer import Replays


def test_the_default_sampler_beats_random_search_on_a_replayed_table(tmp_path):
    rows = ["x,y,z,outcome,kernel_ms"]
    for x, y, z in itertools.product(range(1, 11), repeat=3):
        if x * y <= 60:
            milliseconds = 1 + abs(math.log(x / 7)) + abs(math.log(y / 3)) + abs(math.log(z / 5))
            rows.append(f"{x},{y},{z},run_failed," if z == 10 else f"{x},{y},{z},ok,{milliseconds}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    table, (frugal, _, random) = Landscape(tmp_path / "table.csv"), SAMPLERS

    def share(contender):
        replays = (itertools.islice(contender.trials(table, seed), 30) for seed in range(3))
        return statistics.median(best_so_far(table, trials)[-1] for trials in replays)

    assert share(frugal) > 0.85 > share(random)


def test_the_replay_of_a_start_from_another_table_counts_time_up_to_the_target(tmp_path):
    def table(name, best):
        rows = (f"{x},ok,{1 + abs(x - best)},1000" for x in range(1, 31))
        (path := tmp_path / f"{name}.csv").write_text("\n".join(["x,outcome,kernel_ms,compile_ms", *rows]))
        return Landscape(path)

    earlier = table("earlier", 20)
    replays = Replays(tmp_path, range(1), math.inf).of(table("later", 20), {"related": lambda _: (earlier, 1, 30)})
    assert replays["related"] == [(pytest.approx(2 + 32 * (20 + 1) / 1000), True)]  # the baseline, and then the best
