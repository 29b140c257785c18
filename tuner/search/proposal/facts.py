"""What the backend says about configs, remembered: the sampler asks about hundreds for each proposal."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeVar

from search_spaces.knobs import Config, KnobValue
from search_spaces.space import Space
from tuner.search.proposal.roofline import roofline
from tuner.study.learning import memory_profile
from tuner.study.problem import Problem
from tuner.study.steps import build_steps

_REMEMBERED = 50_000
Fact = TypeVar("Fact")

_PROBES = 8  # values of a knob that are asked whether they change the build


class Facts:
    def __init__(self, problem: Problem) -> None:
        self.profile = _remembered(lambda config: memory_profile(problem.backend, config))
        self.need = _remembered(lambda config: profile.total.likely if (profile := self.profile(config)) else 0)
        self.roofline = _remembered(lambda config: roofline(problem, config, self.profile(config)))
        self.entries = _remembered(lambda config: build_of(problem, config))


def _remembered(function: Callable[[Config], Fact]) -> Callable[[Config], Fact]:
    known: dict[Hashable, Fact] = {}

    def recall(config: Config) -> Fact:
        key = (*config.items(), *map(type, config.values()))  # the types tell 1 from true
        if key not in known:
            if len(known) >= _REMEMBERED:
                known.clear()
            known[key] = function(config)
        return known[key]

    return recall


def build_of(problem: Problem, config: Config) -> frozenset[str]:
    return frozenset(build_steps(problem, config))


def parts_built_by(problem: Problem, configs: Sequence[Config]) -> dict[frozenset[str], Space]:
    """For each build that the space holds, the space with the knobs that decide that build fixed."""
    space, parts = problem.space, {}
    for config in configs:
        choice, build = space.choice_like(config), build_of(problem, config)
        if build not in parts and build == build_of(problem, space.complete(choice)):
            dimensions = {name: _free_values(problem, choice, name, build) for name in space.dimensions}
            parts[build] = replace(space, dimensions=dimensions)
    return parts


def _free_values(problem: Problem, choice: Config, name: str, build: frozenset[str]) -> Sequence[KnobValue]:
    """The values of a knob that keep this build. The backend is asked, since a compile-time knob may not change it."""
    values = problem.space.dimensions[name]
    others = (problem.space.complete({**choice, name: value}) for value in values[:: max(1, len(values) // _PROBES)])
    legal = (other for other in others if not problem.backend.why_illegal(other))
    return values if all(build_of(problem, other) == build for other in legal) else [choice[name]]
