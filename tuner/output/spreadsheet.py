"""Trials as CSV. A spreadsheet must never take what users or their tools wrote for a formula."""

import csv
import io
import re

from search_spaces.knobs import KnobValue, as_text
from search_spaces.metrics import METRICS
from tuner.study.result import StudyResult

_COLUMNS = (
    *("number", "outcome", "throughput", "objective", "objective_bound", "time_to_first_token"),
    *("time_per_output_token", "predicted_bytes", "peak_bytes", "peak_is_lower_bound", "perplexity_increase"),
    *("output_difference", "compile_seconds", "compile_cached", "quality_seconds", "run_seconds", "host", "reason"),
)
# New columns go after the knobs, so that a sheet that reads columns by position keeps working.
_LATER_COLUMNS = (*(m.name for m in METRICS if m.name not in _COLUMNS), "disturbed", "started_at", "ended_at")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]|\\(?=\\*x[0-9a-f]{2})")
# Where a cell may start: some locales split at semicolons, and take no notice of our quotes.
_FORMULA = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def trials_csv(result: StudyResult) -> str:
    knobs = list(dict.fromkeys(name for trial in result.trials for name in trial.config))
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_cell, [*_COLUMNS, *(f"config.{name}" for name in knobs), *_LATER_COLUMNS]))
    for trial in result.trials:
        fields = trial.as_json()
        first, later = ([fields[key] for key in keys] for keys in (_COLUMNS, _LATER_COLUMNS))
        writer.writerow(map(_cell, [*first, *map(trial.config.get, knobs), *later]))
    return text.getvalue()


def _cell(value: KnobValue) -> str:
    if isinstance(value, str):
        # Control characters are spelt out, not dropped, so that different values stay different.
        return _FORMULA.sub(r"\1'", _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", value))
    return "" if value is None else as_text(value)
