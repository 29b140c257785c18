"""What is measured of each replay, and the benchmark's tables and plot for docs/benchmarks.md."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.search.replay import Table
from compile_backends.base.outcome import Outcome
from tuner.study.judged import JudgedTrial

TRIALS, TARGET = 60, 0.95

Results = Mapping[str, Mapping[str, Sequence[Sequence[float]]]]  # by contender, table, seed and trial
_COLOURS = {"frugal": "#0072b2", "tpe": "#d55e00", "random": "#777777"}
_EARLY = 24  # the default budget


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


def shares_table(results: Results) -> str:
    """The median share of the best on each table. The means over all replays show what medians hide."""
    rows = []
    for contender, tables in results.items():
        shares = np.array(list(tables.values()))
        medians = np.median(shares[..., -1], axis=1)
        figures = [*medians, medians.mean(), shares[..., -1].mean(), shares[..., _EARLY - 1].mean()]
        rows.append([contender, *(f"{figure:.2f}" for figure in figures)])
    return _markdown(["", *results["frugal"], "average", f"mean at {TRIALS}", f"mean at {_EARLY}"], rows)


def seconds_table(results: Results) -> str:
    """The median seconds to the target under each limit, and over all replays. Medians jump, so a mean too."""
    reference = "tpe" if "tpe" in results else "frugal"
    usual = np.median(_totals(results[reference]))
    rows = []
    for contender, tables in results.items():
        totals, trials = _totals(tables), [len(replay) for replays in tables.values() for replay in replays]
        times = [f"{seconds:.0f} s" for seconds in [*np.median(totals, axis=1), np.median(totals)]]
        mean = f"{np.exp(np.log(totals).mean()):.0f} s"
        rows.append([contender, *times, f"{np.median(totals) / usual:.2f}", mean, f"{np.median(trials):.0f}"])
    return _markdown(["", *results["frugal"], "all", f"of {reference}'s", "geometric mean", "trials"], rows)


def transfer_table(results: Mapping[str, Mapping[str, Sequence[tuple[float, bool]]]]) -> str:
    """Geometric means of the time to the target, as shares of a cold start's. `results` is by table, kind and seed."""
    tables, rows = list(results.values()), []
    cold = np.log([[seconds for seconds, _ in table["none"]] for table in tables])
    for kind in (kind for kind in tables[0] if all(kind in table for table in tables)):
        logs = np.log([[seconds for seconds, _ in table[kind]] for table in tables])
        reached = f"{np.mean([[has for _, has in table[kind]] for table in tables]):.0%}"
        if kind == "none":
            rows.append([kind, *(f"{seconds:.0f} s" for seconds in np.exp(logs.mean(axis=1))), "", "", reached])
            continue
        gaps = logs.mean(axis=1) - cold.mean(axis=1)
        error = 1.96 * np.sqrt((logs.var(axis=1, ddof=1) + cold.var(axis=1, ddof=1)).mean() / logs.size)
        low, mean, high = np.exp(gaps.mean() + np.array([-error, 0, error]))
        medians = np.exp((np.median(logs, axis=1) - np.median(cold, axis=1)).mean())
        overall = f"{mean:.2f} ({low:.2f} to {high:.2f})"
        rows.append([kind, *(f"{share:.2f}" for share in np.exp(gaps)), overall, f"{medians:.2f}", reached])
    return _markdown(["earlier study", *results, "all (95% interval)", "by medians", "reached"], rows)


def plot(seconds: Results, shares: Results, file: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    count = 1 + len(shares["tpe"])
    figure, grid = pyplot.subplots(1, count, figsize=(3.8 * count, 3.2), layout="constrained", squeeze=False)
    figure.get_layout_engine().set(wspace=0.08)
    first, *others = grid[0]
    for sampler, colour in _COLOURS.items():
        totals = np.sort(np.ravel(_totals(seconds[sampler])))
        reached = [0, *filter(math.isfinite, totals)]
        first.step(reached, np.arange(len(reached)) / len(totals), where="post", color=colour, label=sampler)
        for axes, (table, replays) in zip(others, shares[sampler].items(), strict=True):
            low, median, high = np.percentile(replays, [25, 50, 75], axis=0)
            axes.plot(range(1, TRIALS + 1), median, color=colour)
            axes.fill_between(range(1, TRIALS + 1), low, high, color=colour, alpha=0.15, linewidth=0)
            axes.set(title=table, xlabel="trials", ylabel="share of the best speed", ylim=(0, 1.02))
    first.set(title="SmolLM2 on IREE", xlabel="seconds of building and running", ylim=(0, 1.02))
    first.set(ylabel=f"replays at {TARGET:.0%} of the best")
    first.legend(frameon=False, loc="lower right")
    figure.savefig(file, metadata={"Date": None})


def _totals(tables: Mapping[str, Sequence[Sequence[float]]]) -> list[list[float]]:
    return [[replay[-1] for replay in replays] for replays in tables.values()]


def _markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
