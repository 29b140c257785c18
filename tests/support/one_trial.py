"""Studies that are defined as by `tuner run`, whose trials run in this process, without Ray."""

import yaml

from storage.database import Database
from storage.home import Home
from storage.records import TrialRecord
from tuner.export.writer import export
from tuner.search.trial import Bench, Trial
from tuner.study.new_study import define_study
from tuner.study.problem import Problem
from tuner.study.quality.gate import Gate
from tuner.study.result import StudyResult


class LocalStudy:
    def __init__(self, folder, *, compile_only=False, **content):
        (file := folder / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        self.home, self.trials = Home.find(), []
        self.problem = Problem.of(
            define_study(file, {}, Database(self.home, None), compile_only=compile_only, screening=True)
        )

    def trial(self, changes=None):
        """Of the baseline, with these changes."""
        record = TrialRecord(number=len(self.trials), config=self.problem.record.baseline | (changes or {}))
        self.trials.append(record)
        job, result = (
            Trial(Bench(self.problem, self.home), record, self.trials, "").run(),
            None,
        )
        try:
            while True:
                result = job.send(result).function()
        except StopIteration as end:
            for judged in list(Gate(self.problem).after(end.value, self.trials)):
                self.trials[judged.number] = judged
        return self.trials[-1]

    def deploy(self, trial, output):
        export(StudyResult(self.problem.record, "finished", self.trials, 0), self.home, output, trial.number)
        return output
