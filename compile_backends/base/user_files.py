"""The user's files that a study depends on."""

import functools
import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from search_spaces.errors import FieldError
from search_spaces.model.files import file_digest

SCRIPT_SUFFIXES = (".py", ".sh")
_DIGITS = 16


def digests(folder: Path, names: Iterable[str], key: str = "files") -> dict[str, str]:
    """The digest of each file or folder. `key` is where the `backend` section lists them, for error messages."""
    found = {}
    for name in names:
        try:
            found[name] = digest(path_of(folder, name))
        except OSError as error:
            raise FieldError(("backend", key), f"cannot read {error.filename}: {error.strerror}") from error
    return found


def check_unchanged(folder: Path, recorded: Mapping[str, str]) -> None:
    """Raises OSError rather than let a changed file be built, and cached, under its old digest."""
    if names := changed(folder, recorded):
        raise OSError(f"{names[0]} has changed since the study started")


def changed(folder: Path, recorded: Mapping[str, str]) -> list[str]:
    """The files and folders that are gone, or no longer have their recorded digests."""
    paths = {name: path_of(folder, name) for name in recorded}
    return [name for name, path in paths.items() if not path.exists() or digest(path) != recorded[name]]


def path_of(folder: Path, name: str) -> Path:
    return folder / Path(name).expanduser()


def executed(arguments: Sequence[str]) -> list[str]:
    """The arguments that name a script, or a program by its path. Others may be files that the command writes."""
    return [a for n, a in enumerate(arguments) if a.endswith(SCRIPT_SUFFIXES) or (n == 0 and "/" in a)]


def scripts_in(folder: Path, arguments: Sequence[str]) -> list[str]:
    """The scripts in the study's folder that a command executes."""
    # os.access comes first, because is_file raises for an inline program that is too long for a file name.
    found = [name for name in executed(arguments) if is_within(name) and os.access(folder / name, os.F_OK)]
    return [name for name in found if (folder / name).is_file()]


def is_within(name: str) -> bool:
    """True if a path cannot lead out of the folder that it is relative to."""
    path = Path(name)
    return not name.startswith(("/", "~")) and ".." not in path.parts


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, destination)


def digest(path: Path) -> str:
    if not path.is_dir():
        status = path.stat()
        return _remembered_digest(path, status.st_size, status.st_ctime_ns)
    # __pycache__ is left out, because merely running a package writes it.
    inside = sorted(file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    listing = repr([(file.relative_to(path).as_posix(), digest(file)) for file in inside])
    return hashlib.sha256(listing.encode()).hexdigest()[:_DIGITS]


@functools.lru_cache(maxsize=4096)
def _remembered_digest(path: Path, *_version: int) -> str:
    return file_digest(path)[:_DIGITS]
