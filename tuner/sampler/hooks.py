"""What the sampler is told about a config: by hooks before it is tried, and by an observation afterwards."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from search_spaces.knobs import Config


@dataclass(frozen=True)
class Observation:
    """An observation with only a config says no more than that the config has been tried."""

    config: Config
    score: float | None = None  # the logarithm of an objective that is maximized
    margins: Mapping[str, float] = field(default_factory=dict)  # for each limit; above 0 breaks it
    failed: bool = False
    running: bool = False

    @property
    def is_informative(self) -> bool:
        return self.score is not None or bool(self.margins) or self.failed

    @property
    def is_feasible(self) -> bool:
        return self.score is not None and all(margin <= 0 for margin in self.margins.values())


# Named functions, since a study with a lambda in its sampler cannot be pickled.
def _always(_: Config) -> bool:
    return True


def _one(_: Config) -> float:
    return 1.0


def _countless() -> float:
    return math.inf


def _none_known(_: Config) -> Mapping[str, float]:
    return {}


@dataclass(frozen=True)
class Hooks:
    """The answers of the first three are remembered. The others may change as the study goes on."""

    # The config that a choice amounts to. Choices that amount to the same are tried once.
    complete: Callable[[Config], Config] = dict
    # The hooks below are asked only about configs that are legal, or were tried.
    legal: Callable[[Config], bool] = _always
    # A positive guess at the objective. Only its ratios matter.
    prior: Callable[[Config], float] | None = None
    # Guesses at the constraints, by name, and by how much each is usually off.
    margins: Callable[[Config], Mapping[str, float]] = _none_known
    margin_errors: Mapping[str, float] = field(default_factory=dict)
    # These two are asked only about the most promising configs, so they may be slow.
    worth_trying: Callable[[Config], bool] = _always
    cost: Callable[[Config], float] = _one  # positive, in any unit
    # How many more trials there will be. With few, there is little to gain from exploring.
    trials_left: Callable[[], float] = _countless
    # Results of a related search, at legal configs and best first. They guide this one as far as its trials agree.
    earlier: Sequence[Observation] = ()
