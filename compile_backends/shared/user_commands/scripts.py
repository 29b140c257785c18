"""Exports the user's commands as shell scripts, with the files that they need, unless those hold a key or the trace."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compile_backends.plugin import Config, FieldError, Subject, shell, user_files
from compile_backends.shared.user_commands.template import ARTIFACT, CONFIG, KNOBS_FILE, Template
from search_spaces.privacy.keys import keys_in_text

_FILES = "files"
HERE = shell.expansion("$_here")  # the export's folder
PLACES = {ARTIFACT: f"{HERE}/{ARTIFACT}", CONFIG: f"{HERE}/{KNOBS_FILE}"}
_USAGE = f"""```sh
./{{script}}
```

`{{script}}` is the command that was measured, with its variables. It runs in `{_FILES}/`, a copy of the study's files,
and passes its own arguments on. The programs that it calls must be installed, in the Dockerfile's image too."""
_REBUILD = f"`{ARTIFACT}/` is what the compile command built, and `./compile.sh` builds it again."

_WRITTEN_BY_HAND = (
    "",
    ".sh",
    ".py",
    ".env",
    ".yaml",
    ".yml",
    ".json",
    ".toml",
    ".ini",
    ".conf",
    ".txt",
    ".key",
    ".pem",
)
_LONGEST_BYTES = 64 << 10  # a longer file is data, such as a tokenizer
_SHORTEST_KEY = 12
_NOT_COPIED = "A file that is named by its absolute path is not copied"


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


def refuse_private_contents(subject: Subject, names: Iterable[str]) -> None:
    source = subject.workload.trace
    trace = user_files.path_of(subject.folder, source.file).resolve() if source and subject.has_real_text else None
    for file in _copied(subject.folder, names):
        name = file.relative_to(subject.folder)
        if file.resolve() == trace:
            raise FieldError(("backend",), f"the export would copy {name}, which holds real prompts. {_NOT_COPIED}")
        if line := _line_with_key(file):
            problem = f"the export would copy {name}, whose line {line} holds a password or token"
            raise FieldError(("backend",), f"{problem}; read it from a variable in the environment. {_NOT_COPIED}")


def _copied(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    for name in filter(user_files.is_within, names):
        yield from filter(Path.is_file, (folder / name, *(folder / name).rglob("*")))


def _line_with_key(file: Path) -> int | None:
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if file.suffix in _WRITTEN_BY_HAND and file.stat().st_size <= _LONGEST_BYTES:
            text = file.read_text("utf-8")
            starts = [match.start("key") for match in keys_in_text(text) if _is_literal(match["key"])]
            return text.count("\n", 0, min(starts)) + 1 if starts else None
    return None


def _is_literal(value: str) -> bool:
    """In a program, `api_key=options.api_key` is code, and `api_key="unused"` is no secret."""
    return len(value) >= _SHORTEST_KEY and any(map(str.isdigit, value)) and not set("([{$ ") & set(value)
