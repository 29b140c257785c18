"""Costs that nobody has a formula for. A package keeps them in its `overheads.yaml`, as ranges with sources."""

import functools
from collections.abc import Mapping
from importlib import resources

import yaml

from search_spaces.memory.profile import Span
from search_spaces.units import parse_size


@functools.cache
def overheads(package: str) -> Mapping[str, Span]:
    """An entry has `high` and `source`. Where it lacks `low` or `likely`, that is zero."""
    entries = yaml.safe_load(resources.files(package).joinpath("overheads.yaml").read_text())
    return {
        name: Span(*(parse_size(entry[end]) if end in entry else 0 for end in ("low", "likely", "high")))
        for name, entry in entries.items()
    }
