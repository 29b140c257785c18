"""Refuses a study whose export would copy a key or the trace along with the user's files."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from compile_backends.plugin import FieldError, Subject, user_files
from search_spaces.privacy.keys import keys_in_text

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
