"""A temporary folder for Ray's sockets and logs, or for a run's files. It removes those that killed processes left."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from storage.file_lock import locked

_PARENT, _PREFIX = Path("/tmp"), "tuner-ray-"  # Ray's socket paths must stay short
_SETTLED_SECONDS = 120  # a younger folder may not have been locked by its process yet


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    for other in _PARENT.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > _SETTLED_SECONDS:
                with locked(other, wait=False):
                    shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=_PARENT, ignore_cleanup_errors=True) as folder,
        locked(Path(folder), wait=False),
    ):
        yield Path(folder)
