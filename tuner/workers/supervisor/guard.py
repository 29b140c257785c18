"""The supervisor's side of a guard, which is a process that kills a command and all that it started."""

import contextlib
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tuner.workers.supervisor import watchdog

_DYING_SECONDS = 30


class Guard:
    """The guard acts when the `with` block ends, or when this process dies."""

    def __init__(self) -> None:
        self._own_end, self._guards_end = socket.socketpair()
        self._mark = {watchdog.MARK: uuid.uuid4().hex}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._own_end:
            self.act()

    def start(
        self, arguments: Sequence[str], environment: Mapping[str, str], shared_memory: Path | None, **options: Any
    ) -> "subprocess.Popen[bytes]":
        """Starts the command in a session of its own. `options` go to Popen."""
        line = self._guards_end.fileno()
        return subprocess.Popen(
            [sys.executable, "-I", "-S", watchdog.__file__, str(line), shared_memory or "", *arguments],
            stdin=subprocess.DEVNULL,
            env={**environment, **self._mark},
            pass_fds=[line],
            start_new_session=True,
            **options,
        )

    def act(self) -> None:
        """Has the guard act now, and waits for it, because a process holds its port and its device until it is gone."""
        self._guards_end.close()
        with contextlib.suppress(OSError):
            self._own_end.shutdown(socket.SHUT_WR)
            self._own_end.settimeout(_DYING_SECONDS)
            self._own_end.recv(1)

    def adopt(self) -> Mapping[str, str]:
        """Starts the guard without a command. It guards every process that is given the variables that this returns."""
        self.start([], os.environ, None).wait()
        return self._mark
