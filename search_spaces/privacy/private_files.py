"""Files and folders that only their owner may read, whatever the umask."""

import contextlib
import os
import stat
from pathlib import Path
from typing import BinaryIO

FILE_MODE, FOLDER_MODE = 0o600, 0o700
_GROUP_AND_OTHERS = 0o077


def make_private_folder(folder: Path) -> None:
    """Missing folders above it are made private too."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(FOLDER_MODE, exist_ok=True)


def append_privately(path: Path) -> BinaryIO:
    make_private_folder(path.parent)
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, FILE_MODE), "ab")


def is_exposed(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & _GROUP_AND_OTHERS)


def make_private(path: Path) -> None:
    """Does nothing to what is missing, another user's, or on a read-only disk."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if status.st_mode & _GROUP_AND_OTHERS and status.st_uid == os.geteuid():
            path.chmod(stat.S_IMODE(status.st_mode) & ~_GROUP_AND_OTHERS)
