"""How a report writes trials: their metrics and errors, and the data that its table, tips and dialog are drawn from.

A report gets passed around, and an error or a log may quote a database's URL, so such text is redacted.
"""

import shlex
from dataclasses import replace
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import as_text
from search_spaces.metrics import COMPILE, METRICS, OBJECTIVE, PEAK, PERPLEXITY, THROUGHPUT, Metric
from search_spaces.privacy.masking import mask
from search_spaces.space import Space
from tuner.output.text import printable
from tuner.study.judged import JudgedTrial
from tuner.study.result import StudyResult

_EXPORTABLE = (Outcome.OK, Outcome.OVER_LIMIT, Outcome.CUT_SHORT)


def redacted(text: str) -> str:
    return text and mask(printable(text))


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


def table_data(result: StudyResult, space: Space) -> dict[str, Any]:
    trials, best = result.standings, result.best
    wanted = [objective(result), *(metric for metric in METRICS if metric not in (THROUGHPUT, OBJECTIVE, PERPLEXITY))]
    shown = [measure for measure in wanted if any(text_of(measure, trial) for trial in trials)]
    knobs = list(dict.fromkeys([*space.varying, *(name for trial in trials for name in trial.config)]))
    texts = {repr(value): value for trial in trials for value in [None, *trial.config.values()]}
    texts = {key: value if type(value) in (int, float) else redacted(as_text(value)) for key, value in texts.items()}
    return {
        "study": shlex.quote(result.record.name),
        "best": best and best.number,
        "baseline": result.record.baseline_trial,
        "exportable": _EXPORTABLE,
        "measures": [measure.title for measure in shown],
        "knobs": [redacted(name) for name in knobs],
        "varying": len(space.varying),
        "trials": [
            {
                "number": trial.number,
                "outcome": result.outcome_in_words(trial),
                "reason": redacted(
                    "; ".join(filter(None, [trial.reason, trial.advice, "disturbed" * trial.disturbed]))
                ),
                "figures": [[text_of(measure, trial), measure.of(trial)] for measure in shown],
                "config": [texts[repr(trial.config.get(name))] for name in knobs],
            }
            for trial in trials
        ],
    }
