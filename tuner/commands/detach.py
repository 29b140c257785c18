"""Hands a stored study to a driver in the background."""

import os
import subprocess
import sys
import time
from pathlib import Path

from search_spaces.errors import TunerError
from search_spaces.privacy.private_files import append_privately
from storage.stored_study import StoredStudy

_POLL_SECONDS = 0.2


def detach(study: StoredStudy, log: Path, *, storage: str | None, may_compile: bool) -> int:
    """Starts the driver, waits until it holds the study's lease, and returns its process id."""
    options = [] if may_compile else ["--no-compile"]
    command = [sys.executable, "-P", "-m", "tuner", "resume", study.record.name, *options]
    # The URL may hold a password, and other users can read a process's arguments.
    environment = os.environ | ({"TUNER_STORAGE": storage} if storage else {})
    with append_privately(log) as output:
        driver = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, start_new_session=True
        )
    while not study.lease.holder and driver.poll() is None:
        time.sleep(_POLL_SECONDS)
    if driver.returncode:
        raise TunerError(f"the driver ended at once: {log.read_text(errors='replace').strip().splitlines()[-1]}")
    return driver.pid
