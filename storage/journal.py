"""A driver's local file of results that are not in the database yet. It is locked while the driver lives."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from search_spaces.privacy.private_files import FILE_MODE, make_private_folder
from storage.file_lock import locked

_RESERVED_BYTES = 1 << 20  # written beforehand, so that results still fit once the disk is full


class Journal:
    """Errors on the file are ignored, because the study can go on as long as the database works."""

    def __init__(self, folder: Path, token: str) -> None:
        self._path = folder / token
        self._lock = contextlib.ExitStack()
        self._file: int | None = None
        self._entries: dict[str, Any] = {}
        self._used_bytes = 0

    def open(self) -> None:
        with contextlib.suppress(OSError):
            make_private_folder(self._path.parent)
            self._file = self._lock.enter_context(locked(self._path, create_mode=FILE_MODE))
            os.write(self._file, b" " * _RESERVED_BYTES)

    def close(self, *, remove: bool) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                if self._entries:
                    os.fsync(self._file)
                elif remove:
                    self._path.unlink()
                    self._path.parent.rmdir()
            self._lock.close()
            self._file = None

    def keep(self, key: str, entry: Any) -> None:
        self._entries[key] = entry
        self._write()

    def drop(self, key: str) -> None:
        del self._entries[key]
        self._write()

    def _write(self) -> None:
        if self._file is not None:
            lines = "".join(f"{json.dumps(entry)}\n" for entry in self._entries.values()).encode()
            with contextlib.suppress(OSError):
                os.pwrite(self._file, lines.ljust(self._used_bytes), 0)
            self._used_bytes = len(lines)

    def inherit(self) -> Iterator[Any]:
        """Yields the entries that dead drivers left. Each file is removed once all its entries have been consumed."""
        for path in sorted(self._path.parent.glob("*")):
            if path != self._path and is_held(path) is False:
                yield from _entries(path)
                with contextlib.suppress(OSError):
                    path.unlink()


def is_held(path: Path) -> bool | None:
    """Says whether the journal's driver is alive, or None if this machine cannot tell."""
    try:
        with locked(path, shared=True, wait=False):
            return False
    except BlockingIOError:
        return True
    except OSError:
        return None


def _entries(path: Path) -> list[Any]:
    entries = []
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # the padding, or a line that a power cut tore
            entries.append(json.loads(line))
    return entries
