"""Host-wide locks, so that nothing disturbs a measurement. The system frees them when their holder dies."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from compile_backends.devices.visibility import host_wide_id

_DEFAULT_FOLDER = "/tmp"  # not TMPDIR, which differs from user to user
_RETRY_SECONDS = 0.2


@contextmanager
def hold_path(path: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)  # reading is enough for a lock, and every user may read
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _locked(name: str, mode: int) -> contextlib.AbstractContextManager[None]:
    folder = Path(os.environ.get("TUNER_LOCKS") or _DEFAULT_FOLDER)
    path = folder / f"tuner-{re.sub(r'[^A-Za-z0-9-]', '_', name)}.lock"
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    return hold_path(path, mode)


@contextmanager
def hold_cpu(*, alone: bool) -> Iterator[None]:
    """Compiles share the CPU. A measurement has it alone, and goes before compiles that asked later."""
    with ExitStack() as held:
        with _locked("cpu-queue", fcntl.LOCK_EX):
            held.enter_context(_locked("cpu", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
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
                        held.enter_context(
                            _locked(f"{family}-{host_wide_id(family, device)}", fcntl.LOCK_EX | fcntl.LOCK_NB)
                        )
                except BlockingIOError:
                    continue
                yield group
                return
        time.sleep(_RETRY_SECONDS)
