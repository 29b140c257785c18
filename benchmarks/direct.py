"""Builds and measures one config with the product's own tasks, without Ray or a search."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_backends.harness import Report
from search_spaces.knobs import Config
from storage.database import Database
from storage.home import Home
from tuner.measure.full_batches import batch_request
from tuner.study.new_study import define_study
from tuner.study.problem import Problem, Steps, build_steps
from tuner.study.quality.perplexity import PerplexityCheck
from tuner.workers.tasks import Built, Tasks
from tuner.workers.work import tasks_for


@dataclass(frozen=True)
class Direct:
    problem: Problem
    config: Config
    tasks: Tasks

    @staticmethod
    def of(knobs: Mapping[str, Any], *, compile_only: bool = False, **study: Any) -> "Direct":
        """`study` has the keys of a study file."""
        home = Home.find()
        fields = {**study, "baseline": knobs}
        record = define_study(None, fields, Database(home), compile_only=compile_only, screening=True)
        problem = Problem.of(record.updated(id="benchmarks"))
        return Direct(problem, record.baseline, tasks_for(problem, home, record.baseline, home.log("benchmarks", 0)))

    def build(self, also: Steps | None = None) -> Built:
        built = self.tasks.build(build_steps(self.problem, self.config) | (also or {}), {})
        if built.failure:
            sys.exit(f"{self.config}: {built.failure.evidence}")
        return built

    def write_server(self, folder: Path) -> Path:
        self.problem.backend.server(self.config, self.build().folders, 0, folder)
        return folder

    def perplexity_increase(self) -> float:
        check = PerplexityCheck(self.problem)
        found = self.build(check.reference_steps() | check.score_steps(self.config)).perplexities
        return found["score"] / found["reference"] - 1

    def measure(self) -> Report:
        request = replace(batch_request(self.problem, self.config), enough_seconds=0)
        ran = self.tasks.run(self.config, self.build().folders, request)
        if ran.failure:
            sys.exit(f"{self.config}: {ran.failure.evidence}")
        return ran.report
