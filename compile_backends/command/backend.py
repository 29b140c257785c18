"""The `command` backend: any toolchain, through the user's own compile and run commands."""

from collections.abc import Collection
from pathlib import Path

from compile_backends.command.metrics import Patterns, read_figures
from compile_backends.plugin import Command, Config, Container, Deployment, Folders, Report, Section, Subject
from compile_backends.shared.user_commands.backend import UserCommandsBackend
from search_spaces.study_file.definition import Arguments


class CommandOptions(Section):
    compile: Arguments | None = None
    run: Arguments
    files: tuple[str, ...] = ()
    metrics: Patterns = Patterns()


class CommandBackend(UserCommandsBackend):
    pace = None
    name = "command"
    Options = CommandOptions

    def __init__(self, subject: Subject) -> None:
        options = CommandOptions.model_validate(dict(subject.options))
        super().__init__(subject, {"compile": options.compile, "run": options.run}, options.files)
        self._patterns = options.metrics.model_dump(exclude_none=True)

    @property
    def unit(self) -> str:
        return "units/s"

    def unmeasured_limits(self) -> Collection[str]:
        return ["output_difference"]

    def run_command(self, config: Config, folders: Folders, request: Path) -> Command:
        return self.measured_command(config, folders, request.parent)

    def read_report(self, request: Path, output: str) -> Report:
        return read_figures(output, self._patterns)

    def write_deployment(self, config: Config, folders: Folders, output: Path) -> Deployment:
        written = self.write_scripts(config, folders, output)
        return Deployment([], written.usage, written.settings, Container(["./run.sh"], health_path=None))
