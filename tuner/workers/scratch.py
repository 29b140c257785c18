"""A temporary folder for Ray's sockets and logs, or for a run's files. It removes those that killed processes left."""

import contextlib
import fcntl
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tuner.workers.device_lock import hold_path

_PARENT, _PREFIX = Path("/tmp"), "tuner-ray-"  # Ray's socket paths must stay short
_SETTLED_SECONDS = 120  # a younger folder may not have been locked by its process yet
_IF_FREE = fcntl.LOCK_EX | fcntl.LOCK_NB


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    for other in _PARENT.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > _SETTLED_SECONDS:
                with hold_path(other, _IF_FREE):
                    shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=_PARENT, ignore_cleanup_errors=True) as folder,
        hold_path(Path(folder), _IF_FREE),
    ):
        yield Path(folder)
