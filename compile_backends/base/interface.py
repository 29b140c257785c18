"""What the tuner needs of a toolchain. Each base class of `Planner` and `Backend` is one job."""

import functools
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from compile_backends.base.command import Command, ask
from compile_backends.base.command_line import CommandLine
from compile_backends.base.deployment import Deployment, Server
from compile_backends.base.signature import Signature
from compile_backends.devices.cards import attached_cards
from compile_backends.devices.visibility import pinning, refuse_own_choice
from compile_backends.harness import REPORT_FILE, Report
from search_spaces.devices import Device
from search_spaces.knobs import Config, Knob, is_flag, lossy_settings
from search_spaces.machine import Machine
from search_spaces.memory.decoder import generic_profile
from search_spaces.memory.layout import Layout
from search_spaces.memory.profile import MemoryProfile
from search_spaces.model.source import ModelSource, find_model, model_context
from search_spaces.section import Section
from search_spaces.shapes.gguf import gguf_shape
from search_spaces.shapes.reader import read_shape
from search_spaces.shapes.shape import ModelShape
from search_spaces.space import Space
from search_spaces.workload import Workload

Folders = Mapping[str, Path]  # the finished build steps, by name
ANALYSIS_FILE = "code_analysis.json"
PERPLEXITY_FILE = "perplexity.json"
USUAL_BATCH_SIZE = 16  # for the baseline of an engine that has no default of its own


@dataclass(frozen=True)
class Subject:
    """What a study tunes, and on what."""

    model: ModelSource | None
    device: Device
    workload: Workload
    folder: Path = Path()  # the study file's folder, where relative paths start
    python: str = sys.executable  # the interpreter that runs the backend's worker
    options: Mapping[str, Any] = field(default_factory=dict)  # the rest of the `backend` section
    space: Mapping[str, Any] = field(default_factory=dict)  # as given, for backends whose knobs are the user's
    machine: Machine = field(default_factory=Machine.here)  # the machine that runs are made on
    served: bool = False  # trials load the backend's server with traffic, and do not time full batches
    has_real_text: bool = False  # the requests are a trace's own prompts, and not random tokens
    memory_limit_bytes: int | None = None  # the study's limit for one device, for an engine that fills what it is given
    baseline: Mapping[str, Any] = field(default_factory=dict)  # as given, for backends whose knobs name files
    other_models: Mapping[str, ModelSource] = field(default_factory=dict)  # those that the study has pinned, by name
    shares_prefixes: bool = False  # a good part of the prompts repeats earlier ones, beyond one system prompt

    def model_named(self, name: str) -> ModelSource:
        """The value of a knob with `names_model`. Raises InputError if there is no such model."""
        if pinned := self.other_models.get(name):  # a cluster's node has the study's folder in another place
            here = (self.folder / Path(name).expanduser()).absolute()
            return pinned if pinned.revision else replace(pinned, location=str(here))
        if name not in self._found:
            self._found[name] = find_model(name, self.folder, config_only=True)
        return self._found[name]

    @functools.cached_property
    def _found(self) -> dict[str, ModelSource]:
        return {}


class HasSubject:
    """Keeps the subject for the interfaces below."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @property
    def model(self) -> ModelSource:
        assert self.subject.model is not None, "only for backends that need a model"
        return self.subject.model

    def loaded_model(self, config: Config) -> ModelSource:
        """The config's `checkpoint`, or else the study's model."""
        return self.subject.model_named(str(name)) if (name := config.get("checkpoint")) else self.model

    @functools.cached_property
    def shape(self) -> ModelShape:
        """Raises InputError, with the reason, for a model that cannot be sized."""
        return shape_of(self.model)


def shape_of(model: ModelSource) -> ModelShape:
    return gguf_shape(model.gguf) if model.gguf else read_shape(model.config, model.stored)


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

    def usual_settings(self) -> Config:
        """What a sensible person would set, where a knob's default is only its plainest value.

        A baseline that the study does not state takes those that are in the space, or a smaller batch that is.
        """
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
    loads_gguf: ClassVar[bool] = False  # its model is a GGUF file, and not a transformers checkpoint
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


class PredictingSpeed(HasSubject):
    """What is known of a config's speed before it runs."""

    def why_speed_is_unknown(self, config: Config) -> str | None:
        """None if the step times that were fitted to public measurements of serving engines hold for the config."""
        return "no public measurements cover this backend (they cover vllm)"

    def expected_speedup(self, config: Config) -> float:
        """A guess at the factor by which settings change the speed, beyond their bytes and arithmetic.

        It only orders the search, so that the largest gains are tried first.
        """
        return 1.0

    def layout(self, config: Config) -> Layout:
        """How the model and its cache are stored on one device."""
        return Layout.usual(self.shape, config)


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


@dataclass(frozen=True)
class Pace:
    """Rough seconds, for the forecast of a study's time. The time to read and convert weights comes on top."""

    build_seconds: float  # of a build that is not cached
    start_seconds: float  # until a run's process is ready
    converts_weights: bool = False  # as part of a build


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
        return [name for name, model in self.subject.other_models.items() if not model.revision]


class Exporting(HasSubject, ABC):
    """Hands a config over as a deployment."""

    @abstractmethod
    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        """Copies the artifacts, and adds what runs them."""

    def changed_files(self, measured: Toolchain) -> list[str]:
        """The user's files that differ from when the study ran with this toolchain. An export is refused if any do."""
        return []


class RunningBatches:
    """Measures a config with full batches, in a process that ends by itself."""

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command | None:
        """The command that measures the config as the harness's `request` file says. None if the backend only serves.

        The file's folder is scratch space.
        """
        return None

    def read_report(self, request: Path, output: str) -> Report:
        """Raises ValueError or OSError if a run that ended well left no report."""
        return Report(**json.loads(request.with_name(REPORT_FILE).read_text()))


class Serving:
    """Starts a server, which the tuner loads with traffic."""

    def server(self, config: Config, folders: Folders, port: int, scratch: Path) -> Server | None:
        """The server that this config's export runs, on 127.0.0.1:`port`. None if the backend has none.

        `scratch` is an empty folder that lasts as long as the server.
        """
        return None

    def read_server_log(self, config: Config, report: Report, output: str) -> Report:
        """The report of a served run, with the figures that the server printed."""
        return report


class Scoring:
    """Measures what a config costs in quality."""

    def reference_step(self, windows: Sequence[Sequence[int]]) -> BuildStep | None:
        """A step named "reference", which writes the unquantized model's perplexity to `PERPLEXITY_FILE`."""
        return None

    def score_step(self, config: Config, windows: Sequence[Sequence[int]]) -> BuildStep | None:
        """A step named "score", which writes the built config's perplexity there."""
        return None

    def answer_command(self, config: Config, folders: Folders, job: Mapping[str, Any], file: Path) -> Command | None:
        """For a backend without a server: generates greedily from the job's `prompts`, for as long as `lengths` say.

        It prints the job's `mark` first, and writes a list to `file`. Each reply has `tokens`, and in `likeliest` the
        ten likeliest in each place as pairs of a token and its log-probability, or nothing if they are not known.
        """
        return None

    def served_quality_key(self, config: Config) -> Mapping[str, Any] | None:
        """All that decides the config's perplexity, if its server is to be scored. Equal keys are scored once."""
        return None


class Planner(ReadingCommands, Planning, Refusing, PredictingMemory, PredictingSpeed):
    """What is known of a backend with no toolchain, device or weights."""

    name: ClassVar[str]
    families: ClassVar[tuple[str, ...] | None] = None  # the families of devices that it runs on; None means any
    flag_prefixes: ClassVar[tuple[str, ...]] = ()  # a flag that starts with one of these is for this backend alone
    Options: ClassVar[type[Section]] = Section  # the keys that it accepts in the `backend` section
    signatures: ClassVar[Sequence[Signature]] = ()


class Backend(Planner, Probing, Building, RunningBatches, Serving, Scoring, Exporting):
    """Builds, runs and deploys. Instances travel to workers, so they hold only what pickles."""

    run_timeout_seconds: ClassVar[float] = 600
    pace: ClassVar[Pace | None] = Pace(build_seconds=5, start_seconds=2)  # None: nothing is known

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
    def answers(self) -> bool:
        """Whether its replies can be compared, through `server` or `answer_command`."""
        return self.serves or type(self).answer_command is not Backend.answer_command

    @property
    def unit(self) -> str:
        """The unit of throughput."""
        return "tokens/s"


def find_cards(subject: Subject, *, advice: str) -> Toolchain:
    """A toolchain with the attached devices and no versions. GPUs are those that PyTorch sees under `backend.python`.

    `advice` says what to install if they cannot be listed.
    """
    cards = attached_cards(
        subject.device, subject.python, functools.partial(ask, subject.python, advice=advice), advice
    )
    return Toolchain({}, cards.target, cards.ids, cards.missing, cards.name)
