"""Runs the product's proposer and screen against a table instead of a device."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from search_spaces.knobs import Config
from storage.database import Database
from storage.home import Home
from storage.records import WarmStart
from tests.support.facts import judged
from tuner.search.proposal.proposer import Proposer
from tuner.study.judged import JudgedTrial
from tuner.study.learning import calibration, observe
from tuner.study.new_study import define_study
from tuner.study.problem import Problem
from tuner.study.screen import Screen


class Table(Protocol):
    name: str
    problem: Problem
    best: float  # the highest objective within the limits

    def attempt(self, config: Config, earlier: Sequence[JudgedTrial]) -> dict[str, Any]:
        """The figures of the config's measurement."""


def define(file: Path | None = None, **content: Any) -> Problem:
    """As `tuner run` would, but stores nothing."""
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Home(Path(folder)), f"sqlite:///{folder}/none.db")
        return Problem.of(define_study(file, content, database, compile_only=False, screening=True))


def replay(
    table: Table,
    *,
    screening: bool = True,
    origin: WarmStart | None = None,
    with_baseline: bool = False,
    **definition: Any,
) -> Iterator[JudgedTrial]:
    """The trials that spend budget. By default there is no baseline, which would be the same for every sampler."""
    record = table.problem.record
    record = record.updated(definition=record.definition.model_copy(update=definition), screening=screening)
    problem = replace(table.problem, record=record.updated(origin=origin))
    screen, trials, peaks = Screen(problem), list[JudgedTrial](), []
    proposer = Proposer(problem, screen)
    while (config := record.baseline if with_baseline and not trials else proposer.propose(trials)) is not None:
        estimate = screen.estimate(config)
        predicted = estimate.peak.likely if estimate else None
        refusal = screen.refusal(config)
        figures = {"refusal": refusal} if refusal else table.attempt(config, trials)
        trials.append(trial := judged(problem.record, len(trials), config, predicted_bytes=predicted, **figures))
        if refusal:
            continue
        screen.learn([trial])
        if peak := observe(problem.backend, trial):
            peaks.append(peak)
            screen.calibrate(calibration(problem.backend, peaks))
        yield trial
