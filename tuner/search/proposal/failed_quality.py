"""The configs that need no trial, because a result of quality that they would share has failed."""

from collections.abc import Sequence

from search_spaces.knobs import Config
from search_spaces.metrics import DIVERGENCE, QUALITY, SCORE_DROP
from storage.trials import Purpose
from tuner.search.proposal.facts import Facts
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem
from tuner.study.quality.exams import Exams
from tuner.study.quality.perplexity import PerplexityCheck


class FailedQuality:
    def __init__(self, trials: Sequence[JudgedTrial], problem: Problem, facts: Facts) -> None:
        self._problem = problem
        self._facts = facts
        unfit = [trial for trial in trials if trial.measurement.scores and trial.constraints.get(QUALITY.name, 0) > 0]
        self._builds = {frozenset(trial.build.artifacts.values()) for trial in unfit}
        self._scores = {self._score_entries(trial.config) for trial in unfit}
        self._exams = {trial.measurement.exam_key for trial in trials if _failed_its_exam(trial)} - {None}

    def rules_out(self, config: Config) -> bool:
        if self._exams and Exams(self._problem, ()).key(config, Purpose.SEARCH) in self._exams:
            return True
        has_unfit_build = bool(self._builds) and self._facts.entries(config) in self._builds
        return has_unfit_build and self._score_entries(config) in self._scores

    def _score_entries(self, config: Config) -> frozenset[str]:
        return frozenset(PerplexityCheck(self._problem).score_steps(config))


def _failed_its_exam(trial: JudgedTrial) -> bool:
    """A limit that could not be checked also counts as broken, but says nothing of other configs."""
    figures = {DIVERGENCE.name: trial.agreement, SCORE_DROP.name: trial.score_drop}
    return any(figure is not None and trial.constraints.get(limit, 0) > 0 for limit, figure in figures.items())
