"""Holds the score that the user's own test, `quality.command`, gives a config to the reference's."""

import functools
from collections.abc import Sequence

from search_spaces.knobs import Config
from search_spaces.metrics import SCORE, SCORE_DROP
from storage.trials import Measurement, Trial
from tuner.study.problem import Problem
from tuner.study.quality.check import QualityCheck
from tuner.study.quality.exams import Exams, Reference


class UserTestCheck(QualityCheck):
    metric = SCORE_DROP
    measures = "score"

    def __init__(self, problem: Problem, trials: Sequence[Trial] = ()) -> None:
        super().__init__(problem, trials)
        self._exams = Exams(problem, trials)

    @functools.cached_property
    def reference(self) -> Reference | None:
        return self._exams.reference(lambda exam: exam.score is not None)

    def figures(self, measurement: Measurement) -> dict[str, float]:
        if not (exam := self._exams.of(measurement)) or exam.score is None:
            return {}
        if not self.reference or (expected := self.reference.exam.score) is None:
            return {SCORE.name: exam.score}
        return {SCORE.name: exam.score, SCORE_DROP.name: (expected - exam.score) / (abs(expected) or 1)}

    def lacks_result(self, trial: Trial, measurement: Measurement) -> bool:
        return bool(self._exams.command) and SCORE.name not in self.figures(measurement)

    def needs_figure(self, config: Config, measurement: Measurement, *, is_stated: bool) -> bool:
        return bool(self._exams.command)

    def why_missing(self, measurement: Measurement) -> str:
        exam = self._exams.of(measurement)
        if exam and exam.score is not None:
            return "no config without its lossy settings has a score to compare it with"
        return (exam and exam.error) or "quality.command was not run"
