"""The user's commands and the knobs that they name. A command is a list of arguments, and no shell ever sees it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compile_backends.harness import write_json
from compile_backends.plugin import (
    BuildStep,
    Command,
    Config,
    FieldError,
    Folders,
    Knob,
    Space,
    flag_arguments,
    user_files,
)
from search_spaces.errors import hint
from search_spaces.knobs import as_text, is_flag
from search_spaces.section import plain_key
from search_spaces.study_file.space_parser import parse_space

ARTIFACT, CONFIG, FLAGS = "artifact", "config", "flags"
KNOBS_FILE = "knobs.json"  # the file that {config} names
# Other braces, as in JSON, awk or a shell's ${NAME}, stay as they are.
_PLACEHOLDER_OR_ESCAPE = re.compile(r"\{\{|\}\}|(?<!\$)\{([^\W\d][\w.+-]*)\}")


@dataclass(frozen=True)
class Template:
    arguments: tuple[str, ...]

    @property
    def names(self) -> set[str]:
        return {name for argument in self.arguments for name in _names_in(argument)}

    def check(
        self, path: tuple[str, str], knobs: Collection[str], own: Collection[str] = (ARTIFACT, CONFIG, FLAGS)
    ) -> None:
        """Refuses unknown placeholders. `path` names the command in the study file; `own` are the built-in names."""
        known = {name.lower(): name for name in (*knobs, *own)}
        for number, argument in enumerate(self.arguments):
            for name in _names_in(argument):
                if name not in knobs and name not in own:
                    right = known.get(name.lower())
                    advice = f"did you mean {right!r}?" if right else hint(name, known.values())
                    problem = f"unknown placeholder {{{name}}} (for the braces themselves, double them); {advice}"
                    raise FieldError((*path, number), problem)
                if name == FLAGS and argument != f"{{{FLAGS}}}":
                    raise FieldError((*path, number), f"{{{FLAGS}}} must be an argument of its own")

    def sees(self, config: Config) -> Config:
        """The part of a config that placeholders pass on."""
        names = self.names
        return {name: value for name, value in config.items() if name in names or CONFIG in names}

    def fill(self, config: Config, places: Mapping[str, object]) -> list[str]:
        """Fills the placeholders in one pass, so a value that looks like a placeholder stays as it is."""
        texts = {name: as_text(value) for name, value in config.items()} | {n: str(p) for n, p in places.items()}
        filled = []
        for argument in self.arguments:
            filled += flag_arguments(config) if argument == f"{{{FLAGS}}}" else [_fill(argument, texts)]
        return filled


def _names_in(argument: str) -> list[str]:
    return [match[1] for match in _PLACEHOLDER_OR_ESCAPE.finditer(argument) if match[1]]


def _fill(argument: str, texts: Mapping[str, str]) -> str:
    escapes = {"{{": "{", "}}": "}" if "{{" in argument else "}}"}  # nested JSON ends in two braces, too
    return _PLACEHOLDER_OR_ESCAPE.sub(lambda match: texts[match[1]] if match[1] else escapes[match[0]], argument)


def user_arguments(template: Template, config: Config, artifact: Path, scratch: Path, **places: object) -> list[str]:
    """Fills in the placeholders, and creates the folder and the file that they name."""
    artifact.mkdir(exist_ok=True)
    if CONFIG in template.names:
        write_json(scratch / KNOBS_FILE, dict(config))
    return template.fill(config, {ARTIFACT: artifact, CONFIG: scratch / KNOBS_FILE, **places})


def user_step(
    name: str,
    template: Template,
    config: Config,
    variables: Mapping[str, str | None],
    folder: Path,
    files: Mapping[str, str],
) -> BuildStep:
    """A step that runs in `folder` and fills its output's artifact folder. `files` has the recorded digests."""

    def command(output: Path, _: Folders) -> Command:
        user_files.check_unchanged(folder, files)
        return Command(user_arguments(template, config, output / ARTIFACT, output), variables, folder)

    key = {
        "arguments": template.fill(config, {ARTIFACT: ARTIFACT, CONFIG: CONFIG}),
        "knobs": template.sees(config),
        "variables": {variable: value for variable, value in variables.items() if value is not None},
        "folder": str(folder),  # ./build.sh in another folder is a different program
        "files": {**files, **user_files.digests(folder, user_files.scripts_in(folder, template.arguments))},
    }
    return BuildStep(name, key, command)


def user_knob_names(space: Mapping[str, Any], reserved: Collection[str] = ()) -> list[str]:
    """The names in a study's `space` that are not flags or variables. `reserved` are a backend's own placeholders."""
    names = [name for name in space if plain_key(name) not in ("flags", "env") and not is_flag(name)]
    if taken := {ARTIFACT, CONFIG, *reserved}.intersection(names):
        raise FieldError(("space", min(taken)), "is the name of a built-in placeholder; call the knob something else")
    return names


def user_space(space: Mapping[str, Any], names: Collection[str]) -> Space:
    """The values that the study gives to the named knobs, and to every flag and variable."""
    wanted = {name: values for name, values in space.items() if name in names or name not in user_knob_names(space)}
    return parse_space([Knob(name, "", None) for name in names], wanted)


def first_values(space: Mapping[str, Any], names: Collection[str]) -> Config:
    """The first value of each named knob, and of every flag and variable."""
    return {name: values[0] for name, values in user_space(space, names).dimensions.items()}
