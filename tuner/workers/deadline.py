"""The moment at which a thread stops waiting for its work. Every wait for Ray checks it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_DEADLINE = ContextVar("deadline", default=math.inf)


class OutOfTimeError(Exception):
    """The study's time ran out, which says nothing about the work that was stopped."""


@contextmanager
def deadline(moment: float) -> Iterator[None]:
    """`moment` is a reading of `time.monotonic`."""
    earlier = _DEADLINE.set(moment)
    try:
        check_deadline()
        yield
    finally:
        _DEADLINE.reset(earlier)


def check_deadline() -> None:
    if time.monotonic() >= _DEADLINE.get():
        raise OutOfTimeError
