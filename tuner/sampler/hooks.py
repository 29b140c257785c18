"""What the sampler can be told about a config before it is tried."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from search_spaces.knobs import Config
from tuner.sampler.observation import Observation


# Named functions, since a study with a lambda in its sampler cannot be pickled.
def _always(_: Config) -> bool:
    return True


def _one(_: Config) -> float:
    return 1.0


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
    # Results of a related search, at legal configs and best first. They guide this one as far as its trials agree.
    earlier: Sequence[Observation] = ()
