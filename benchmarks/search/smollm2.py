"""The recorded table of SmolLM2 on IREE, under a memory limit."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.search.replay import define
from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config, as_text
from tests.support.facts import judged
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem, build_steps

_STUDY, _TABLE = Path(__file__).with_suffix(".yaml"), Path(__file__).with_suffix(".csv")


def under_three_limits(kind: "type[SmolLM2] | None" = None) -> list["SmolLM2"]:
    """The limits let through one, two and three thirds of the configs whose quality passes."""
    problem = define(_STUDY)
    peaks = sorted(trial.peak_bytes or 0 for trial in SmolLM2(problem).feasible())
    limits = [peaks[len(peaks) * thirds // 3 - 1] for thirds in (1, 2, 3)]
    limited = [replace(problem, record=problem.record.updated(memory_limit=limit)) for limit in limits]
    return [(kind or SmolLM2)(each) for each in limited]


class SmolLM2:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.name = problem, f"{problem.record.memory_limit / 2**20:.0f} MiB"
        with _TABLE.open() as file:
            self._rows = {tuple(row[name] for name in problem.space.varying): row for row in csv.DictReader(file)}
        self._configs = [problem.space.complete(choice) for choice in problem.space.choices()]
        # Only the row that built an entry has its seconds. A module is scored once.
        self._build_seconds: dict[str, float] = defaultdict(float)
        self._score_seconds: dict[str, float] = defaultdict(float)
        for config in self._configs:
            row, artifacts = self._row(config), self._artifacts(config)
            self._score_seconds[artifacts["module"]] += float(row["score_seconds"])
            for step, entry in artifacts.items():
                self._build_seconds[entry] += float(row[f"{step}_seconds"])
        self.best = max(trial.objective or 0 for trial in self.feasible())

    def feasible(self) -> list[JudgedTrial]:
        trials = (judged(self.problem.record, 0, config, **self.attempt(config, [])) for config in self._configs)
        return [trial for trial in trials if trial.outcome == Outcome.OK]

    def attempt(self, config: Config, earlier: Sequence[JudgedTrial]) -> dict[str, Any]:
        study, row, artifacts = self.problem.record, self._row(config), self._artifacts(config)
        new = set(artifacts.values()) - {entry for other in earlier for entry in other.build.artifacts.values()}
        figures = {
            "artifacts": artifacts,
            "compile_cached": not new,
            "compile_seconds": sum(self._build_seconds[entry] for entry in new),
            "quality_seconds": sum(self._score_seconds[entry] for entry in new),
            "perplexity_increase": float(row["perplexity"]) / float(row["reference_perplexity"]) - 1,
        }
        if judged(study, 0, config, **figures).outcome == Outcome.OVER_LIMIT:
            return figures
        figures["run_seconds"] = float(row["run_seconds"])
        if int(row["peak_bytes"]) > study.memory_limit:  # on a CPU the run is stopped there, and tells no more
            return figures | {"peak_bytes": study.memory_limit + 1}
        return figures | {"peak_bytes": int(row["peak_bytes"]), "throughput": float(row["throughput"])}

    def _row(self, config: Config) -> dict[str, str]:
        return self._rows[tuple(as_text(config[name]) for name in self.problem.space.varying)]

    def _artifacts(self, config: Config) -> dict[str, str]:
        return {step.name: entry for entry, step in build_steps(self.problem, config).items()}


class WithDearBuilds(SmolLM2):
    """Each module takes as long to build as 100 median runs."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        run_seconds = statistics.median(float(row["run_seconds"]) for row in self._rows.values())
        self._build_seconds.update(dict.fromkeys(self._score_seconds, 100 * run_seconds))
        self.name += ", dear builds"
