"""A kernel's table: a column for each knob, then `outcome`, `kernel_ms` and perhaps `compile_ms`.

A config without a row is illegal.
"""

import csv
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.search.replay import define
from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config
from search_spaces.space import Rule
from tuner.study.judged import JudgedTrial

_CALLS = 32  # how often a kernel was run for its reading


class Landscape:
    """Replayed as a study of the `command` backend, which knows nothing about the knobs."""

    def __init__(self, path: Path) -> None:
        with path.open() as file:
            rows = list(csv.DictReader(file))
        self.name, self._knobs = path.stem, list(rows[0])[: list(rows[0]).index("outcome")]
        self._rows = {tuple(int(row[knob]) for knob in self._knobs): row for row in rows}
        self._speeds = {key: 1 / float(r["kernel_ms"]) if r["outcome"] == "ok" else 0 for key, r in self._rows.items()}
        self.best = max(self._speeds.values())
        space = {knob: sorted({key[place] for key in self._speeds}) for place, knob in enumerate(self._knobs)}
        problem = define(backend={"name": "command", "run": [sys.executable, "{config}"]}, space=space)
        self.problem = replace(problem, space=replace(problem.space, rules=[_HasRow(self)]))

    def speed(self, config: Config) -> float | None:
        return self._speeds.get(tuple(config[knob] for knob in self._knobs))

    def attempt(self, config: Config, earlier: Sequence[JudgedTrial]) -> dict[str, Any]:
        row = self._rows[tuple(config[knob] for knob in self._knobs)]
        figures = {"compile_seconds": float(row.get("compile_ms") or 0) / 1000}
        if speed := self.speed(config):
            return figures | {"throughput": speed, "run_seconds": _CALLS / speed / 1000}
        return figures | {"failure": (Outcome.CRASH, "as recorded")}


class _HasRow(Rule):
    def __init__(self, landscape: Landscape) -> None:
        self.text, self._landscape = "the table has a row for it", landscape

    def holds(self, config: Config) -> bool:
        return self._landscape.speed(config) is not None
