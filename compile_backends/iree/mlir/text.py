"""Collects the lines of the function that is being written."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_lines: ContextVar[list[str]] = ContextVar("lines")
_numbers: ContextVar[Iterator[int]] = ContextVar("numbers")


def fresh_name() -> str:
    return f"%v{next(_numbers.get())}"


def write(line: str) -> None:
    _lines.get().append(line)


def assign(operation: str) -> str:
    """Writes an operation with one result, and returns the result's name."""
    return assign_many(operation, 1)[0]


def assign_many(operation: str, count: int) -> list[str]:
    names = [fresh_name() for _ in range(count)]
    write(f"{', '.join(names)} = {operation}" if names else operation)
    return names


class Region:
    """A list of MLIR lines, which is printed between braces."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def __str__(self) -> str:
        return "{\n  " + "\n".join(self.lines).replace("\n", "\n  ") + "\n}"


@contextmanager
def region() -> Iterator[Region]:
    """Sends what is written to a new region, which sees the values around it."""
    inner = Region()
    token = _lines.set(inner.lines)
    try:
        yield inner
    finally:
        _lines.reset(token)


@contextmanager
def function_body() -> Iterator[Region]:
    """Opens an isolated region, whose values are numbered afresh."""
    token = _numbers.set(itertools.count())
    try:
        with region() as body:
            yield body
    finally:
        _numbers.reset(token)
