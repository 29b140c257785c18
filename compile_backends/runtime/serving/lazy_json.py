"""Writes JSON in small blocks, from values whose long parts are produced only as they are written."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

BLOCK_CHARACTERS = 4 << 10


@dataclass(frozen=True)
class LazyText:
    pieces: Iterable[str]


@dataclass(frozen=True)
class LazyList:
    items: Iterable[Any]


@dataclass(frozen=True)
class LazyObject:
    members: Iterable[tuple[str, Any]]  # each is asked for only after the one before has been written


def blocks(value: Any, before: str = "", after: str = "") -> Iterator[str]:
    """Lazy values may stand in dictionaries and in each other."""
    block = before
    for part in _parts(value):
        if len(block) >= BLOCK_CHARACTERS:
            yield block
            block = ""
        block += part
    yield block + after


def _parts(value: Any) -> Iterator[str]:
    if isinstance(value, LazyText):
        yield '"'
        for piece in value.pieces:
            for start in range(0, len(piece), BLOCK_CHARACTERS):
                yield json.dumps(piece[start : start + BLOCK_CHARACTERS])[1:-1]
        yield '"'
    elif isinstance(value, LazyList):
        yield "["
        for index, item in enumerate(value.items):
            yield ", " if index else ""
            yield from _parts(item)
        yield "]"
    elif isinstance(value, dict) and _has_lazy_parts(value):
        yield from _parts(LazyObject(value.items()))
    elif isinstance(value, LazyObject):
        yield "{"
        for index, (name, item) in enumerate(value.members):
            yield f"{', ' if index else ''}{json.dumps(name)}: "
            yield from _parts(item)
        yield "}"
    else:
        yield json.dumps(value)


def _has_lazy_parts(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_lazy_parts, value.values()))
    return isinstance(value, (LazyText, LazyList, LazyObject))
