"""Tables on which an earlier study may have run: a recorded one whose speeds are changed in a stated way."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from benchmarks.search.replay import Table
from benchmarks.search.smollm2 import SmolLM2
from search_spaces.knobs import Config, config_key
from tuner.study.judged import JudgedTrial

# Standard deviations of the logarithm of a speed's change.
_PER_VALUE, _PER_CONFIG, _PER_READING = 0.15, 0.10, 0.05


class Altered:
    def __init__(self, table: Table, name: str, speed: Callable[[Config, float], float]) -> None:
        self._table, self._speed = table, speed
        self.name, self.problem, self.best = f"{table.name}, {name}", table.problem, math.inf

    def attempt(self, config: Config, earlier: Sequence[JudgedTrial]) -> dict[str, Any]:
        figures = self._table.attempt(config, earlier)
        speed = figures.get("throughput")
        return figures | {"throughput": speed and self._speed(config, speed)}


def inverted(table: Table) -> Altered:
    """The slowest config becomes the fastest."""
    return _of_another_model(Altered(table, "inverted", lambda _, speed: 1 / speed))


def shuffled(table: SmolLM2, seed: int) -> Altered:
    """Each config has the speed of a random one."""
    speeds = [trial.objective or 0 for trial in table.feasible()]
    return _of_another_model(
        Altered(table, "shuffled", lambda c, _: random.Random(f"{seed} {config_key(c)}").choice(speeds))
    )


def perturbed(table: SmolLM2, seed: int) -> Altered:
    """As with another toolchain: each value of a knob, and each config, gains or loses, and another config is best."""

    def speed(config: Config, recorded: float) -> float:
        spreads = {**{f"{name} {config[name]}": _PER_VALUE for name in varying}, config_key(config): _PER_CONFIG}
        return recorded * math.exp(sum(random.Random(f"{seed} {draw} {key}").gauss(0, s) for key, s in spreads.items()))

    varying, feasible, draw = table.problem.space.varying, table.feasible(), 0
    while max(feasible, key=lambda trial: speed(trial.config, trial.objective or 0)).objective == table.best:
        draw += 1
    return Altered(table, "perturbed", speed)


def measured_again(table: SmolLM2, seed: int) -> Altered:
    """As with a patch release of the toolchain: each config reads a little differently."""

    def speed(config: Config, recorded: float) -> float:
        return recorded * math.exp(random.Random(f"{seed} {config_key(config)}").gauss(0, _PER_READING))

    return Altered(table, "measured again", speed)


def _of_another_model(table: Altered) -> Altered:
    """Then the true figures of memory and quality do not carry over, which would make up for the false speeds."""
    if model := table.problem.record.model:
        table.problem = replace(
            table.problem, record=table.problem.record.updated(model=replace(model, fingerprint=""))
        )
    return table
