"""Host-wide locks, so that nothing disturbs a measurement. The system frees them when their holder dies."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from compile_backends.devices.visibility import host_wide_id
from storage.file_lock import locked

_DEFAULT_FOLDER = "/tmp"  # not TMPDIR, which differs from user to user
_RETRY_SECONDS = 0.2


def _lock_file(name: str) -> Path:
    """Every user may read it, which is enough to lock it."""
    folder = Path(os.environ.get("TUNER_LOCKS") or _DEFAULT_FOLDER)
    path = folder / f"tuner-{re.sub(r'[^A-Za-z0-9-]', '_', name)}.lock"
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    return path


@contextmanager
def hold_cpu(*, alone: bool) -> Iterator[None]:
    """Compiles share the CPU. A measurement has it alone, and goes before compiles that asked later."""
    with ExitStack() as held:
        with locked(_lock_file("cpu-queue")):
            held.enter_context(locked(_lock_file("cpu"), shared=not alone))
        yield


@contextmanager
def hold_devices(family: str, attached: Sequence[str], count: int) -> Iterator[Sequence[str]]:
    """Waits for `count` neighbouring devices, and yields their ids."""
    groups = [attached[start : start + count] for start in range(0, len(attached) - count + 1, count)]
    if not groups:
        raise ValueError(f"needs {count} devices, and {len(attached)} are attached")
    while True:
        for group in groups:
            with ExitStack() as held:
                try:
                    for device in group:
                        held.enter_context(locked(_lock_file(f"{family}-{host_wide_id(family, device)}"), wait=False))
                except BlockingIOError:
                    continue
                yield group
                return
        time.sleep(_RETRY_SECONDS)
