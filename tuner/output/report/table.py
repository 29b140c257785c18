"""The trials, as the data that the page's table, tips and dialog are drawn from."""

import shlex
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import as_text
from search_spaces.metrics import METRICS, OBJECTIVE, PERPLEXITY, THROUGHPUT
from search_spaces.space import Space
from tuner.output.report.measures import objective, text_of
from tuner.output.report.redaction import redacted
from tuner.study.result import StudyResult

_EXPORTABLE = (Outcome.OK, Outcome.OVER_LIMIT, Outcome.CUT_SHORT)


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
