"""Reads a run's figures from what it printed."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, create_model

from compile_backends.plugin import Report, Section
from search_spaces.metrics import METRICS, PERPLEXITY, THROUGHPUT, Metric

_PRINTED = {metric.name: metric for metric in METRICS if metric.printed}
_SMALLEST, _LARGEST = 1e-18, 1e18  # so that ratios and sums of figures stay finite
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_DIGITS_AND_COMMAS = re.compile(r"[\d.]*,[\d,.]*")
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_UNFINISHED_NUMBER = re.compile(r"\d[\d,.]*([,.'\xa0\u202f]|[eE][+-]?)\Z")
_MOST_BRACES = 20  # that are tried as the start of an object, in one line


def _check_pattern(pattern: str) -> str:
    try:
        if not re.compile(pattern).groups:
            raise ValueError("needs a group around the figure, such as '([0-9.]+) tokens/s'")
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from error
    return pattern


# The `metrics` section: for each figure, a regular expression whose first group holds it.
if TYPE_CHECKING:
    Patterns = Section
else:
    _Pattern = Annotated[str, AfterValidator(_check_pattern)]
    Patterns = create_model("Patterns", __base__=Section, **dict.fromkeys(_PRINTED, (_Pattern | None, None)))


def read_figures(output: str, patterns: Mapping[str, str]) -> Report:
    """Raises ValueError unless there is a throughput, and every figure makes sense."""
    output = _COLOUR.sub("", output).replace("\r\n", "\n")
    printed = _last_json_object(output, _PRINTED if THROUGHPUT.name in patterns else [THROUGHPUT.name])
    printed |= {name: _last_match(name, pattern, output) for name, pattern in patterns.items()}
    if printed.get(THROUGHPUT.name) is None:
        last = (output.strip().splitlines() or [""])[-1][:200]
        raise ValueError(f'its last line must be a JSON object with "throughput", and is {last!r}')
    given = [metric for name, metric in _PRINTED.items() if printed.get(name) is not None]
    figures: dict[str, Any] = {metric.name: _figure(metric, str(printed[metric.name])) for metric in given}
    return Report(**figures)


def _last_json_object(output: str, keys: Collection[str]) -> dict[str, Any]:
    """The last JSON object with one of the keys. Standard error is mixed in, so other text may surround it."""
    for line in reversed(output.splitlines()):
        found: dict[str, Any] = {}
        end = 0
        for _ in range(_MOST_BRACES):
            if (start := line.find("{", end)) < 0:
                break
            try:
                content, end = json.JSONDecoder().raw_decode(line, start)
            except (ValueError, RecursionError):
                content, end = {}, start + 1
            found = content if content.keys() & keys else found
        if found:
            return found
    return {}


def _last_match(name: str, pattern: str, output: str) -> str | None:
    if not (matches := list(re.finditer(pattern, output, re.MULTILINE))):
        raise ValueError(f"nothing that it printed matches metrics.{name}, {pattern!r}")
    last, start = matches[-1], matches[-1].start()
    if start == last.start(1) and (before := _UNFINISHED_NUMBER.search(output, max(0, start - 40), start)):
        raise ValueError(
            f"metrics.{name} takes only {last[1]!r} of the number {before[0] + last[1]!r}; widen its group"
        )
    return last[1]


def _figure(metric: Metric, printed: str) -> float:
    text, said = printed.strip().rstrip(",."), f"its {metric.name} is {printed[:60]}"
    # A decimal comma is refused, not read: the same program's 1,250 could not be told from 1250.
    if not all(map(_GROUPED_THOUSANDS.fullmatch, _DIGITS_AND_COMMAS.findall(text[:200]))):
        raise ValueError(
            f"{said}, which is ambiguous: a comma is read only as a thousands separator, as in 1,234.5. "
            "Make the program print a decimal point, for example with LC_ALL=C"
        )
    try:
        number = float(text.replace(",", ""))
    except ValueError:
        if not metric.parse:
            raise ValueError(f"its {metric.name} is {printed[:60]!r}, which is not a number") from None
        number = metric.parse(text.replace(",", ""))
    if metric is PERPLEXITY and not math.isfinite(number):
        return math.inf  # the config ruins the model, which is a result and not a broken report
    if not math.isfinite(number) or number < 0 or (number == 0 and not metric.parse):
        raise ValueError(f"{said}, and must be a finite number above zero")
    if number and not _SMALLEST <= number <= _LARGEST:
        raise ValueError(f"{said}, outside the limits of {_SMALLEST:g} to {_LARGEST:g} for a figure")
    return round(number) if metric.unit == "bytes" else number
