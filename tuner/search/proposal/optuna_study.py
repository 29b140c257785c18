"""The Optuna study that every proposal is asked from, and that every result is told to.

It lives in memory, and is a function of the stored trials alone, so a resumed study proposes what it would have.
"""

import contextlib
import inspect
import itertools
import pkgutil
import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import optuna

from compile_backends.base.outcome import Outcome
from search_spaces.errors import FieldError, hint
from search_spaces.knobs import Config
from search_spaces.space import Space
from search_spaces.study_file.definition import SamplerSection
from storage.optuna_trials import distribution
from tuner.study.judged import JudgedTrial


@dataclass(frozen=True)
class Lesson:
    """What Optuna is told of one trial."""

    params: Config  # empty for a trial that says nothing about its config
    value: float | None = None  # None while the result is awaited
    constraints: Mapping[str, float] = field(default_factory=dict)  # one above 0 is violated


class OptunaStudy:
    def __init__(self, space: Space, sampler: optuna.samplers.BaseSampler) -> None:
        self._space, self._distributions = space, distributions(space)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._lessons: list[Lesson] = []
        self._awaited: dict[int, optuna.Trial] = {}
        self._asks = 0  # since the last `tell`
        self._last_asked: optuna.Trial | None = None

    def use(self, sampler: optuna.samplers.BaseSampler) -> None:
        self._study.sampler = sampler

    def ask(self, wanted: Config | None = None) -> Config:
        """The sampler's next config, or the `wanted` one. `tell` takes the next new trial to be this config."""
        self._asks, self._last_asked = self._asks + 1, None
        if wanted is not None:
            self._last_asked = self._enqueue(self._space.choice_like(wanted))
            return wanted
        self._last_asked = self._study.ask(self._distributions)
        return self._space.complete(self._last_asked.params)

    def tell(self, lessons: Sequence[Lesson]) -> None:
        """Takes a lesson for each trial so far, and passes the new ones to Optuna."""
        if not self._can_go_on_to(lessons):
            self._start_over(lessons)
        for number, lesson in enumerate(lessons):
            if number >= len(self._lessons):
                self._awaited[number], self._last_asked = self._last_asked or self._enqueue(lesson.params), None
            if lesson.value is not None and (trial := self._awaited.pop(number, None)):
                for name, violation in lesson.constraints.items():
                    trial.set_constraint(name, violation)
                with contextlib.suppress(RuntimeError):  # an exhausted sampler calls `stop`, which needs `optimize`
                    self._study.tell(trial, lesson.value)
        self._lessons, self._asks = list(lessons), 0

    def _can_go_on_to(self, lessons: Sequence[Lesson]) -> bool:
        """Optuna can neither revise a finished trial, nor forget one that was asked for and not tried."""
        known = self._lessons + ([Lesson(self._last_asked.params)] if self._last_asked else [])
        if len(known) != len(self._lessons) + self._asks or len(known) > len(lessons):
            return False
        if len(lessons) > len(known) + 1:  # a resumed study, whose history is quicker to load than to tell
            return False
        return all(old in (new, Lesson(new.params)) for old, new in zip(known, lessons, strict=False))

    def _start_over(self, lessons: Sequence[Lesson]) -> None:
        """Loads all but the last trial, which `tell` then treats as new."""
        self._study = optuna.create_study(direction="maximize", sampler=self._study.sampler)
        self._lessons, self._awaited, self._last_asked = list(lessons[:-1]), {}, None
        for number, lesson in enumerate(self._lessons):
            if lesson.value is None:
                self._awaited[number] = self._enqueue(lesson.params)
            else:
                finished = optuna.trial.create_trial(
                    params=dict(lesson.params),
                    distributions=self._among(lesson.params),
                    value=lesson.value,
                    constraints=dict(lesson.constraints),
                )
                self._study.add_trial(finished)

    def _enqueue(self, params: Config) -> optuna.Trial:
        self._study.enqueue_trial(dict(params))
        return self._study.ask(self._among(params))

    def _among(self, params: Config) -> dict[str, optuna.distributions.BaseDistribution]:
        return {name: self._distributions[name] for name in params}


def distributions(space: Space) -> dict[str, optuna.distributions.BaseDistribution]:
    return {name: distribution(values) for name, values in space.dimensions.items()}


# Optuna's own samplers, and any other sampler class that is installed.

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
