"""Studies whose trials are written down instead of run, for tests of what is shown."""

import yaml

from compile_backends.base.outcome import Failure
from storage.database import Database
from storage.home import Home
from storage.records import TrialRecord
from tuner.study.judge import failed, judge
from tuner.study.new_study import define_study
from tuner.study.problem import Problem
from tuner.study.result import StudyResult


class RecordedStudy:
    def __init__(self, folder, *, compile_only=False, **content):
        content = {"name": "recorded", "backend": {"name": "command", "run": ["echo", "{config}"]}} | content
        (file := folder / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        self.home, self.trials = Home.find(), []
        self.record = define_study(file, {}, Database(self.home), compile_only=compile_only, screening=True)

    def add(self, changes, throughput=None, *, failure=None, log=None, **fields):
        """A trial of the baseline with these changes, judged as a real one would be."""
        known = {"throughput": throughput, "objective": throughput, "run_seconds": throughput and 2} | fields
        trial = TrialRecord(number=len(self.trials), config=self.record.baseline | changes, **known)
        if failure:
            trial = failed(trial, self.record, Failure(*failure))
        elif "outcome" not in fields:
            trial = judge(trial, self.record)
        if log:
            (file := self.home.log(self.record.id, trial.number)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(log)
        self.trials.append(trial)

    def result(self, state="finished", seconds=60):
        return StudyResult(self.record, state, self.trials, seconds)

    def store(self):
        stored, space = Database(self.home).create(self.record), Problem.of(self.record).space
        with stored.lease:
            for trial in self.trials:
                stored.add_trial(trial.config, space)
                stored.save_trial(trial)
