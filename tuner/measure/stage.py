"""What a run is doing just now. It writes that into a file beside its log, which the driver shows.

A run's output cannot carry it, since that is mixed with a server's, which may quote prompts.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_VARIABLE = "TUNER_STAGE_FILE"


def announce(stage: str) -> None:
    """In a run's process."""
    if file := os.environ.get(_VARIABLE):
        with contextlib.suppress(OSError):
            Path(file).write_text(stage, encoding="utf-8")


@contextlib.contextmanager
def announcing(log: Path) -> Iterator[dict[str, str]]:
    """In a worker: yields the variables for the run's process."""
    try:
        yield {_VARIABLE: str(_file(log))}
    finally:
        with contextlib.suppress(OSError):
            _file(log).unlink()


def stage_of(log: Path, since: float) -> str:
    """In the driver. Empty if nothing was announced after the Unix time `since`, as by a run on another node."""
    with contextlib.suppress(OSError):
        if _file(log).stat().st_mtime > since:
            return _file(log).read_text(encoding="utf-8")
    return ""


def _file(log: Path) -> Path:
    return log.with_suffix(".stage")
