"""Exports the user's commands as shell scripts, with the files that they need."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compile_backends.plugin import Config, shell, user_files
from compile_backends.shared.user_commands.template import ARTIFACT, CONFIG, KNOBS_FILE, Template

_FILES = "files"
HERE = shell.expansion("$_here")  # the export's folder
PLACES = {ARTIFACT: f"{HERE}/{ARTIFACT}", CONFIG: f"{HERE}/{KNOBS_FILE}"}
_USAGE = f"""```sh
./{{script}}
```

`{{script}}` is the command that was measured, with its variables. It runs in `{_FILES}/`, a copy of the study's files,
and passes its own arguments on. The programs that it calls must be installed, in the Dockerfile's image too."""
_REBUILD = f"`{ARTIFACT}/` is what the compile command built, and `./compile.sh` builds it again."


@dataclass(frozen=True)
class Written:
    usage: str  # Markdown for the export's README
    settings: dict[str, Any]  # entries for the export's config.json


def write(
    output: Path,
    commands: Mapping[str, Template],
    config: Config,
    variables: Mapping[str, str | None],
    *,
    artifact: Path | None,
    folder: Path,
    files: Sequence[str],
    places: Mapping[str, object],
) -> Written:
    """`places` has the values of the backend's own placeholders. The last command is the measured one."""
    for name in (ARTIFACT, _FILES):
        (output / name).mkdir()
    if artifact:
        user_files.copy(artifact, output / ARTIFACT)
    for name in filter(user_files.is_within, files):
        user_files.copy(folder / name, output / _FILES / name)
    (output / KNOBS_FILE).write_text(json.dumps(config))
    filled = {name: command.fill(config, {**PLACES, **places}) for name, command in commands.items()}
    for name, arguments in filled.items():
        shell.write_script(output / f"{name}.sh", [*set_up(variables), shell.execution(arguments)])
    notes = [_USAGE.format(script=f"{list(commands)[-1]}.sh"), *([_REBUILD] if artifact else [])]
    if left_out := [name for name in files if not user_files.is_within(name)]:
        notes.append(f"These lie outside the study's folder, and were not copied: {', '.join(left_out)}.")
    relative = {name: [shell.unmarked(word.replace(HERE, "..")) for word in words] for name, words in filled.items()}
    settings = {"commands": relative, "folder": _FILES, "variables": variables}
    return Written("\n\n".join(notes), settings)


def set_up(variables: Mapping[str, str | None]) -> list[str]:
    """The lines of a script that come before its command."""
    return [
        "set -e",
        '_here=$(cd "$(dirname "$0")" && pwd)',
        f'mkdir -p "$_here/{_FILES}" && cd "$_here/{_FILES}"',
        *shell.exports(variables),
    ]
