"""The base class of backends whose engine is another project's server."""

import os
import re
import shutil
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from compile_backends.base import shell
from compile_backends.base.command import activation, program_output
from compile_backends.base.deployment import EVERY_ADDRESS, LOOPBACK, PORT, Container, Deployment, Server
from compile_backends.base.interface import Backend, BuildStep, Folders, Toolchain, find_cards
from compile_backends.base.key_guard import KeyGuard
from compile_backends.devices.visibility import refuse_own_choice
from search_spaces.errors import InputError, hint
from search_spaces.knobs import Config, as_text, is_flag, variables
from search_spaces.space import Space

_SCRIPT = "serve.sh"
_VALUES_CHECKED = 16  # of each knob; the rest of a long range sets the same options
_OPTION_IN_HELP = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")
_USAGE = f"""```sh
./{_SCRIPT}
```

`{_SCRIPT}` starts the server as the study measured it, and passes its own arguments on. It listens on
{LOOPBACK}:{PORT}, or on `BIND_ADDRESS` and `PORT`. `{{program}}` must be installed, in the Dockerfile's image too."""


@dataclass(frozen=True)
class Site:
    """Where a server is started: in a trial, or by an export. In an export, the shell fills in the host and port."""

    folder: Path  # for the files that the server needs. It starts there
    host: str = shell.expansion(f"${{BIND_ADDRESS:-{LOOPBACK}}}")
    port: str = shell.expansion(f"${{PORT:-{PORT}}}")
    is_export: bool = True


class EngineBackend(Backend):
    """An engine says in `launch` how it is started. Trials and the export both start it so, and cannot differ."""

    always_served = True
    program: ClassVar[str]  # on the PATH; the probe reads its `--version` and `--help`
    other_programs: ClassVar[Sequence[str]] = ()  # that come with it, and that the backend needs too
    option_of_knob: ClassVar[Mapping[str, str | None]] = {}  # where that is not the knob's name; None: it has none
    device_flags: ClassVar[Sequence[str]] = ()  # they choose devices, so a study may not set them
    variable_prefix: ClassVar[str | None] = None  # of the engine's variables, which a trial does not inherit
    api_key_variable: str | None = None  # that the server reads its key from; a trial unsets it
    image: str = Container.image

    @abstractmethod
    def launch(self, config: Config, folders: Folders, site: Site) -> Server:
        """The server of this config. In an export, its files must be inside `site.folder`, and named relative to it."""

    def engine_options(self, config: Config) -> dict[str, Any]:
        """The active knobs and the flags, by their options' names without the two dashes.

        A knob is passed even at its default, because engines change their defaults.
        """
        active = [knob.name for knob in self.knobs() if knob.active(config)]
        options = {self.option_of_knob.get(name, name.replace("_", "-")): config.get(name) for name in active}
        flags = {name.removeprefix("--"): value for name, value in config.items() if is_flag(name)}
        given = [*options.items(), *flags.items()]
        return {option: value for option, value in given if option and value is not None}

    def engine_arguments(self, config: Config) -> list[str]:
        """`engine_options` as `--name value`. A switch is `--name` or `--no-name`."""
        arguments = []
        for option, value in self.engine_options(config).items():
            if isinstance(value, bool):
                arguments.append(_with_dashes(option) if value else f"--no-{option}")
            else:
                arguments += [_with_dashes(option), as_text(value)]
        return arguments

    def engine_variables(self, config: Config) -> dict[str, str | None]:
        """The study's `env`. None unsets a variable."""
        return variables(config, self.knobs())

    def unmeasured_limits(self) -> Collection[str]:
        """Only the host's memory can be seen from outside a server."""
        return ["perplexity_increase", "output_difference", *([] if self.subject.device.is_cpu else ["memory"])]

    @property
    def program_folder(self) -> Path | None:
        """Where the engine's programs are. None if they are on the PATH."""
        return None

    @property
    def install_advice(self) -> str:
        return f"install {self.program}, and put it on the PATH"

    def program_path(self, name: str | None = None) -> str:
        """What starts `program`, or another program that comes with it."""
        name = name or self.program
        return str(self.program_folder / name) if self.program_folder else name

    def program_output(self, *arguments: str) -> str:
        """Raises InputError, with `install_advice`, if `program` does not work."""
        return program_output(self.subject.python, [self.program_path(), *arguments], advice=self.install_advice)

    def probe(self) -> Toolchain:
        version = self.program_output("--version")
        described = self.program_output("--help")
        for name in self.other_programs:
            if not shutil.which(self.program_path(name), path=activation(self.subject.python, {}).get("PATH")):
                raise InputError(f"cannot find {self.program_path(name)}; {self.install_advice}")
        options = {option.removeprefix("--") for option in _OPTION_IN_HELP.findall(described)}
        # The other lines may name this machine's devices.
        line = next((line for line in version.splitlines() if "version" in line.lower()), version)
        return replace(self.cards(), versions={self.name: line.strip()}, options=sorted(options))

    def cards(self) -> Toolchain:
        """The devices that `probe` reports."""
        return find_cards(self.subject, advice=f"install the driver of {self.subject.device.name}, and PyTorch for it")

    def check_toolchain(self, toolchain: Toolchain, space: Space, baseline: Config) -> None:
        super().check_toolchain(toolchain, space, baseline)
        refuse_own_choice(self.device_flags, space, baseline)
        changes = ({name: value} for name, values in space.dimensions.items() for value in values[:_VALUES_CHECKED])
        for config in (baseline, *map(space.complete, changes)):
            self._refuse_unknown(self.engine_options(config), toolchain)

    def _refuse_unknown(self, wanted: Iterable[str], toolchain: Toolchain) -> None:
        """Does nothing if the release's options could not be read."""
        for option in wanted if toolchain.options else ():
            name = option.partition(".")[0]
            if name not in toolchain.options and name.removeprefix("no-") not in toolchain.options:
                close = hint(name, toolchain.options)
                otherwise = "take it out of the study, or use another release"
                advice = close if close.startswith("did you mean") else otherwise
                raise InputError(f"{self.release_name(toolchain)} has no option {_with_dashes(name)}; {advice}")

    def release_name(self, toolchain: Toolchain) -> str:
        """What messages call the installed engine."""
        return f"{self.program} ({toolchain.versions[self.name]})"

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        return []

    def run_settings(self, config: Config) -> Config:
        settings = {"options": self.engine_options(config), "variables": self.engine_variables(config)}
        return {**settings, "checkpoint": config.get("checkpoint")}

    def server(self, config: Config, folders: Folders, port: int, scratch: Path) -> Server:
        server = self.launch(config, folders, Site(scratch, LOOPBACK, str(port), is_export=False))
        no_key = {self.api_key_variable: None} if self.api_key_variable else {}
        environment = {**self.inherited_variables(), **server.variables, **no_key}
        return replace(server, variables=environment, folder=server.folder or scratch)

    def inherited_variables(self) -> dict[str, None]:
        """Unsets the engine's variables of the user's shell, which an export would not have."""
        return {name: None for name in os.environ if self.variable_prefix and name.startswith(self.variable_prefix)}

    def key_guard(self) -> KeyGuard:
        return KeyGuard(self.api_key_variable, watched_port=Site.port)

    def script_set_up(self, server: Server) -> list[str]:
        """The lines of the export's script that come before the server's command."""
        return ["set -e", 'cd "$(dirname "$0")"', *shell.exports(server.variables)]

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        """Writes `serve.sh`, which refuses to listen beyond loopback without a key."""
        site = Site(output)
        server = self.launch(config, folders, site)
        guard = self.key_guard()
        arguments = list(map(str, server.arguments))
        guarded = [*guard.install(output, site.host), *arguments]
        shell.write_script(output / _SCRIPT, [*self.script_set_up(server), shell.execution(guarded)])
        container = Container(
            [f"./{_SCRIPT}"],
            self.image,
            server.ready_path,
            variables={"BIND_ADDRESS": EVERY_ADDRESS},
            api_key_variable=guard.key_variable,
            has_requirements=True,
            checks_key=True,
        )
        started = {"command": list(map(shell.unmarked, arguments)), "variables": dict(server.variables)}
        return Deployment(
            [],
            _USAGE.format(program=getattr(self, "program", Path(arguments[0]).name)),
            {self.name: started},
            container,
        )


def _with_dashes(option: str) -> str:
    """A short option has kept its one dash."""
    return option if is_flag(option) else f"--{option}"
