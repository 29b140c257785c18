"""The Optuna study that every proposal is asked from, and that every result is told to.

It lives in memory, and is a function of the stored trials alone, so a resumed study proposes what it would have.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import optuna

from search_spaces.knobs import Config
from search_spaces.space import Space
from storage.optuna_trials import distribution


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
        """The sampler's next config, or the `wanted` one. The next trial that `tell` hears of is taken to be it."""
        self._asks, self._last_asked = self._asks + 1, None
        if wanted is not None:
            self._last_asked = self._enqueue(self._space.choice_like(wanted))
            return wanted
        self._last_asked = self._study.ask(self._distributions)
        return self._space.complete(self._last_asked.params)

    def tell(self, lessons: Sequence[Lesson]) -> None:
        """Takes a lesson for each trial so far, and tells Optuna those that it has not heard."""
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
