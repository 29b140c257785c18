"""What the backend says about configs, remembered: the sampler asks about hundreds for each proposal."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from search_spaces.knobs import Config
from tuner.search.proposal.builds import build_of
from tuner.search.proposal.roofline import roofline
from tuner.study.learning import memory_profile
from tuner.study.problem import Problem

_REMEMBERED = 50_000
Fact = TypeVar("Fact")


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
