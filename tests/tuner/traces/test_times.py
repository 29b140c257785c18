"""Times give the true rate, or a refusal that names the cause."""

import random
from datetime import UTC, datetime

import pytest

from search_spaces.errors import InputError

UNIX = 1_717_199_990  # ten seconds before a month ends
OWN = {"input_tokens": 50, "output_tokens": 5}
MOONCAKE = {"input_length": 50, "output_length": 5}
BAILIAN = MOONCAKE | {"chat_id": 1, "parent_chat_id": -1}
VIDUR = {"num_prefill_tokens": 50, "num_decode_tokens": 5}


def date(form):
    return lambda at: datetime.fromtimestamp(UNIX + at, UTC).strftime(form)


def duration(at):
    return round(random.Random(at).uniform(0.2, 2), 3)


def log(counts, pause, requests=41, **columns):
    return [counts | {name: write(n * pause) for name, write in columns.items()} for n in range(requests)]


def whole(scale, start=0):
    return lambda at: start * scale + round(at * scale)


@pytest.mark.parametrize(
    ("counts", "pause", "columns", "field", "unit"),
    [
        (BAILIAN, 30.5, {"timestamp": float}, "timestamp", "s"),
        (MOONCAKE, 0.25, {"timestamp": float}, "timestamp", "s"),
        (MOONCAKE, 0.25, {"timestamp": whole(1000)}, "timestamp", "ms"),
        (MOONCAKE | {"hash_ids": [1]}, 0.05, {"timestamp": whole(1000)}, "timestamp", "ms"),
        (MOONCAKE, 2, {"timestamp": whole(1, UNIX)}, "timestamp", "s"),
        (VIDUR, 50, {"arrived_at": float}, "arrived_at", "s"),
        (OWN, 1, {"timestamp": int}, "timestamp", "s"),
        (OWN, 5.5, {"time": float}, "time", "s"),
        (OWN, 2, {"ts": whole(10**3, UNIX)}, "ts", "ms"),
        (OWN, 2, {"ts": whole(10**6, UNIX)}, "ts", "us"),
        (OWN, 2, {"ts": whole(10**9, UNIX)}, "ts", "ns"),
        (OWN, 90, {"startTimeUs": whole(10**6)}, "startTimeUs", "us"),  # half of these have the size of a Unix time
        (OWN, 2, {"Arrival time (ms)": whole(1000)}, "Arrival time (ms)", "ms"),
        (OWN, 2, {"timestamp": date("%Y%m%d%H%M%S")}, "timestamp", "date"),
        (OWN, 2, {"timestamp": date("%Y%m%d%H%M%S000")}, "timestamp", "date"),
        (OWN, 2, {"timestamp": date("%Y%m%dT%H%M%SZ")}, "timestamp", "date"),
        (OWN, 2, {"time": duration, "date": date("%F %T")}, "date", "date"),
        (OWN, 2, {"time": lambda _: "00:00:03", "date": lambda at: date("%F %T")(at + 1)}, "date", "date"),
        (OWN, 2, {"Date": date("%F"), "Time": date("%T")}, "Date and Time", "date"),
        (OWN, 2, {"date": date("%d/%m/%Y 00:00"), "time": date("%I:%M:%S %p")}, "date and time", "date"),
        (OWN, 2, {"date": date("%F"), "timestamp": whole(1, UNIX), "time": duration}, "timestamp", "s"),
    ],
)
def test_the_rate_is_read_with_no_option(read, counts, pause, columns, field, unit):
    summary = read(log(counts, pause, **columns))
    assert (summary.requests, summary.fields.time, summary.fields.time_unit) == (41, field, unit)
    assert summary.mean_rate == pytest.approx(1 / pause, rel=1e-3)


@pytest.mark.parametrize(
    ("counts", "pause", "scale", "unit"),
    [
        (OWN, 0.1, 1000, "ms"),
        (OWN, 1 / 30, 1000, "milliseconds"),
        (OWN, 90, 10**6, "us"),
        (OWN, 0.1, 10**9, "ns"),
        (OWN, 45, 1, "s"),
        (MOONCAKE, 1, 1, "s"),
        (MOONCAKE, 15, 1, "s"),
        (MOONCAKE, 45, 1, "s"),
        (MOONCAKE, 0.01, 10**6, "us"),
        (MOONCAKE, 2, 10**6, "us"),
        (MOONCAKE, 10, 1000, "ms"),
    ],
)
def test_a_unit_that_cannot_be_told_is_asked_for(read, counts, pause, scale, unit):
    rows = log(counts, pause, timestamp=whole(scale))
    with pytest.raises(InputError, match=r"under 'timestamp' .*--time-unit"):
        read(rows)
    assert read(rows, time_unit=unit).mean_rate == pytest.approx(1 / pause, rel=1e-3)


@pytest.mark.parametrize(
    ("columns", "named", "said"),
    [
        ({"time": duration}, {}, "may be durations"),
        ({"time_ms": lambda at: 1000 * duration(at)}, {}, "may be durations"),
        ({"date": date("%F"), "time": float}, {}, "neither dates nor Unix times"),
        ({"offset": float}, {"time": "offset"}, "--time-unit"),
        ({"timestamp_ms": whole(1, UNIX)}, {}, "though the name says ms"),
        ({"timestamp": whole(1000, UNIX)}, {"time_unit": "s"}, "too large"),
        ({"timestamp": whole(1, UNIX)}, {"time_unit": "ms"}, "Unix times in s, and not in ms"),
        ({"timestamp": lambda at: f"{at + 1}.500"}, {"time_unit": "ms"}, "decimals or thousands"),
        ({"timestamp": lambda at: 45425.5 + at / 86400}, {}, "spreadsheet"),
        ({"timestamp": date("%F %H:00")}, {}, "rounded to 3,600 seconds"),
        ({"timestamp": date("%Y%m%d")}, {}, "rounded to 86,400 seconds"),
        ({"timestamp": date("%F")}, {}, "a date with a time of day"),
        ({"timestamp": lambda at: "soon" if at > 5 else at}, {}, "most times"),
        ({"timestamp": int}, {"time": "start"}, "has a time under 'start'"),
        ({"offset": int}, {"time_unit": "s"}, "name their field"),
    ],
)
def test_times_that_could_mislead_are_refused_or_left_out(read, columns, named, said):
    rows = log(OWN, 1, **columns)
    with pytest.raises(InputError, match=said):
        read(rows, **named)
    summary = read(rows, time="none")
    assert (summary.requests, summary.peak_rate) == (41, None)


@pytest.mark.parametrize("stray", [0, 1, "1970-01-01T00:00:00Z", 9_999_999_999])
@pytest.mark.parametrize("write", [lambda at: UNIX + at, whole(1000, UNIX), date("%F %T.%f")])
def test_a_time_that_is_years_from_the_others_is_skipped(read, stray, write):
    rows = log(OWN, 1 / 30, 300, timestamp=write)
    rows.insert(7, {"timestamp": stray, "input_tokens": 9000, "output_tokens": 5})
    summary = read(rows)
    assert (summary.requests, summary.input_tokens.max, summary.peak_rate) == (300, 50, pytest.approx(30, rel=1e-3))
    assert [(each.rows, each.first_line) for each in summary.skipped_because] == [(1, 8)]


@pytest.mark.parametrize("form", ["%F %H:%M", "%Y%m%d%H%M", "%m/%d/%Y %I:%M %p"])
@pytest.mark.parametrize("minutes", [1, 3])
def test_times_without_seconds_are_spread_over_their_minute(read, form, minutes):
    summary = read(log(OWN, 0.5, 120 * minutes, timestamp=lambda at: date(form)(at + 10)))
    assert (summary.mean_rate, summary.peak_rate) == pytest.approx((2, 2))


@pytest.mark.parametrize("form", ["%H%M%S", "%y%m%d%H%M%S"])
def test_a_clocks_digits_are_not_taken_for_seconds(read, form):
    with pytest.raises(InputError, match="may be times of day"):
        read(log(OWN, 1, requests=200, timestamp=lambda at: int(date(form)(at - 3600))))


def test_sums_for_each_minute_are_not_taken_for_requests(read):
    with pytest.raises(InputError, match="sums of several requests, by 'num_model_requests'"):
        read(log(OWN | {"num_model_requests": 120}, 60, start_time=whole(1, UNIX)))
    assert read(log(OWN | {"requests": 1}, 60, start_time=whole(1, UNIX))).requests == 41
