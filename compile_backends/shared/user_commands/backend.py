"""Base class for backends that build and run with the user's own commands."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from compile_backends.plugin import (
    Backend,
    BuildStep,
    Command,
    Config,
    FieldError,
    Folders,
    Knob,
    Space,
    Subject,
    Toolchain,
    attached_ids,
    user_files,
    variables,
)
from compile_backends.shared.user_commands import programs, scripts
from compile_backends.shared.user_commands.scripts import refuse_private_contents
from compile_backends.shared.user_commands.template import (
    ARTIFACT,
    CONFIG,
    FLAGS,
    Template,
    user_arguments,
    user_knob_names,
    user_space,
    user_step,
)
from search_spaces.knobs import is_flag
from search_spaces.machine import processor_name

COMPILE = "compile"


class UserCommandsBackend(Backend):
    """The knobs are the names in the study's `space`, and placeholders pass them to the commands.

    `commands` has the arguments under their keys in the `backend` section: first `compile`, which may be None, and
    last the command that is measured. `places` names the placeholders that only the last one has, such as `port`.
    """

    needs_model = False
    uses_python = False

    def __init__(
        self,
        subject: Subject,
        commands: Mapping[str, Sequence[str] | None],
        files: Sequence[str],
        places: Sequence[str] = (),
    ) -> None:
        super().__init__(subject)
        names = user_knob_names(subject.space, places)
        self._files, self._values = files, user_space(subject.space, names).dimensions
        self._defaults = {name: values[0] for name, values in self._values.items()}
        self.commands = _templates(commands, has_flags=any(map(is_flag, self._defaults)))
        for key, command in self.commands.items():
            built_in = (ARTIFACT, CONFIG, FLAGS, *(() if key == COMPILE else places))
            command.check(("backend", key), [name for name in self._defaults if not is_flag(name)], built_in)
        *_, self._measured = self.commands.values()
        compiled = self.commands[COMPILE].sees(self._defaults) if COMPILE in self.commands else {}
        self._knobs = [Knob(name, "", self._defaults[name], compile_time=name in compiled) for name in names]

    def knobs(self) -> Sequence[Knob]:
        return self._knobs

    def recommended_space(self) -> Mapping[str, Any]:
        return {}

    def baseline_defaults(self) -> Config:
        return self._defaults

    def check_study(self, space: Space, baseline: Config) -> None:
        refuse_private_contents(self.subject, self.user_files())

    def standard_knobs(self, config: Config) -> Config:
        """Knob names have no fixed meaning here, except that `tp_degree` shares out a study's several devices."""
        count, degree = self.subject.device.count, config.get("tp_degree")
        return {"tp_degree": degree if count > 1 and isinstance(degree, int) and degree > 0 else count}

    def probe(self) -> Toolchain:
        device, folder = self.subject.device, self.subject.folder
        versions = user_files.digests(folder, self._files)
        # Only the first command is checked, because the compile may create the second one's program.
        key, first = next(iter(self.commands.items()))
        if "PATH" not in self._defaults and (problem := programs.why_it_cannot_start(first.arguments[0], folder)):
            raise FieldError(("backend", key), problem)
        if key == COMPILE:
            versions |= programs.versions(first, self._values, folder)
        target = processor_name() if device.is_cpu else device.name  # a compile may ask for -march=native
        devices = [str(number) for number in range(device.count)]
        # Scripts that `files` does not list may be mended before a resume, so they are not among the versions.
        sources = [name for name in self._scripts() if not self._may_be_built(name)]
        return Toolchain(versions, target, devices, target_details=user_files.digests(folder, sources))

    def user_files(self) -> Sequence[str]:
        return sorted({*self._files, *self._scripts()})

    def changed_files(self, measured: Toolchain) -> list[str]:
        recorded = measured.target_details | {name: measured.versions[name] for name in self._files}
        folder = self.subject.folder
        # An export does not copy files from outside the study's folder, so it can do without them.
        needed = [name for name in recorded if user_files.is_within(name) or user_files.path_of(folder, name).exists()]
        return user_files.changed(folder, {name: recorded[name] for name in needed})

    def _scripts(self) -> list[str]:
        folder = self.subject.folder
        return [name for command in self.commands.values() for name in user_files.scripts_in(folder, command.arguments)]

    def _may_be_built(self, script: str) -> bool:
        """True for a measured program, such as ./a.out, that the compile may overwrite."""
        is_program = script == self._measured.arguments[0] and not script.endswith(user_files.SCRIPT_SUFFIXES)
        return is_program and COMPILE in self.commands

    def build_steps(self, config: Config, toolchain: Toolchain) -> list[BuildStep]:
        if not (template := self.commands.get(COMPILE)):
            return []
        files = {name: toolchain.versions[name] for name in self._files}
        step = user_step(COMPILE, template, config, self.variables(config), self.subject.folder, files)
        step = programs.keyed_by_programs(step, toolchain.versions, self.subject.folder)
        return [replace(step, key={**step.key, "target": toolchain.target})]

    def run_settings(self, config: Config) -> Config:
        """Leaves out what is passed only to the compile, since that reaches the run through the artifact."""
        names = self._measured.names
        if CONFIG in names or ARTIFACT not in names:
            return config
        unseen = {knob.name for knob in self._knobs if knob.compile_time} - names
        unseen |= set() if FLAGS in names else set(filter(is_flag, config))
        return {name: value for name, value in config.items() if name not in unseen}

    def variables(self, config: Config) -> dict[str, str | None]:
        """The config's environment variables. None means that a variable is unset."""
        return variables(config, self._knobs)

    def measured_command(self, config: Config, folders: Folders, scratch: Path, **places: object) -> Command:
        """The last command with its placeholders filled in. `scratch` is a folder that outlasts the process."""
        artifact = folders.get(COMPILE, scratch) / ARTIFACT
        arguments = user_arguments(self._measured, config, artifact, scratch, **places)
        return Command(arguments, self.variables(config), self.subject.folder)

    def pin(self, devices: Sequence[str]) -> dict[str, str]:
        pinned = {"TUNER_DEVICES": ",".join(devices)}
        device = self.subject.device
        if len(devices) >= device.count:
            return pinned
        attached = attached_ids(device.family, device.count)  # the user may have chosen some
        has_all = len(attached) == device.count
        return pinned | super().pin([attached[int(number)] for number in devices] if has_all else devices)

    def write_scripts(self, config: Config, folders: Folders, output: Path, **places: object) -> scripts.Written:
        """Exports each command as a shell script named after its key, with the artifact and the user's files."""
        return scripts.write(
            output,
            self.commands,
            config,
            self.variables(config),
            artifact=folders[COMPILE] / ARTIFACT if COMPILE in folders else None,
            folder=self.subject.folder,
            files=self.user_files(),
            places=places,
        )


def _templates(given: Mapping[str, Sequence[str] | None], *, has_flags: bool) -> dict[str, Template]:
    """If no command has a place for the config's flags, they go to the end of the first command."""
    commands = {key: Template(tuple(arguments)) for key, arguments in given.items() if arguments}
    key, first = next(iter(commands.items()))
    if has_flags and CONFIG not in first.names and not any(FLAGS in command.names for command in commands.values()):
        commands[key] = Template((*first.arguments, f"{{{FLAGS}}}"))
    return commands
