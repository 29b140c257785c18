"""Which knobs a study names. Their values are passed to vLLM even where they seem to be its defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compile_backends.plugin import Config, Knob, Space, Subject
from search_spaces.knobs import KnobValue
from search_spaces.study_file.space_parser import parse_choice, parse_space


@dataclass(frozen=True)
class StudyChoices:
    space: Space
    stated: Config  # what the study's `baseline` sets
    recommended: Space

    @staticmethod
    def of(subject: Subject, knobs: Sequence[Knob], recommended: Mapping[str, Any]) -> "StudyChoices":
        space = parse_space(knobs, subject.space or recommended)
        own = space.dimensions.keys() - {knob.name for knob in knobs}
        stated = parse_choice(knobs, subject.baseline, "baseline", list(own))
        return StudyChoices(space, stated, parse_space(knobs, recommended))

    def values_of(self, name: str) -> list[KnobValue]:
        return [*self.space.dimensions.get(name, ()), *([self.stated[name]] if name in self.stated else [])]

    def named_for(self, config: Config) -> set[str]:
        """The baseline stands for today's command or a plain `vllm serve`, so it gets only what the user wrote."""
        searched = self.space.dimensions
        if not self._is_baseline(config):
            return {*self.stated, *searched}
        if self.stated:
            return set(self.stated)
        return {name for name, values in searched.items() if values != self.recommended.dimensions.get(name)}

    def _is_baseline(self, config: Config) -> bool:
        # A baseline that is too big for one device is split over more.
        baseline = self.space.complete({"tp_degree": config["tp_degree"], **self.stated})
        return all(config.get(knob.name, baseline[knob.name]) == baseline[knob.name] for knob in self.space.knobs)
