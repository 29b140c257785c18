"""The server's processes. They stay in this process group, so the supervisor can always kill them."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compile_backends.harness import resident_peak_bytes
from tuner.measure.traffic.request import SERVER_DIED, RunError

_GRACE_SECONDS = 3.0  # the time between SIGTERM and SIGKILL
_DYING_SECONDS = 0.5  # a dying server drops its connections a moment before it exits
_SHELL_SIGNALS = 128  # a shell exits with this plus the signal that ended its command


@dataclass(frozen=True)
class Activity:
    """The totals of a server's processes."""

    cpu_seconds: float = 0
    resident_bytes: int = 0
    read_bytes: int = 0
    written_bytes: int = 0  # its output, downloads and compile caches


class ServerProcess:
    def __init__(self, arguments: Sequence[str]) -> None:
        try:
            self._process = subprocess.Popen(arguments)
        except OSError as error:
            raise RunError(f"cannot start {arguments[0]}: {error.strerror}") from None
        self.peak_bytes = 0

    def __enter__(self) -> "ServerProcess":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if isinstance(error, RunError):  # the server's death explains more than the requests that it broke
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_DYING_SECONDS)
                self.check()
        finally:
            usual = signal.signal(signal.SIGTERM, signal.SIG_IGN)  # some servers pass it on to their process group
            self._stop()
            signal.signal(signal.SIGTERM, usual)

    def check(self) -> None:
        """Raises RunError if the server has exited."""
        code = self._process.poll()
        if code is None:
            return
        if code < 0:
            raise RunError(f"the server was ended by a signal: {signal.strsignal(-code)}", _SHELL_SIGNALS - code)
        raise RunError(f"the server exited with code {code}", code if code > _SHELL_SIGNALS else SERVER_DIED)

    def sample_memory(self) -> None:
        """Counts shared pages once. Call it between loads, since reading them is slow enough to disturb one."""
        family = _family(self._process.pid)
        high_water = max(resident_peak_bytes(pid) or 0 for pid in family)
        self.peak_bytes = max(self.peak_bytes, high_water, sum(map(_proportional_bytes, family)))

    def activity(self) -> Activity:
        ticks = pages = read = written = 0
        for pid in _family(self._process.pid):
            with contextlib.suppress(OSError):
                stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                ticks += sum(map(int, stat[11:15]))  # its own time, and that of its children that have ended
                pages += int(stat[21])
                io = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
                read += int(io["rchar"]) + int(io["read_bytes"])  # only the latter has mapped files
                written += int(io["wchar"])
        return Activity(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"), read, written)

    def _stop(self) -> None:
        if self._process.poll() is not None:
            return
        family, deadline = _family(self._process.pid), time.monotonic() + _GRACE_SECONDS
        _send(signal.SIGTERM, family)
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._process.poll() is None:
            print("The server did not stop at SIGTERM, so it is being killed.", flush=True)
        _send(signal.SIGKILL, family[1:])
        self._process.kill()
        self._process.wait()


def _send(number: int, family: Sequence[int]) -> None:
    for pid in family:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _family(pid: int) -> list[int]:
    """This process, then its descendants."""
    children: list[str] = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            children += (thread / "children").read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]


def _proportional_bytes(pid: int) -> int:
    """Resident memory, with each shared page divided among the processes that share it."""
    try:
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024
    except (OSError, IndexError):
        return 0
