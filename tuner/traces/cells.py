"""Reads the values of a trace's records: numbers as programs and spreadsheets write them, and fields by their paths."""

import functools
import json
import math
import re
from typing import Any, NamedTuple

from tuner.traces.columns import plain_name
from tuner.traces.rows import MOST_TOKENS, AmbiguousError, UnusableError

_SPACERS = re.compile(r"[\s'\u2019_]")
GROUPED = re.compile(r"[1-9]\d{0,2}([,.])\d{3}(?:\1\d{3})*")
_ONE_OR_A_THOUSAND = re.compile(r"[1-9]\d{0,2}\.000")
JSON = json.JSONDecoder(strict=False)  # logs often leave tabs and line breaks unescaped
NO_COUNT = {what: f"its number of {what} tokens is missing" for what in ("input", "output")}
_EMPTY = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none"})


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _EMPTY
    return value is None or (isinstance(value, float) and math.isnan(value))


def token_count(value: Any, what: str, least: int = 1) -> int:
    """`what` is "input" or "output"."""
    if type(value) is str:
        value = int(value) if value.isdecimal() and len(value) < 10 else _written_count(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise UnusableError(NO_COUNT[what] if value is None else f"its number of {what} tokens is not a whole number")
    if least <= value <= MOST_TOKENS:
        return value
    if value == 0:
        raise UnusableError(f"it has no {what} tokens, as a failed request does")
    raise UnusableError(f"its number of {what} tokens is negative or over {MOST_TOKENS:,}")


def _written_count(text: str) -> float | str | None:
    if is_empty(text):
        return None
    text = _SPACERS.sub("", text)
    if _ONE_OR_A_THOUSAND.fullmatch(text):
        raise AmbiguousError(f"the dot in {text} may mark decimals or thousands; write token counts as plain digits")
    try:
        # A count is whole, so the mark in 1,313 or 1.313 separates thousands.
        return float(re.sub("[,.]", "", text)) if GROUPED.fullmatch(text) else number(text)
    except ValueError:
        return text


def number(text: str) -> float:
    """Parses 1234.5, 1,234.5, 1.234,5, 1 234,5 or 1,234,567, or raises ValueError. A lone mark means decimals."""
    text = _SPACERS.sub("", text)
    if (grouped := GROUPED.fullmatch(text)) and text.count(grouped[1]) > 1:
        return float(text.replace(grouped[1], ""))
    has_decimal_comma = text.rfind(",") > text.rfind(".")
    return float(text.replace(".", "").replace(",", ".") if has_decimal_comma else text.replace(",", ""))


def nested(value: Any) -> Any:
    """Parses a list or an object that was stored as a string of JSON, as CSV cells and many logs do."""
    if not isinstance(value, str):
        return value
    try:
        return JSON.decode(value)
    except (ValueError, RecursionError):
        return None


def as_object(value: Any) -> dict[str, Any]:
    parsed = nested(value) if type(value) is str else value
    return parsed if isinstance(parsed, dict) else {}


# Looks up a field that the user has named, such as usage.input.


class Place(NamedTuple):
    holder: dict[str, Any]  # the object that has the field
    key: str
    prefix: str = ""  # the path of the holder, with a dot at its end

    @property
    def value(self) -> Any:
        return self.holder[self.key]


def look_up(record: Any, path: str, prefix: str = "") -> Place | None:
    """A step of the path is a key, which may have dots of its own, or an index. An object may be a string of JSON."""
    if isinstance(record := nested(record), list):
        record = {str(index): item for index, item in enumerate(record)}
    if not isinstance(record, dict):
        return None
    for key, rest in first_steps(tuple(record), path):
        if not rest:
            return Place(record, key, prefix)
        if place := look_up(record[key], rest, f"{prefix}{key}."):
            return place
    return None


@functools.lru_cache(maxsize=256)
def first_steps(keys: tuple[str, ...], path: str) -> tuple[tuple[str, str], ...]:
    """Returns each key that the path may start with, and the rest of the path. The exact spelling comes first."""
    steps = path.split(".")
    splits = [(".".join(steps[:end]), ".".join(steps[end:])) for end in range(len(steps), 0, -1)]
    exact = tuple((start, rest) for start, rest in splits if start in keys)
    return exact or tuple((key, rest) for start, rest in splits for key in keys if plain_name(key) == plain_name(start))


@functools.lru_cache(maxsize=16)
def terms_of(name: str) -> tuple[str, ...]:
    """A count may be named as a sum of fields."""
    return tuple(term.strip() for term in name.split(" + "))
