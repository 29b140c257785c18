"""How a backend finds its toolchain, builds a config, and exports it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from compile_backends.base.command import Command
from compile_backends.base.deployment import Deployment
from compile_backends.base.interface.subject import HasSubject
from compile_backends.devices.visibility import pinning, refuse_own_choice
from search_spaces.knobs import Config, is_flag
from search_spaces.space import Space

Folders = Mapping[str, Path]  # the finished build steps, by name
ANALYSIS_FILE = "code_analysis.json"


@dataclass(frozen=True)
class Toolchain:
    """What a probe found on this machine."""

    versions: dict[str, str]
    target: str  # what is compiled for, exactly enough to key a cache
    devices: list[str]  # the ids of the attached devices
    missing: str | None = None  # why nothing can run here, and what to install
    device_name: str = ""  # the attached devices' name, as their driver gives it
    target_details: dict[str, str] = field(default_factory=dict)  # what another machine needs to compile for `target`
    options: list[str] = field(default_factory=list)  # the options that this release has, if the backend checks them


@dataclass(frozen=True)
class BuildStep:
    """Work whose result depends on `key` alone, and is kept in a folder.

    `command(output, folders)` may write inputs into `output` before it returns the command that fills it.
    """

    name: str
    key: Mapping[str, Any]
    command: Callable[[Path, Folders], Command]
    kind: Literal["compile", "host", "device"] = "compile"  # the other two are not compiles, and name where they run
    size_bytes: int = 0  # disk space that the output takes; 0 if unknown
    memory_bytes: int = 0  # host RAM that this step needs; 0 if unknown
    needs_weights: bool = False  # it reads the weights, so `--compile-only` skips it


class Probing(HasSubject, ABC):
    """Finds the toolchain and the devices of a machine."""

    uses_python: ClassVar[bool] = True  # its commands run as in the activated environment of `backend.python`

    @abstractmethod
    def probe(self) -> Toolchain:
        """Raises InputError, saying what to install, if not even compiling is possible."""

    def options_for(self, toolchain: Toolchain) -> Mapping[str, Any]:
        """Keys that a new study's `backend` section takes from the probe, such as the release to plan for."""
        return {}

    def check_toolchain(self, toolchain: Toolchain, space: Space, baseline: Config) -> None:
        """Raises InputError if a new study needs something that this toolchain lacks."""
        if toolchain.devices:
            refuse_own_choice(self.pin(toolchain.devices), space, baseline)

    def can_build_with(self, found: Toolchain, wanted: Toolchain) -> bool:
        """Whether a machine with the `found` toolchain can build for the study's machine, which has `wanted`."""
        return (found.versions, found.target) == (wanted.versions, wanted.target)

    def pin(self, devices: Sequence[str]) -> dict[str, str]:
        """The variables that show a process only these devices."""
        return pinning(self.subject.device.family, devices)


class Building(HasSubject, ABC):
    """Turns a config into cached artifacts."""

    compile_timeout_seconds: ClassVar[float] = 600

    @abstractmethod
    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        """The steps that build this config, in the order in which they run."""

    def run_settings(self, config: Config) -> Config:
        """The settings that still matter once the artifacts are built. Identical binaries are then run only once."""
        return {name: value for name, value in config.items() if not is_flag(name)}

    def analysis_step(self, config: Config, toolchain: Toolchain) -> BuildStep | None:
        """A step named "analysis", which reads the build and writes a `CodeAnalysis` to `ANALYSIS_FILE`, as JSON.

        It needs no device and no weights. If it fails, the trial goes on without it.
        """
        return None

    def check_weights(self) -> None:
        """Raises InputError if the model's files, now on this machine, are not what its config describes."""

    def user_files(self) -> Sequence[str]:
        """The files and folders, named relative to the study's, that another node needs."""
        return ()


class Exporting(HasSubject, ABC):
    """Hands a config over as a deployment."""

    @abstractmethod
    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        """Copies the artifacts, and adds what runs them."""

    def changed_files(self, measured: Toolchain) -> list[str]:
        """The user's files that differ from when the study ran with this toolchain. An export is refused if any do."""
        return []
