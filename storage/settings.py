"""Reads the environment variables that configure this machine's storage and measurements."""

import os
from collections.abc import Callable
from typing import TypeVar

from search_spaces.errors import InputError
from search_spaces.units import parse_duration, parse_percentage, parse_size

Value = TypeVar("Value")


def cache_limit_bytes() -> int | None:
    return _read("TUNER_CACHE_LIMIT", parse_size)


def storage_wait_seconds() -> float:
    return _read("TUNER_STORAGE_WAIT", parse_duration) or 300


def node_wait_seconds() -> float | None:
    """How long a study waits for a cluster's nodes, if the user has said."""
    return _read("TUNER_NODE_WAIT", parse_duration)


def interference_limit() -> float:
    """The share of a device that other work may take before a reading counts as disturbed."""
    limit = _read("TUNER_INTERFERENCE_LIMIT", parse_percentage)
    return 0.1 if limit is None else limit


def _read(name: str, parse: Callable[[str], Value]) -> Value | None:
    try:
        return parse(text) if (text := os.environ.get(name)) else None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error
