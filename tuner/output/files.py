"""Writes a file for the user: whole, or not at all."""

import tempfile
from pathlib import Path

from search_spaces.errors import InputError


def write_whole(path: Path, text: str) -> None:
    content = text.encode(errors="replace")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
            path.write_bytes(content)
            return
        (target := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tuner-", dir=target.parent) as scratch:
            (staged := Path(scratch) / target.name).write_bytes(content)
            staged.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
