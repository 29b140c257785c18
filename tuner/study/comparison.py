"""Judges the figures that need an earlier trial as their reference: a reported perplexity, and a module's outputs."""

import math
from collections.abc import Iterator, Mapping, Sequence

from compile_backends.outcome import Outcome
from storage.records import StudyRecord, TrialRecord
from tuner.study.judge import judge, judge_served

_FAR_OFF = 100.0  # stands for infinity, which JSON lacks


def with_comparisons(ended: TrialRecord, trials: Sequence[TrialRecord], study: StudyRecord) -> Iterator[TrialRecord]:
    """The trial that has just ended, and then any that ended sooner and had to wait for it as their reference."""
    trials = [ended if trial.number == ended.number else trial for trial in trials]
    reference = reference_perplexity(trials, study)
    yield _with_perplexity(_with_outputs(ended, trials, study), reference, study)
    for trial in trials:
        if trial is not ended and (judged := _with_perplexity(trial, reference, study)) is not trial:
            yield judged


def reference_perplexity(trials: Sequence[TrialRecord], study: StudyRecord) -> float | None:
    """The study's own, or else trial 0's or, if that failed, the next trial's. None while it is not known yet."""
    first = next((t.perplexity for t in trials if t.perplexity or t.outcome == Outcome.RUNNING), None)
    return study.definition.quality.reference_perplexity or first


def _with_perplexity(trial: TrialRecord, reference: float | None, study: StudyRecord) -> TrialRecord:
    """A trial is judged again if the reference changes, as when an update lets a screened baseline run."""
    if not trial.perplexity or not reference or trial.set_aside:
        return trial
    increase, is_final = trial.perplexity / reference - 1, trial.quality_seconds is not None or not trial.is_whole
    if trial.perplexity_increase == increase or (trial.perplexity_increase is not None and is_final):
        return trial
    compared = trial.updated(perplexity_increase=increase, reason=None)
    return judge(compared, study) if trial.attainment is None else judge_served(compared, study)


def _with_outputs(ended: TrialRecord, trials: Sequence[TrialRecord], study: StudyRecord) -> TrialRecord:
    """Trials had the same inputs if their outputs have a name in common. The first of them is the reference."""
    for trial in trials:
        if trial is not ended and trial.output_difference is None and trial.outputs.keys() & ended.outputs.keys():
            compared = ended.updated(output_difference=_difference(ended.outputs, trial.outputs))
            return judge(compared, study)
    return ended


def _difference(outputs: Mapping[str, Sequence[float]], reference: Mapping[str, Sequence[float]]) -> float:
    """The largest difference of any output, as a fraction of its reference's magnitude."""
    worst = 0.0
    for name, expected in reference.items():
        if len(found := outputs.get(name, ())) != len(expected):
            return _FAR_OFF
        if distance := math.dist(found, expected):
            worst = max(worst, distance / max(math.hypot(*expected), distance / _FAR_OFF))
    return worst
