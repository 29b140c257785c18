"""Reads sizes and other numbers out of an error message."""

import re
from collections.abc import Callable

from compile_backends.base.outcome import MemoryFigures

# The two groups are the number and the unit's prefix, as in 1.5 GiB, 512MB, 16Gi or 1,024 bytes.
SIZE = r"(\d{1,3}(?:,\d{3}){1,6}\b|\d{1,20}(?:\.\d+)?) ?((?i:[KMGT](?=i?B?\b))?)(?i:i?B\b|i\b|bytes)?"


def to_bytes(number: str, prefix: str) -> int:
    """Runtimes mean powers of 1024, even where they write GB."""
    return round(float(number.replace(",", "")) * (1 << 10 * ("KMGT".index(prefix.upper()) + 1 if prefix else 0)))


def find_size(pattern: str, text: str, unit: str = "") -> int | None:
    """`pattern` has no groups, and has the word SIZE once in each alternative. `unit` is the prefix of bare numbers."""
    if not (match := re.search(pattern.replace("SIZE", SIZE), text)):
        return None
    number, prefix = (group for group in match.groups() if group is not None)
    return to_bytes(number, prefix or unit)


def sizes(
    requested: str = "", held: str = "", free: str = "", capacity: str = "", *, lines: int = 1, unit: str = ""
) -> Callable[[str], MemoryFigures]:
    """Makes a signature's `figures` from a pattern for each figure, which is sought in the report's first `lines`."""

    def read(report: str) -> MemoryFigures:
        text = "\n".join(report.split("\n")[:lines])
        found = [find_size(pattern, text, unit) if pattern else None for pattern in (requested, held, free, capacity)]
        return MemoryFigures(found[0], found[1], found[2], found[3])

    return read


def quoting(pattern: str, sentence: str) -> Callable[[str], str]:
    """Makes a signature's `correction`: the sentence with the pattern's group in its braces, if the report has it."""
    return lambda report: sentence.format(match[1]) if (match := re.search(pattern, report)) else ""
