"""The configs that a study may try."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from search_spaces.knobs import Config, Knob, KnobValue
from search_spaces.rules import Rule

_VALUES_TRIED = 8


@dataclass(frozen=True)
class Space:
    knobs: Sequence[Knob]
    dimensions: Mapping[str, Sequence[KnobValue]]  # the values of each knob, flag or variable that the study sets
    rules: Sequence[Rule] = ()

    @property
    def size(self) -> int:
        """The number of combinations, including those that break a rule or differ only in inactive knobs."""
        return math.prod(len(values) for values in self.dimensions.values())

    @property
    def varying(self) -> list[str]:
        return [name for name, values in self.dimensions.items() if len(values) > 1]

    def complete(self, chosen: Config) -> Config:
        """Adds the defaults of the other knobs. Choices that differ only in inactive knobs give the same config."""
        config: dict[str, KnobValue] = {}
        for knob in self.knobs:
            is_set = knob.name in chosen and knob.active(config)
            config[knob.name] = chosen[knob.name] if is_set else knob.default_in({**chosen, **config})
        return config | {name: value for name, value in chosen.items() if name not in config}

    def broken_rule(self, config: Config) -> str | None:
        return next((rule.text for rule in self.rules if not rule.holds(config)), None)

    def choices(self) -> Iterator[Config]:
        """Yields every combination of values, one at a time."""
        for values in itertools.product(*self.dimensions.values()):
            yield dict(zip(self.dimensions, values, strict=True))

    def random_choice(self, generator: random.Random) -> Config:
        return {name: generator.choice(values) for name, values in self.dimensions.items()}

    def choice_like(self, config: Config) -> Config:
        """Returns the config's values, with each that the space lacks replaced by the space's first value."""
        given = {name: config.get(name) for name in self.dimensions}
        return {name: given[name] if given[name] in values else values[0] for name, values in self.dimensions.items()}

    def descend(self, choice: Config, cost: Callable[[Config], float]) -> Config:
        """Changes one knob at a time for as long as that lowers the cost, and returns the choice that it reaches."""
        while True:
            start = choice
            for name in self.varying:
                values = self.dimensions[name]
                some = [*values[:: max(1, len(values) // _VALUES_TRIED)], values[-1]]
                choice = min([choice, *({**choice, name: value} for value in some)], key=cost)
            if choice is start:
                return choice
