"""Locks on files and folders, which the system frees when their holder dies. `filelock` has no shared `flock`."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

_ANY_USER = 0o666


@contextlib.contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True, create_mode: int | None = None) -> Iterator[int]:
    """Yields the open descriptor. Without `wait`, raises BlockingIOError if the lock is taken.

    With `create_mode`, the file is opened for writing, and created if need be. Otherwise it is only read, so the path
    may be a folder or another user's file.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, create_mode) if create_mode else os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def temporary_lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """A lock whose file exists only while it is held."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with locked(path, shared=shared, wait=wait, create_mode=_ANY_USER) as descriptor:
            if not _is_at(path, descriptor):
                continue  # the previous holder removed the file while we waited
            try:
                yield
            finally:
                _remove_if_last(path, descriptor)
            return


def _remove_if_last(path: Path, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(path, descriptor):
            path.unlink()


def _is_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
