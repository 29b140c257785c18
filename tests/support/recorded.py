"""Studies whose trials are written down instead of run, for tests of what is shown."""

import yaml

from storage.database import Database
from storage.home import Home
from storage.trials import Trial
from tests.support.facts import measurement
from tuner.study.new_study import define_study
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.verdict import Judge


class RecordedStudy:
    def __init__(self, folder, *, compile_only=False, **content):
        content = {"name": "recorded", "backend": {"name": "command", "run": ["echo", "{config}"]}} | content
        (file := folder / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        self.home, self.facts = Home.find(), []
        self.record = define_study(file, {}, Database(self.home), compile_only=compile_only, screening=True)

    @property
    def trials(self):
        return self.result().trials

    def add(self, changes, throughput=None, *, log=None, **figures):
        """A trial of the baseline with these changes. Without figures, it is still running."""
        trial = Trial(number=len(self.facts), config=self.record.baseline | changes)
        if throughput or figures:
            trial = trial.with_measurement(measurement(throughput=throughput, **figures))
        if log:
            (file := self.home.log(self.record.id, trial.number)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(log)
        self.facts.append(trial)

    def result(self, state="finished", seconds=60):
        return StudyResult(self.record, state, self.facts, seconds)

    def store(self):
        stored, problem = Database(self.home).create(self.record), Problem.of(self.record)
        with stored.lease:
            for trial in self.facts:
                stored.add_trial(trial.config, problem.space)
                stored.save_trial(trial.updated(last_verdict=Judge(problem, self.facts).verdict(trial)))
