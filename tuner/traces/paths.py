"""Looks up a field that the user has named, such as usage.input."""

import functools
from typing import Any, NamedTuple

from tuner.traces.cells import nested
from tuner.traces.columns import plain_name


class Place(NamedTuple):
    holder: dict[str, Any]  # the object that has the field
    key: str
    prefix: str = ""  # the path of the holder, with a dot at its end

    @property
    def value(self) -> Any:
        return self.holder[self.key]


def look_up(record: Any, path: str, prefix: str = "") -> Place | None:
    """A step of the path is a key, which may have dots of its own, or an index. An object may be a string of JSON."""
    if isinstance(record := nested(record), list):
        record = {str(index): item for index, item in enumerate(record)}
    if not isinstance(record, dict):
        return None
    for key, rest in first_steps(tuple(record), path):
        if not rest:
            return Place(record, key, prefix)
        if place := look_up(record[key], rest, f"{prefix}{key}."):
            return place
    return None


@functools.lru_cache(maxsize=256)
def first_steps(keys: tuple[str, ...], path: str) -> tuple[tuple[str, str], ...]:
    """Returns each key that the path may start with, and the rest of the path. The exact spelling comes first."""
    steps = path.split(".")
    splits = [(".".join(steps[:end]), ".".join(steps[end:])) for end in range(len(steps), 0, -1)]
    exact = tuple((start, rest) for start, rest in splits if start in keys)
    return exact or tuple((key, rest) for start, rest in splits for key in keys if plain_name(key) == plain_name(start))


@functools.lru_cache(maxsize=16)
def terms_of(name: str) -> tuple[str, ...]:
    """A count may be named as a sum of fields."""
    return tuple(term.strip() for term in name.split(" + "))
