"""How a report writes a trial's metrics."""

from dataclasses import replace

from search_spaces.metrics import COMPILE, OBJECTIVE, PEAK, Metric
from tuner.study.judged import JudgedTrial
from tuner.study.result import StudyResult


def text_of(metric: Metric, trial: JudgedTrial) -> str:
    """The figure as text, marked if it is only a bound. Empty if the trial has no such figure."""
    if metric.name == OBJECTIVE.name and trial.objective is None and trial.objective_bound:
        return f"≤ {metric.format(trial.objective_bound)}"
    if metric is COMPILE and trial.build.cached:
        return "cached"
    is_bound = metric is PEAK and trial.peak_is_lower_bound
    return "" if (value := metric.of(trial)) is None else "≥ " * is_bound + metric.format(value)


def objective(result: StudyResult) -> Metric:
    """The objective, titled with the study's unit."""
    has_replicas = any(trial.objective != trial.throughput for trial in result.trials)
    return replace(OBJECTIVE, title=result.record.unit + ", extrapolated" * has_replicas)
