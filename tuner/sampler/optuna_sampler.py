"""Turns an Optuna study into observations, and the optimizer's proposal into a trial's parameters."""

import contextlib
import math
import secrets
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from search_spaces.knobs import Config
from tuner.sampler.hooks import Hooks, Observation
from tuner.sampler.optimizer import Optimizer

_LEVELS, _MOST_STEPS = 1001, 100_000  # a continuous range, or one of more steps, is searched at so many levels
Distributions = dict[str, BaseDistribution]


class SpaceExhaustedError(optuna.TrialPruned):
    """No untried legal config is left. It prunes the trial that asked, and `study.optimize` returns."""


class FrugalSampler(optuna.samplers.BaseSampler):
    """Proposes untried, legal configs by their expected gain for their cost.

    Without `space`, it searches the parameters that all completed trials share. The first trial and any other
    parameter are then drawn at random, unseen by the hooks.
    """

    def __init__(
        self,
        space: Mapping[str, BaseDistribution] | None = None,
        hooks: Hooks | None = None,
        seed: int | None = None,
        *,
        regions: Sequence[Mapping[str, Sequence[Any]]] = (),
    ) -> None:
        """`regions` list the values of each parameter to draw from, where the configs worth trying are rare."""
        self._space, self._hooks, self._regions = dict(space or {}), hooks or Hooks(), regions
        self._seed = secrets.randbits(31) if seed is None else seed
        self._random = optuna.samplers.RandomSampler(self._seed)
        self._optimizer: tuple[Distributions, Optimizer] | None = None
        self._promised: dict[int, Config] = {}  # a running trial shows a parameter only once it has asked for it
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_optimizer": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        if len(study.directions) > 1:
            raise ValueError("FrugalSampler takes one objective; give the others as constraints")
        return self._space or optuna.search_space.intersection_search_space(study.get_trials(deepcopy=False))

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._lock:
            others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
            sign = 1 if study.direction == StudyDirection.MAXIMIZE else -1
            observations = self._observe(others, search_space, sign)
            if config := self._optimizer_for(search_space, sign).propose(observations, self._seed):
                self._promised[trial.number] = config
                return dict(config)
        if any(other.params.keys() - search_space.keys() for other in others):
            return {}  # parameters outside the shared space can still make a new config
        with contextlib.suppress(RuntimeError):  # raised outside `optimize`
            study.stop()
        raise SpaceExhaustedError("no untried legal config is left")

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def _optimizer_for(self, space: Distributions, sign: int) -> Optimizer:
        if not self._optimizer or self._optimizer[0] != space:
            prior = self._hooks.prior
            hooks = replace(self._hooks, prior=lambda config: prior(config) ** sign) if prior else self._hooks
            self._optimizer = space, Optimizer({name: _values(d) for name, d in space.items()}, hooks, self._regions)
        return self._optimizer[1]

    def _observe(self, trials: Sequence[FrozenTrial], space: Distributions, sign: int) -> list[Observation]:
        observations, scores = [], _scores(trials, sign)
        for trial in trials:
            params = {**self._promised.get(trial.number, {}), **trial.params}
            if space.keys() <= params.keys():
                config = self._hooks.complete({name: params[name] for name in space})
                margins = {name: margin for name, margin in trial.constraints.items() if math.isfinite(margin)}
                score = None if math.inf in trial.constraints.values() else scores.get(trial.number)
                ended = trial.state.is_finished()
                # A broken limit explains a missing value, so that trial did not fail.
                is_explained = math.inf not in trial.constraints.values() and max(margins.values(), default=0) > 0
                failed = ended and score is None and not is_explained
                observations.append(Observation(config, score, margins, failed, running=not ended))
            else:
                observations.append(Observation({}))
        return observations


def _scores(trials: Sequence[FrozenTrial], sign: int) -> dict[int, float]:
    """The score of each trial that did not fail, by its number."""
    completed = (trial for trial in trials if trial.state == TrialState.COMPLETE)
    values = {t.number: t.value for t in completed if t.value is not None and math.isfinite(t.value)}
    if sign > 0 and min(values.values(), default=0) == 0 < max(values.values(), default=0):
        values = {number: value for number, value in values.items() if value}  # a rate of 0 is a failure
    if all(value > 0 for value in values.values()):
        return {number: sign * math.log(value) for number, value in values.items()}
    # Ratios mean nothing here, so the distance from the best to the median sets the scale.
    signed = sign * np.array(list(values.values()))
    gaps = signed.max() - signed
    return dict(zip(values, (-np.log1p(gaps / (np.median(gaps) or gaps.max() or 1))).tolist(), strict=True))


def _values(distribution: BaseDistribution) -> Sequence[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    if step and not (distribution.log and high - low > _LEVELS) and (steps := round((high - low) / step)) < _MOST_STEPS:
        return [min(low + number * step, high) for number in range(steps + 1)]
    levels = (np.geomspace if distribution.log else np.linspace)(low, high, _LEVELS).tolist()
    return sorted({min(low + round((level - low) / step) * step, high) if step else level for level in levels})
