"""The cache of built artifacts, keyed by what they were built from. An entry is either whole or absent."""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from search_spaces.model.files import file_digest
from search_spaces.units import GIB
from storage.file_lock import temporary_lock
from storage.settings import cache_limit_bytes

_LARGEST_DEFAULT_LIMIT = 200 * GIB
_CLOCK_TICK_NANOSECONDS = 50_000_000
_ENTRY_FOLDER = re.compile(r"(.+-[0-9a-f]{24})(\.partial)?")


def entry_name(kind: str, key: Mapping[str, Any]) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]}"


@dataclass(frozen=True)
class Entry:
    name: str
    size_bytes: int
    used_at: int  # in nanoseconds; 0 for an unfinished build


@dataclass(frozen=True)
class ArtifactCache:
    folder: Path

    def __contains__(self, name: object) -> bool:
        """Says whether the entry exists, without checking its files as `find` does."""
        return self._checksum_file(str(name)).exists()

    def find(self, name: str) -> Path | None:
        """Returns the entry's folder, or None if it is missing or differs from what was built."""
        entry = self.folder / name
        try:
            if json.loads(self._checksum_file(name).read_text()) != checksums(entry) or not entry.is_dir():
                return None
        except (OSError, ValueError):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._checksum_file(name))
        return entry

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Hold this lock while looking for an entry and building it, so that two studies build it only once."""
        return temporary_lock(self.folder / "locks" / name)

    @contextmanager
    def using(self, names: Iterable[str]) -> Iterator[None]:
        """Keeps every process from pruning these entries during the block. They need not be built yet."""
        with contextlib.ExitStack() as held:
            for name in names:
                with contextlib.suppress(OSError):  # a full disk must not stop the use of what is built
                    held.enter_context(temporary_lock(self.folder / "locks" / f"{name}.used", shared=True))
            yield

    @contextmanager
    def building(self, name: str) -> Iterator[Path]:
        """Yields a folder that becomes the entry if the block succeeds. The caller holds the entry's lock."""
        self._remove(name)
        (partial := self.folder / f"{name}.partial").mkdir(parents=True)
        try:
            yield partial
            digests = checksums(partial)
            partial.rename(self.folder / name)
            self._checksum_file(name).write_text(json.dumps(digests))
        except BaseException:
            self._remove(name)
            raise

    def entries(self) -> list[Entry]:
        """Returns all entries, least recently used first."""
        found = []
        for folder in os.listdir(self.folder) if self.folder.is_dir() else ():  # noqa: PTH208 - Path is slow
            if match := _ENTRY_FOLDER.fullmatch(folder):
                path = f"{self.folder}/{folder}"
                try:
                    used_at = os.stat(f"{path}.json").st_mtime_ns  # noqa: PTH116
                    found.append(Entry(folder, _remembered_size(path, used_at), used_at))
                except OSError:
                    found.append(Entry(match[1], _size(path), 0))
        return sorted(found, key=lambda entry: entry.used_at)

    def limit_bytes(self, size_bytes: int) -> int:
        """Returns TUNER_CACHE_LIMIT, or by default half of the cache's size plus its disk's free space."""
        existing = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
        return cache_limit_bytes() or min((size_bytes + shutil.disk_usage(existing).free) // 2, _LARGEST_DEFAULT_LIMIT)

    def prune(self, spared_entries: Collection[str] = (), limit_bytes: int | None = None) -> list[Entry]:
        """Removes idle entries, least recently used first, until the cache is within the limit. Returns them."""
        entries, removed = self.entries(), []
        size = sum(entry.size_bytes for entry in entries)
        limit = self.limit_bytes(size) if limit_bytes is None else limit_bytes
        for entry in entries:
            if size > limit and not (entry.used_at and entry.name in spared_entries) and self._evict(entry):
                size -= entry.size_bytes
                removed.append(entry)
        return removed

    def _evict(self, entry: Entry) -> bool:
        lock = self.folder / "locks" / entry.name
        with (
            contextlib.suppress(OSError),
            temporary_lock(lock, wait=False),
            temporary_lock(Path(f"{lock}.used"), wait=False),
        ):
            if entry.used_at or entry.name not in self:  # otherwise its build has finished since the listing
                self._remove(entry.name)
                return True
        return False

    def _remove(self, name: str) -> None:
        self._checksum_file(name).unlink(missing_ok=True)
        for folder in (name, f"{name}.partial"):
            shutil.rmtree(self.folder / folder, ignore_errors=True)

    def _checksum_file(self, name: str) -> Path:
        return self.folder / f"{name}.json"


def checksums(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): _digest(path) for path in sorted(folder.rglob("*")) if path.is_file()}


def _digest(path: Path) -> str:
    status = path.stat()
    if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NANOSECONDS:  # another write now might keep this ctime
        return file_digest(path)
    return _remembered_digest(path, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _remembered_digest(path: Path, *_version: int) -> str:
    """Weights take gigabytes, so a file is hashed again only after it has been touched."""
    return file_digest(path)


def _size(folder: str) -> int:
    size = 0
    for path in Path(folder).rglob("*"):
        with contextlib.suppress(OSError):  # a running build may remove the file
            size += 0 if path.is_dir() else path.lstat().st_size
    return size


@functools.lru_cache(maxsize=65536)
def _remembered_size(folder: str, _version: int) -> int:
    return _size(folder)
