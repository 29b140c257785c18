"""Trials as Optuna's tables hold them. A failure is the value 0 with a violated constraint: samplers ignore FAIL."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from search_spaces.knobs import Config, KnobValue
from search_spaces.space import Space


def distribution(values: Sequence[KnobValue]) -> BaseDistribution:
    if isinstance(values, range):
        return IntDistribution(values[0], values[-1], step=values.step)
    return CategoricalDistribution(values)


def as_optuna_trial(config: Config, space: Space) -> FrozenTrial:
    """A trial that has just started. Values outside the space, such as the baseline may have, are left out."""
    params = {name: value for name in space.varying if (value := config.get(name)) in space.dimensions[name]}
    distributions = {name: distribution(space.dimensions[name]) for name in params}
    return optuna.trial.create_trial(state=TrialState.RUNNING, params=params, distributions=distributions)
