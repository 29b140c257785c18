"""Studies that are defined as by `tuner run`, whose trials run in this process, without Ray."""

import yaml

from storage.database import Database
from storage.home import Home
from storage.trials import Trial
from tuner.export.writer import export
from tuner.search.ledger import Ledger
from tuner.search.time_budget import TimeBudget
from tuner.search.trial import Bench
from tuner.study.new_study import define_study
from tuner.study.problem import Problem
from tuner.study.result import StudyResult


class LocalStudy:
    def __init__(self, folder, *, compile_only=False, **content):
        (file := folder / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        self.home = Home.find()
        self.problem = Problem.of(
            define_study(file, {}, Database(self.home, None), compile_only=compile_only, screening=True)
        )
        self._ledger = Ledger(self.problem, [], save=lambda _: None)
        self.trials, self.facts = self._ledger.trials, self._ledger.facts

    def trial(self, changes=None):
        """Of the baseline, with these changes."""
        trial = self._ledger.add(Trial(number=len(self.trials), config=self.problem.record.baseline | (changes or {})))
        job, result = (
            Bench(self.problem, self.home, TimeBudget.unlimited(self.problem)).measure(trial, self.trials),
            None,
        )
        try:
            while True:
                result = job.send(result).function()
        except StopIteration as end:
            return self._ledger.end(trial.number, end.value)[0]

    def result(self):
        return StudyResult(self.problem.record, "finished", self.facts, 0)

    def deploy(self, trial, output):
        export(self.result(), self.home, output, trial.number)
        return output
