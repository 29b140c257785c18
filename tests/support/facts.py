"""Stored facts and judged trials, written down as flat figures."""

from dataclasses import fields

from compile_backends.base.outcome import Failure, Outcome
from compile_backends.harness import Report
from storage.trials import Build, Measurement, Run, Scores, Trial, Verdict
from tuner.study.judged import Figures, JudgedTrial
from tuner.study.limits import judged_unstored
from tuner.study.result import StudyResult

_OF_A_BUILD = {"artifacts": "artifacts", "failed_artifact": "failed_artifact", "code_analysis": "code_analysis"}
_OF_A_BUILD |= {"compile_seconds": "seconds", "compile_cached": "cached"}
_OF_A_RUN = {"run_seconds": "seconds", "host": "host", "devices": "devices", "interference": "interference"}
_OF_A_REPORT = {each.name: each.name for each in fields(Report) if each.name != "exam"}


def measurement(*, failure=None, perplexity_increase=None, quality_seconds=None, **figures):
    """It has a run if any figure is a run's. `failure` may be a `Failure`'s arguments."""

    def take(names):
        found = {field: figures.pop(name, None) for name, field in names.items()}
        return {field: value for field, value in found.items() if value is not None}

    build, run, report = Build(**take(_OF_A_BUILD)), take(_OF_A_RUN), take(_OF_A_REPORT)
    scores = {} if perplexity_increase is None else {"perplexity_increase": perplexity_increase}
    return Measurement(
        build=build,
        scores=Scores(seconds=quality_seconds or 0, figures=scores) if scores or quality_seconds else None,
        run=Run(**{"seconds": 2} | run, report=Report(**report)) if run or report else None,
        failure=Failure(Outcome(failure[0]), *failure[1:]) if isinstance(failure, tuple) else failure,
        **figures,
    )


def judged(study, number, config, **figures):
    """A trial with one measurement, held to the limits of the study's record."""
    return judged_unstored(config, measurement(**figures), study).updated(number=number)


def as_stored(trial):
    """The facts of a judged trial, whose last verdict gives it back."""
    figures = {each.name: value for each in fields(Figures) if (value := getattr(trial, each.name)) is not None}
    verdict = Verdict(outcome=trial.outcome, reason=trial.reason, constraints=dict(trial.constraints), measurement=0)
    stored = Trial(number=trial.number, config=trial.config, measurements=(trial.measurement,))
    return stored.updated(last_verdict=verdict.updated(figures=figures))


def result_of(study, trials, state="finished"):
    """A result whose trials are these judged ones."""
    return StudyResult(study.updated(keeps_last_verdicts=True), state, list(map(as_stored, trials)), 0)


class Repeater:
    """Gives a confirmation what the search would, from a function that returns the changes to a trial."""

    def __init__(self, trials, measure):
        self._measure = measure
        self.runs = []
        self.measurements = {trial.number: [trial.measurement] for trial in trials}

    def __call__(self, trial: JudgedTrial, repeat):
        run = self._measure(trial, repeat)
        made = measurement(purpose=repeat.purpose, throughput=run.throughput, run_seconds=run.run_seconds)
        self.measurements[trial.number].append(made)
        self.runs.append(run.updated(measurement=made, index=len(self.measurements[trial.number]) - 1))
        return self.runs[-1]
