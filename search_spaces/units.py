"""Parses and formats sizes, durations, rates, percentages and prices. A number without its unit is refused."""

import re
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

MIB, GIB = 1 << 20, 1 << 30
_NUMBER = r"((?>\d+(?:\.\d*)?(?:e[+-]?\d{1,3})?|\.\d+))"
# 024 may be octal, or the end of 1,024 in a YAML list; 1.000 may be one or a thousand.
_AMBIGUOUS = re.compile(r"0\d+|[1-9]\d{0,2}\.000")
_LONGEST, _LARGEST = 100, 1e18
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?)b?|b|bytes?)")
_DURATION_PART = rf"{_NUMBER}\s*([a-z]+)\s*"
_RATE = re.compile(rf"{_NUMBER}\s*(?:(?:requests?|reqs?|r)?\s*(?:/|per )\s*([a-z]+)|[rq]p([smh]))")
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("us μs", 1e-6),
        ("ms msec millisecond milliseconds", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    ]
    for name in names.split()
}

_CURRENCY = r"(?:[a-z]{3}|[a-z]{0,2}[^\w\s/.,+-])?"  # a code such as USD, or a symbol such as $ or US$
_AMOUNT = r"\d{1,15}(?:\.\d*)?(?:e[+-]?\d{1,2})?|\.\d+"
_PRICE = re.compile(rf"({_CURRENCY}) ?({_AMOUNT}) ?({_CURRENCY}) ?(?:/| per ) ?([a-z]+)")


def parse_size(text: object) -> int:
    """Returns bytes. A GB is 10^9 bytes, and a GiB is 2^30."""
    match = _SIZE.fullmatch(_tidy(text))
    if not match:
        raise ValueError(f"{text!r} is not a size; give a number and a unit, such as 700MiB or 16GB")
    number, prefix, binary = match.groups()
    unit = (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1) if prefix else 1
    return round(_positive(round(_bounded(float(number) * unit, text)), text))


def parse_bandwidth(text: object) -> int:
    """Returns bytes a second, from a size with or without /s after it."""
    return parse_size(re.sub(r"(?i)/\s*s$", "", text) if isinstance(text, str) else text)


def parse_duration(text: object) -> float:
    tidy = _tidy(text)
    parts = re.findall(_DURATION_PART, tidy)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", tidy) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; give a number and a unit, such as 100ms, 90s or 1h30m")
    return _positive(_bounded(sum(float(number) * _SECONDS[unit] for number, unit in parts), text), text)


def parse_rate(text: object) -> float:
    """Returns requests a second, from such text as 2/s, 120/min, 2 req/s or 120 rpm."""
    match = _RATE.fullmatch(_tidy(text))
    if not match or (unit := match[2] or match[3]) not in _SECONDS:
        raise ValueError(f"{text!r} is not a rate; give a number and a unit, such as 2/s or 120/min")
    return _positive(_bounded(float(match[1]) / _SECONDS[unit], text), text)


def parse_percentage(text: object) -> float:
    """Returns a fraction: 5% is 0.05."""
    match = re.fullmatch(rf"{_NUMBER}\s*%", _tidy(text))
    if not match:
        raise ValueError(f"{text!r} is not a percentage; write it with its sign, such as 5%")
    return _bounded(float(match[1]), text) / 100


def parse_whole(value: object) -> int:
    """Parses a whole number, however it is written: 1000, "1000", 1_000, 1e3 or 1000.0."""
    if _AMBIGUOUS.fullmatch(_tidy(value)):
        raise ValueError(f"{value!r} is ambiguous; write a whole number without leading zeros or separators")
    try:
        if isinstance(value, int) and not isinstance(value, bool):
            return value
        if (number := float(str(value))).is_integer():
            return int(number)
    except ValueError:
        pass
    raise ValueError(f"{value!r} is not a whole number")


def format_size(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if abs(size) >= unit:
            return f"{_three_figures(size / unit)} {name}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{_three_figures(seconds * 1000)} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_rate(per_second: float | None) -> str:
    return "" if per_second is None else f"{per_second:,.1f}" if per_second >= 10 else f"{per_second:.3g}"


def _three_figures(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _tidy(text: object) -> str:
    tidy = str(text).strip().casefold()
    if len(tidy) > _LONGEST:
        raise ValueError(f"{tidy[:20]!r}... is too long for a number")
    return tidy


def _bounded(number: float, text: object) -> float:
    if number > _LARGEST:
        raise ValueError(f"{text!r} is too large")
    return number


def _positive(number: float, text: object) -> float:
    if number <= 0:
        raise ValueError(f"{text!r} must be more than zero")
    return number


def parse_price(text: object) -> float:
    """Returns the price of an hour, from 2.50/h, $2.50/hour or 0.04 EUR/min. The currency is never converted."""
    match = _match_price(text)
    if not (amount := float(match[2])):
        raise ValueError(f"{text!r} must be more than zero")
    try:
        return amount * (3600 / parse_duration(f"1{match[4]}"))
    except ValueError:
        raise ValueError(f"{text!r} must be a price for a second, a minute, an hour or a day, as in 2.50/h") from None


def currency_of(text: str) -> str:
    """The symbol or code that a price was written with, or an empty string."""
    match = _match_price(text)
    return (match[1] or match[3]).upper()


def _match_price(text: object) -> re.Match[str]:
    if not (match := _PRICE.fullmatch(" ".join(str(text).casefold().split()))):
        raise ValueError(f"{text!r} is not a price; give a number with a decimal point and a period, such as 2.50/h")
    return match


# Each quantity is stored with its unit, so that a stored study is a valid study file.
Size = Annotated[int, BeforeValidator(parse_size), PlainSerializer(lambda size: f"{size}B")]
Bandwidth = Annotated[int, BeforeValidator(parse_bandwidth), PlainSerializer(lambda size: f"{size}B")]
Duration = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(lambda seconds: f"{seconds!r}s")]
Rate = Annotated[float, BeforeValidator(parse_rate), PlainSerializer(lambda per_second: f"{per_second!r}/s")]
Percentage = Annotated[float, BeforeValidator(parse_percentage), PlainSerializer(lambda part: f"{part * 100:.12g}%")]
Whole = Annotated[int, BeforeValidator(parse_whole)]
Price = Annotated[float, BeforeValidator(parse_price), PlainSerializer(lambda price: f"{price!r}/h")]
