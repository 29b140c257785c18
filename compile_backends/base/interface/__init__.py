"""What the tuner needs of a toolchain. Each base class of `Planner` and `Backend` is one job."""

from collections.abc import Sequence
from typing import ClassVar

from compile_backends.base.interface.building import (
    ANALYSIS_FILE,
    Building,
    BuildStep,
    Exporting,
    Folders,
    Probing,
    Toolchain,
)
from compile_backends.base.interface.measuring import PERPLEXITY_FILE, RunningBatches, Scoring, Serving
from compile_backends.base.interface.planning import (
    Planning,
    PredictingMemory,
    ReadingCommands,
    Refusing,
    RunningCommand,
)
from compile_backends.base.interface.subject import Subject
from compile_backends.base.signature import Signature
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.section import Section

__all__ = [
    "ANALYSIS_FILE",
    "PERPLEXITY_FILE",
    "Backend",
    "BuildStep",
    "CodeAnalysis",
    "Folders",
    "Planner",
    "RunningCommand",
    "Subject",
    "Toolchain",
]


class Planner(ReadingCommands, Planning, Refusing, PredictingMemory):
    """What is known of a backend with no toolchain, device or weights."""

    name: ClassVar[str]
    families: ClassVar[tuple[str, ...] | None] = None  # the families of devices that it runs on; None means any
    flag_prefixes: ClassVar[tuple[str, ...]] = ()  # a flag that starts with one of these is for this backend alone
    Options: ClassVar[type[Section]] = Section  # the keys that it accepts in the `backend` section
    signatures: ClassVar[Sequence[Signature]] = ()


class Backend(Planner, Probing, Building, RunningBatches, Serving, Scoring, Exporting):
    """Builds, runs and deploys. Instances travel to workers, so they hold only what pickles."""

    run_timeout_seconds: ClassVar[float] = 600

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        if not (self.runs_batches or self.always_served):
            raise TypeError(f"{type(self).__name__} needs `run_command`, or else `server` and `always_served`")

    @property
    def runs_batches(self) -> bool:
        """Whether it can be measured with full batches, through `run_command`."""
        return type(self).run_command is not Backend.run_command and not self.always_served

    @property
    def serves(self) -> bool:
        """Whether it can be measured with traffic, through `server`."""
        return type(self).server is not Backend.server

    @property
    def unit(self) -> str:
        """The unit of throughput."""
        return "tokens/s"
