"""The samplers that are compared, and the default one with each of its ideas taken out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from benchmarks.search.replay import Table, replay
from search_spaces.study_file.definition import Budget, SamplerSection
from tuner.study.judged import JudgedTrial


@dataclass(frozen=True)
class Contender:
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    patches: Mapping[str, Any] = field(default_factory=dict)  # so that the product needs no switches

    def trials(self, table: Table, seed: int) -> Iterator[JudgedTrial]:
        with ExitStack() as patched:
            for target, replacement in self.patches.items():
                patched.enter_context(mock.patch(f"tuner.{target}", replacement))
            yield from replay(table, seed=seed, **self.settings)


_NO_CHANCES = {"sampler.optimizer._chance_below_zero": lambda *_: 1}
_WITHOUT_COSTS = Contender("without costs", patches={"proposal.guide.TrialCosts.seconds": lambda *_: 1})
_WITH_TIME = Contender("with a budget of time", {"budget": Budget.model_validate({"time": "1h"})})
SAMPLERS = [Contender(name, {"sampler": SamplerSection(name=name)}) for name in ("frugal", "tpe", "random")]

ON_LANDSCAPES = [
    *SAMPLERS,
    Contender("without doubling the doubt", patches={"sampler.optimizer._UNCERTAINTY_FACTOR": 1}),
    Contender("without preferring powers of two", patches={"sampler.optimizer._PER_AWKWARD_SIZE": 1}),
]

ON_DEAR_BUILDS = [SAMPLERS[0], _WITH_TIME, _WITHOUT_COSTS]
ON_SMOLLM2 = [
    *SAMPLERS,
    Contender("without the roofline", patches={"proposal.guide.Guide._prior": lambda *_: 1}),
    Contender("without models of the limits", patches=_NO_CHANCES),
    Contender("without the memory screen", {"screening": False}),
    Contender("without either", {"screening": False}, _NO_CHANCES),
]
