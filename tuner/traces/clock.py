"""Reads the times of a trace. What a number means can only be settled once the whole file has been seen."""

import math
import re
from typing import Any

import numpy as np

from search_spaces.workload import TimeUnit
from tuner.traces.arrival_times import Times
from tuner.traces.cells import GROUPED, is_empty, number
from tuner.traces.columns import Columns, Form, TimeColumn, find_columns, time_column
from tuner.traces.dates import UNREADABLE_TIME, Dates
from tuner.traces.paths import Place
from tuner.traces.rows import AmbiguousError, UnusableError
from tuner.traces.time_units import TimeFormat, read_numbers, unix_seconds

_TIME_OF_DAY = re.compile(r"\s*\d{1,2}:\d\d")
_MIDNIGHT = re.compile(r"[T ]0?0:00(?::00(?:\.0+)?)?Z?$")  # spreadsheets and databases add it to a date
_COMPACT_WITH_T = re.compile(r"\d{8}[T_ -]\d{4}")
_WITH_SECONDS = re.compile(r"\d:\d\d:\d\d|\d{8}\D\d{6}")
_NOT_ONLY_A_DATE = re.compile(r":|\d{10}|\d{8}\D\d{4}")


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
