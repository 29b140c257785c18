"""What is known of a backend with no toolchain, device or weights."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from compile_backends.base.command_line import CommandLine
from compile_backends.base.interface.subject import HasSubject
from search_spaces.knobs import Config, Knob
from search_spaces.lossy import lossy_settings
from search_spaces.memory.decoder import generic_profile
from search_spaces.memory.profile import MemoryProfile
from search_spaces.model_context import model_context
from search_spaces.space import Space


@dataclass(frozen=True)
class RunningCommand:
    """What a backend read from the command that a user runs today."""

    model: str | None  # None for a server whose study needs no model
    options: Mapping[str, Any]  # in the engine's own terms, for `Planner.baseline_from`
    backend: Mapping[str, Any] = field(default_factory=dict)  # keys for the study's `backend` section
    devices: int = 1
    notes: Sequence[str] = ()  # sentences for the user, on what was left out
    # For a backend whose knobs are the user's. The baseline's values come first.
    space: Mapping[str, Any] = field(default_factory=dict)


class Planning(HasSubject, ABC):
    """The knobs, and the space to search."""

    @abstractmethod
    def knobs(self) -> Sequence[Knob]: ...

    @abstractmethod
    def recommended_space(self) -> Mapping[str, Any]:
        """The space to search when the study gives none, in the form of a study file's `space`."""

    def baseline_defaults(self) -> Config:
        """Flags and variables that the baseline has unless the study says otherwise."""
        return {}

    def standard_knobs(self, config: Config) -> Config:
        """The knobs whose names (`tp_degree`, `batch_size`, `dtype`) mean what they mean on every backend."""
        return config

    def lossy_settings(self, config: Config) -> list[str]:
        """The names of the config's settings that may cost quality. With any, it needs a score to win."""
        return lossy_settings(config)


class Refusing(HasSubject):
    """The studies and configs that cannot work."""

    needs_model: ClassVar[bool] = True
    always_served: ClassVar[bool] = False  # it can be measured only through its server, even without a rate or a trace

    def why_model_is_unsupported(self) -> list[str]:
        """Why the backend cannot run this model with any config. Empty if it can."""
        return []

    def check_study(self, space: Space, baseline: Config) -> None:
        """Raises FieldError for a study that contradicts itself."""

    def why_illegal(self, config: Config) -> list[str]:
        """Why this config cannot work, as far as is known before compiling. Empty if it may."""
        return []

    def unmeasured_limits(self) -> Collection[str]:
        """The keys of `limits` that no run on this device has a figure for. A study that states one is refused."""
        return ["output_difference"] if self.needs_model else []

    def longest_context(self, config: Config) -> int | None:
        """The most tokens that the model can take in one request, under the config's flags. None if unknown."""
        takes_requests = self.needs_model or self.always_served
        return model_context(self.subject.model) if takes_requests else None

    def shortened_context(self, config: Config) -> str | None:
        """A sentence for the user if the config takes shorter requests than the model could."""
        return None


class PredictingMemory(HasSubject):
    """The memory that a config will take."""

    def memory_profile(self, config: Config) -> MemoryProfile | None:
        """The memory that the config needs at full batch and full context. None if it cannot be predicted."""
        return None

    def rough_memory_profile(self, config: Config) -> MemoryProfile:
        """A generic estimate, for models and values of the shared knobs that the backend cannot run."""
        return generic_profile(self.shape, self.subject.device, self.subject.workload, config)

    def serving_bytes(self) -> int:
        """The device memory that the export's server takes on top of a measured run."""
        return 0


class ReadingCommands(Planning):
    """Turns the command that a user runs today into a study."""

    @classmethod
    def read_command(cls, command: CommandLine) -> RunningCommand | None:
        """For `init --from-command`. None unless the command starts this backend's engine."""
        return None

    def baseline_from(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The knobs and `flags` that stand for the options that `read_command` found."""
        return {}

    def space_around(self, baseline: Mapping[str, Any]) -> Mapping[str, Any]:
        """The space to search from today's command, whose `baseline_from` is given. It need not hold the baseline."""
        return self.recommended_space()
