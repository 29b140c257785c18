"""Tells what the numbers in a column of times mean, or asks the user."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from search_spaces.workload import TimeUnit
from tuner.traces.arrival_times import Times
from tuner.traces.columns import Form, TimeColumn
from tuner.traces.dates import DAY, compact_dates
from tuner.traces.rows import AmbiguousError

_SECONDS: dict[TimeUnit, float] = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "d": DAY}
_UNIX_UNITS: tuple[tuple[float, TimeUnit], ...] = ((1e17, "ns"), (1e14, "us"), (1e11, "ms"), (0, "s"))  # by size
_UNIX_SECONDS = (1e9, 2.5e9)  # the years 2001 to 2049
_SPREADSHEET_DAYS = (40_000, 60_000)  # the years 2009 to 2064
_MOST_YEARS_APART = 5
_ABSURD_RATE = 1000  # requests a second
_LATEST = 1e10  # seconds; no clock has counted so many


@dataclass(frozen=True)
class TimeFormat:
    unit: str  # a TimeUnit, or "date"
    is_absolute: bool = False  # the times are dates or Unix times, and not offsets from the start of the log
    lacks_seconds: bool = False  # they are written without seconds


def outliers(seconds: Times) -> NDArray[np.bool_]:
    """Marks the times that are years from the others, as the 0 of a clock that was not set is."""
    return np.asarray(np.abs(seconds - _middle(seconds)) > _MOST_YEARS_APART * 365 * DAY)


def unix_seconds(numbers: Times) -> Times:
    """Gives each Unix time the unit that its size shows."""
    seconds = numbers.copy()
    for least, unit in reversed(_UNIX_UNITS[:-1]):
        np.multiply(numbers, _SECONDS[unit], out=seconds, where=numbers >= least)
    return seconds


def read_numbers(numbers: Times, column: TimeColumn, unit: TimeUnit | None) -> tuple[Times, TimeFormat]:
    """Returns the times in seconds. `numbers` are in the file's order, and `unit` is the user's."""
    middle = _middle(numbers)
    unix_unit = _unix_unit(numbers, middle)
    if unit:
        return _in_stated_unit(numbers, middle, column, unit, unix_unit)

    digits = len(str(int(middle)))
    is_as_long = (numbers >= 10 ** (digits - 1)) & (numbers < 10.0**digits)
    if _are_most(is_as_long, numbers) and (dates := compact_dates(numbers[is_as_long], digits)) is not None:
        seconds = np.zeros(len(numbers))
        seconds[is_as_long] = dates
        return seconds, TimeFormat("date", is_absolute=True, lacks_seconds=digits == len("YYYYMMDDhhmm"))

    if unix_unit:
        if column.unit not in (None, unix_unit):
            raise _question(column, f"look like Unix times in {unix_unit}, though the name says {column.unit}")
        return unix_seconds(numbers), TimeFormat(unix_unit, is_absolute=True)

    unit = _unit_of_offsets(numbers, column)
    return numbers * _SECONDS[unit], TimeFormat(unit, is_absolute=unit == "d")


def _unix_unit(numbers: Times, middle: float) -> TimeUnit | None:
    """Offsets in a small unit may be as large as Unix times, but would then be spread over decades."""
    unit = next(unit for least, unit in _UNIX_UNITS if middle >= least)
    is_recent = _UNIX_SECONDS[0] <= middle * _SECONDS[unit] < _UNIX_SECONDS[1]
    return unit if is_recent and _are_most(~outliers(unix_seconds(numbers)), numbers) else None


def _in_stated_unit(
    numbers: Times, middle: float, column: TimeColumn, unit: TimeUnit, unix_unit: TimeUnit | None
) -> tuple[Times, TimeFormat]:
    if middle * _SECONDS[unit] > _LATEST:
        raise AmbiguousError(f"the times under {column.name!r} are too large for the `time_unit` {unit}")
    seconds = numbers * _SECONDS[unit]
    # A machine's uptime may look like a Unix time too, so the user's unit stands unless the rate is absurd.
    if unix_unit not in (None, unit) and 0 < np.ptp(seconds[seconds > 0]) < max(1, len(seconds) / _ABSURD_RATE):
        raise AmbiguousError(f"the times under {column.name!r} look like Unix times in {unix_unit}, and not in {unit}")
    return seconds, TimeFormat(unit, is_absolute=middle * _SECONDS[unit] >= _UNIX_SECONDS[0])


def _middle(times: Times) -> float:
    """The median, apart from zeros and NaN, which stand for times that are not known."""
    known = times[times > 0]
    return float(np.quantile(known, 0.5, method="higher", overwrite_input=True)) if len(known) else 0.0


def _are_most(marked: NDArray[np.bool_], numbers: Times) -> bool:
    return bool(2 * np.count_nonzero(marked) > np.count_nonzero(numbers))


def _unit_of_offsets(numbers: Times, column: TimeColumn) -> TimeUnit:
    """Each form has a documented unit. Where logs of that form come in two, the pauses must fit the one we take."""
    pauses = np.diff(np.unique(numbers))
    if not len(pauses):
        return column.unit or ("ms" if column.form is Form.MOONCAKE else "s")  # one instant has no rate in any unit
    if column.may_be_duration and abs(np.corrcoef(numbers, np.arange(len(numbers)))[0, 1]) < 0.8:
        raise _question(column, "do not rise from row to row, so they may be durations")
    if not column.unit and _count_to_sixty(numbers):
        raise _question(column, "never end in 60 to 99, so they may be times of day, as 180001 is 18:00:01")
    if column.unit or column.form is Form.IN_SECONDS:
        return column.unit or "s"
    pause = float(np.median(pauses))
    if _SPREADSHEET_DAYS[0] <= numbers[numbers > 0].min() and numbers.max() <= _SPREADSHEET_DAYS[1]:
        if column.form is Form.AZURE:
            return "d"
        if pause < 0.01:
            raise _question(column, "may be seconds, or a spreadsheet's dates in days")

    has_decimals = bool(np.any(numbers % 1))
    is_short = pauses.sum() < 1000  # in milliseconds, the whole log would last under a second
    too_fast_for_ms = pause <= 2 or (pause < 10 and is_short)
    if column.form is Form.MOONCAKE:
        if has_decimals and too_fast_for_ms:
            return "s"
        # A quiet log in seconds looks like a busy one in milliseconds that lasts under a minute.
        may_be_seconds = is_short or has_decimals or (not column.has_block_ids and pauses.sum() < 60_000)
        if pause >= (100 if may_be_seconds else 10):
            return "ms"
    elif column.form is Form.UNKNOWN:
        raise _question(column, "are neither dates nor Unix times")
    elif too_fast_for_ms or (has_decimals and (pause < 10 or column.form is Form.BAILIAN)):
        return "s"
    raise _question(column, f"are typically {pause:,.6g} apart, which may be seconds or a smaller unit")


def _count_to_sixty(numbers: Times) -> bool:
    """Whether the last two digits stay below 60, in several hundreds that have enough values to show it."""
    distinct = np.unique(numbers // 1)
    _, counts = np.unique(distinct // 100, return_counts=True)
    return bool(np.all(distinct % 100 < 60) and np.count_nonzero(counts >= 7) >= 3)


def _question(column: TimeColumn, problem: str) -> AmbiguousError:
    advice = "give their `time_unit` under `workload.trace` (--time-unit): s, ms, us, ns or d"
    if column.may_be_duration:
        advice += ". If they are not times of arrival, name the right field as `time` (--time), or `none`"
    return AmbiguousError(f"the times under {column.name!r} {problem}; {advice}")
