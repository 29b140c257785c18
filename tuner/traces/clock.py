"""Reads the times of a trace. What a number means can only be settled once the whole file has been seen."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.workload import TimeUnit
from tuner.traces.arrival_times import Times
from tuner.traces.cells import GROUPED, Place, is_empty, number
from tuner.traces.columns import Columns, Form, TimeColumn, find_columns, time_column
from tuner.traces.dates import DAY, UNREADABLE_TIME, Dates, compact_dates
from tuner.traces.rows import AmbiguousError, UnusableError

_TIME_OF_DAY = re.compile(r"\s*\d{1,2}:\d\d")
_MIDNIGHT = re.compile(r"[T ]0?0:00(?::00(?:\.0+)?)?Z?$")  # spreadsheets and databases add it to a date
_COMPACT_WITH_T = re.compile(r"\d{8}[T_ -]\d{4}")
_WITH_SECONDS = re.compile(r"\d:\d\d:\d\d|\d{8}\D\d{6}")
_NOT_ONLY_A_DATE = re.compile(r":|\d{10}|\d{8}\D\d{4}")


# Tells what the numbers in a column of times mean, or asks the user.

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
        may_be_microseconds = pause >= 5000 and not column.has_block_ids
        if pause >= (100 if may_be_seconds else 10) and not may_be_microseconds:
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


class Clock:
    def __init__(self, unit: TimeUnit | None) -> None:
        self._unit = unit
        self._dates = Dates()
        self._first_date = ""
        self._has_numbers = False
        self._unsure = ""  # a time such as 1.039, which has been read as having decimals
        self._has_decimals = self._has_whole = False
        self._columns: dict[tuple[str, str], TimeColumn] = {}  # those that gave a time, by prefix and name

    @property
    def fields(self) -> list[str]:
        return [prefix + name for prefix, name in self._columns]

    def read(self, record: dict[str, Any], columns: Columns, prefix: str) -> float:
        """Returns NaN if the record has no time. Pass all results through `settle` before using them."""
        column = columns.time
        value = record[column.name] if column.name else None
        if columns.date and not is_empty(day := record[columns.date]):
            has_own_time = _NOT_ONLY_A_DATE.search(_MIDNIGHT.sub("", str(day)))
            if _is_time_of_day(value) and not has_own_time:
                return self._of_two_columns(day, str(value), f"{columns.date} and {column.name}", prefix)
            if _NOT_ONLY_A_DATE.search(str(day)) and (column.may_be_duration or not column.name):
                return self._seconds(day, TimeColumn(columns.date), prefix)
            if column.may_be_duration:  # beside a date, it is hardly an offset
                column = column._replace(form=Form.UNKNOWN, unit=None)
        return self._seconds(value, column, prefix)

    def read_named(self, place: Place) -> float:
        names = tuple(place.holder)
        if _is_time_of_day(place.value) and (date := find_columns(names).date):
            return self._of_two_columns(place.holder[date], place.value, f"{date} and {place.key}", place.prefix)
        return self._seconds(place.value, time_column(place.key, names), place.prefix)

    def _of_two_columns(self, day: Any, time_of_day: str, name: str, prefix: str) -> float:
        return self._seconds(f"{_MIDNIGHT.sub('', str(day).strip())} {time_of_day.strip()}", TimeColumn(name), prefix)

    def _seconds(self, value: Any, column: TimeColumn, prefix: str) -> float:
        if type(value) is str and (":" in value or _COMPACT_WITH_T.match(value)):
            time = self._dates.seconds(value.strip())
            self._first_date = self._first_date or value
        elif is_empty(value):
            return math.nan
        else:
            try:
                time = self._of_number(value) if isinstance(value, str) else float(value)
            except (ValueError, TypeError, OverflowError):
                raise UnusableError(UNREADABLE_TIME) from None
            if not 0 <= time < 1e20:
                raise UnusableError("its time is negative or out of range")
            self._has_numbers = True
        self._columns[prefix, column.name] = column
        return time

    def _of_number(self, text: str) -> float:
        if text.isdecimal():
            self._has_whole |= text != "0"
            return float(text)
        count = number(text)
        if not (grouped := GROUPED.fullmatch(text.strip())):
            self._has_decimals |= "." in text or "," in text
        elif text.count(grouped[1]) > 1:
            self._has_whole = True
        else:
            self._unsure = self._unsure or grouped[0]
        return count

    def settle(self, times: Times) -> TimeFormat | None:
        """Turns what was read into seconds, in place. Returns how it was read, or None if there are no times."""
        units = {self._unit} if self._unit else {column.unit for column in self._columns.values()}
        may_be_whole = self._has_whole or "," in self._unsure or units & {"ms", "us", "ns"}
        if self._unsure and not self._has_decimals and may_be_whole:
            raise AmbiguousError(f"the mark in the time {self._unsure} may mean decimals or thousands; write 1234.5")
        if (is_timed := ~np.isnan(times)).sum() == 0:
            return None
        self._dates.settle(times)
        if self._first_date:
            if self._has_numbers:
                times[:] = unix_seconds(times)
            return TimeFormat("date", is_absolute=True, lacks_seconds=not _WITH_SECONDS.search(self._first_date))
        (prefix, name), column = next(iter(self._columns.items()))
        if len({(each.unit, each.form) for each in self._columns.values()}) > 1:
            column = TimeColumn(name)
        times[is_timed], reading = read_numbers(times[is_timed], column._replace(name=prefix + name), self._unit)
        return reading


def _is_time_of_day(value: Any) -> bool:
    return isinstance(value, str) and bool(_TIME_OF_DAY.match(value))
