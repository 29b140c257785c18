"""Reads dates with a time of day, in the spellings of programs and spreadsheets."""

import re
from datetime import UTC, date, datetime

import numpy as np

from tuner.traces.arrival_times import Times
from tuner.traces.rows import AmbiguousError, UnusableError

DAY = 86400
UNREADABLE_TIME = "its time is neither a number nor a date with a time of day, such as 2024-05-31 18:15:46.68"
_EPOCH = datetime(1970, 1, 1)
_COMPACT_DIGITS = (8, 10, 12, 14, 17)  # down to the day, hour, minute, second and millisecond
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_AND_TIME = re.compile(
    r"(?:[a-z]{3,9},\s*)?(\d{1,4}|[a-z]{3,9})[-/. ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{1,4})[t,: ]+"
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])m)?\s*(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d))?"
)


class Dates:
    def __init__(self) -> None:
        self._local_dates: dict[tuple[int, int, int], int] = {}  # numbers each date such as 01/02/2024 in turn

    def seconds(self, text: str) -> float:
        """Returns a Unix time. Pass all results through `settle` before using them."""
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return self._of_local_date(text)
        if moment.year < 1970:
            raise UnusableError("its time is negative or out of range")
        return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()

    def _of_local_date(self, text: str) -> float:
        if not (match := _DATE_AND_TIME.fullmatch(text.lower())):
            raise UnusableError(UNREADABLE_TIME)
        first, second, third, hour, minute, seconds, half, sign, zone_hours, zone_minutes = match.groups()
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        of_day = hours * 3600 + int(minute) * 60 + float((seconds or "0").replace(",", "."))
        if sign:
            of_day -= int(sign + "1") * (int(zone_hours) * 3600 + int(zone_minutes) * 60)
        year = int(third) + 2000 * (len(third) == 2)
        try:
            if first.isalpha():
                return _midnight(year, _month(first), int(second)) + of_day
            if len(first) == 4:
                return _midnight(int(first), _month(second), int(third)) + of_day
            if second.isalpha():
                return _midnight(year, _month(second), int(first)) + of_day
            date(year, *sorted((int(first), int(second))))
        except ValueError:
            raise UnusableError(UNREADABLE_TIME) from None
        # Day first or month first? Until that is known, the time is negative and holds the date's number.
        index = self._local_dates.setdefault((year, int(first), int(second)), len(self._local_dates))
        return -(index * 10 * DAY + 5 * DAY - of_day)

    def settle(self, times: Times) -> None:
        """Corrects, in place, the dates whose order of day and month depends on the rest of the file."""
        if self._local_dates:
            pending = times < 0
            index, rest = np.divmod(-times[pending], 10 * DAY)
            times[pending] = np.array(self._midnights())[index.astype(int)] + 5 * DAY - rest

    def _midnights(self) -> list[float]:
        dates, readings = self._local_dates, []
        if all(first <= 12 for _, first, _ in dates):
            readings.append([_midnight(year, month, day) for year, month, day in dates])
        if all(second <= 12 for _, _, second in dates):
            readings.append([_midnight(year, month, day) for year, day, month in dates])
        if not readings or (len(dates) > 1 and readings[0] != readings[-1]):
            raise AmbiguousError("its dates may start with the day or with the month; write them as in 2024-05-31")
        return readings[0]


def _month(name: str) -> int:
    return _MONTHS.index(name[:3]) + 1 if name.isalpha() else int(name)


def _midnight(year: int, month: int, day: int) -> float:
    return datetime(year, month, day, tzinfo=UTC).timestamp()


def compact_dates(numbers: Times, digits: int) -> Times | None:
    """Reads numbers of so many digits as dates such as 20240531180001. Returns None unless all of them are dates."""
    if digits not in _COMPACT_DIGITS or not 20 <= numbers[0] / 10 ** (digits - 2) < 21:
        return None
    stamps = numbers * 10.0 ** (14 - digits)
    second = stamps % 100
    whole = stamps.astype(np.int64)
    minute, hour, day, month = (whole // 100**place % 100 for place in (1, 2, 3, 4))
    if not np.all(
        (second < 61) & (minute < 60) & (hour < 24) & (day >= 1) & (day <= 31) & (month >= 1) & (month <= 12)
    ):
        return None
    months = (whole // 100**5 - 1970) * 12 + month - 1
    days = months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) + day - 1
    return np.asarray(days * DAY + hour * 3600 + minute * 60 + second)
