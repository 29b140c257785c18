"""Optuna's own samplers, and any other sampler class that is installed."""

import inspect
import itertools
import pkgutil
import random
import warnings
from collections.abc import Iterator, Sequence

import optuna

from compile_backends.base.outcome import Outcome
from search_spaces.errors import FieldError, hint
from search_spaces.knobs import Config
from search_spaces.space import Space
from search_spaces.study_file.definition import SamplerSection
from tuner.search.proposal.optuna_study import Lesson
from tuner.study.judged import JudgedTrial

_SHORT_NAMES = {"tpe": "TPESampler", "random": "RandomSampler", "grid": "RandomSampler"}  # the grid is never sampled
_ASKS = 20  # how often a sampler is asked for one proposal; it knows neither the rules nor what has been tried
_SCREENED_IN_A_ROW = 5  # then we stop asking, and look for what fits
_LISTABLE, _DRAWS = 20_000, 2_000


def make_sampler(section: SamplerSection, seed: int) -> optuna.samplers.BaseSampler:
    kind, options = _find_class(_SHORT_NAMES.get(section.name, section.name)), section.options
    if "seed" in inspect.signature(kind).parameters:
        options["seed"] = seed
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return kind(**options)
    except (TypeError, ValueError, ImportError) as error:
        raise FieldError(("sampler",), f"cannot make a {kind.__name__}: {error}") from error


def _find_class(name: str) -> type[optuna.samplers.BaseSampler]:
    try:
        found = pkgutil.resolve_name(name) if "." in name or ":" in name else getattr(optuna.samplers, name)
    except (ImportError, AttributeError, ValueError) as error:
        known = ["frugal", *_SHORT_NAMES, *(each for each in optuna.samplers.__all__ if each.endswith("Sampler"))]
        advice = str(error) if "." in name else hint(name, known)
        raise FieldError(("sampler",), f"unknown sampler {name!r}; {advice}") from error
    if not (isinstance(found, type) and issubclass(found, optuna.samplers.BaseSampler)):
        raise FieldError(("sampler",), f"{name} is not a subclass of optuna.samplers.BaseSampler")
    return found


def lesson(trial: JudgedTrial, space: Space) -> Lesson:
    """All limits are told as one constraint, because some samplers need every trial to have the same ones."""
    if trial.set_aside:  # it may lie outside the space, and is no evidence against the values that it shares with it
        return Lesson({})
    params = space.choice_like(trial.config)
    if space.complete(params) != trial.config:  # the baseline may lie outside the space
        params = {name: value for name, value in params.items() if value == trial.config.get(name)}
    if trial.outcome in (Outcome.RUNNING, Outcome.COMPILED):
        return Lesson(params)
    excesses = trial.constraints.values()
    return Lesson(params, trial.value, {"limits": sum(max(e, 0) for e in excesses) or max(excesses, default=0)})


def asks_allowed(section: SamplerSection, trials: Sequence[JudgedTrial]) -> int:
    recent = [trial.outcome for trial in trials[-_SCREENED_IN_A_ROW:]]
    if section.name == "grid" or recent == [Outcome.SCREENED] * _SCREENED_IN_A_ROW:
        return 0
    # A sampler that walks a fixed sequence starts it again after a resume, and must get past what was tried.
    return _ASKS + (0 if section.name in _SHORT_NAMES else len(trials))


def listed(section: SamplerSection, parts: Sequence[Space], tried: int, generator: random.Random) -> Iterator[Config]:
    """The choices in `parts` of a space: in order for the grid, and otherwise shuffled."""
    every = (choice for part in parts for choice in part.choices())
    if section.name == "grid":
        yield from itertools.islice(every, _LISTABLE + tried)
    elif (size := sum(part.size for part in parts)) <= _LISTABLE:
        yield from generator.sample(list(every), size)
    else:
        yield from (generator.choice(parts).random_choice(generator) for _ in range(_DRAWS))
