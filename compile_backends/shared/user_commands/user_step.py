"""One of the user's commands, ready to run, or as a cached build step."""

from collections.abc import Mapping
from pathlib import Path

from compile_backends.harness import write_json
from compile_backends.plugin import BuildStep, Command, Config, Folders, user_files
from compile_backends.shared.user_commands.template import ARTIFACT, CONFIG, KNOBS_FILE, Template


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
