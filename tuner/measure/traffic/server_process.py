"""The server's processes, and how long to wait for them to start.

They stay in this process group, so the supervisor can always kill them.
"""

import contextlib
import signal
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import psutil

from compile_backends.harness import resident_peak_bytes
from tuner.measure.process_family import ProcessFamily, for_each
from tuner.measure.traffic.request import NOT_ALLOWED, SERVER_FAILED, TIMED_OUT, RunError, TrafficRequest

_GRACE_SECONDS = 3.0  # the time between SIGTERM and SIGKILL
_DYING_SECONDS = 0.5  # a dying server drops its connections a moment before it exits
_SHELL_SIGNALS = 128  # a shell exits with this plus the signal that ended its command
_SAMPLE_SECONDS = 10
_IDLE_SECONDS = 10 * 60  # without any sign of work
_SPINNING_SECONDS = 45 * 60  # with CPU work alone, which a deadlock between devices shows too
_BUSY_SHARE = 0.1  # of a core. Answering our polls takes less
_GROWTH_BYTES = 16 << 20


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
            raise RunError(f"cannot start {arguments[0]}: {error.strerror}", NOT_ALLOWED) from None
        self._family = ProcessFamily(self._process.pid)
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
        raise RunError(f"the server exited with code {code}", code if code > _SHELL_SIGNALS else SERVER_FAILED)

    def sample_memory(self) -> None:
        """Call it between loads, since it is slow enough to disturb one."""
        self._family.refresh()
        high_water = max(resident_peak_bytes(member.pid) or 0 for member in self._family)
        self.peak_bytes = max(self.peak_bytes, high_water, self._family.proportional_bytes())

    def activity(self) -> Activity:
        self._family.refresh()
        times = for_each(self._family, psutil.Process.cpu_times).values()
        memory = for_each(self._family, psutil.Process.memory_info).values()
        try:
            transfers = list(for_each(self._family, psutil.Process.io_counters).values())
        except (AttributeError, ValueError):  # some kernels and sandboxes do not count them
            transfers = []
        return Activity(
            cpu_seconds=sum(each.user + each.system + each.children_user + each.children_system for each in times),
            resident_bytes=sum(each.rss for each in memory),
            read_bytes=sum(each.read_chars + each.read_bytes for each in transfers),  # the latter has mapped files
            written_bytes=sum(each.write_chars for each in transfers),
        )

    def _stop(self) -> None:
        if self._process.poll() is not None:
            return
        self._family.refresh()
        for_each(self._family, psutil.Process.terminate)
        try:
            self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            print("The server did not stop at SIGTERM, so it is being killed.", flush=True)
        for_each(self._family.descendants, psutil.Process.kill)
        self._process.kill()
        self._process.wait()


class StartWatch:
    """Decides how long to wait for a start. A big model can take over half an hour, and a hung server for ever.

    Times are seconds since the server was started.
    """

    def __init__(self, request: TrafficRequest, sample: Callable[[], Activity]) -> None:
        self._request = request
        self._sample = sample
        self._previous = self._at_progress = Activity()
        self._sampled_at = self._worked_at = self._progressed_at = 0.0

    def check(self, now: float, waiting_for: str) -> None:
        """Raises RunError when it is time to give up."""
        if now - self._sampled_at >= _SAMPLE_SECONDS:
            self._note(now, self._sample())
        if reason := self._reason_to_give_up(now):
            raise RunError(f"the server was not ready {reason}: {waiting_for}", TIMED_OUT)

    def _note(self, now: float, activity: Activity) -> None:
        before = self._at_progress
        if (
            activity.written_bytes != before.written_bytes
            or abs(activity.read_bytes - before.read_bytes) > _GROWTH_BYTES
            or activity.resident_bytes > before.resident_bytes + _GROWTH_BYTES
        ):
            self._worked_at = self._progressed_at = now
            self._at_progress = activity
        elif activity.cpu_seconds - self._previous.cpu_seconds > _BUSY_SHARE * (now - self._sampled_at):
            self._worked_at = now
        self._previous = activity
        self._sampled_at = now

    def _reason_to_give_up(self, now: float) -> str | None:
        if now > self._request.start_timeout:
            return f"within {self._request.start_timeout:g} s (`timeouts.start`)"
        if not self._request.start_must_progress:
            return None
        if now - self._worked_at > _IDLE_SECONDS:
            return f"after {_IDLE_SECONDS // 60} idle minutes"
        if now - self._progressed_at > _SPINNING_SECONDS:
            return f"after {_SPINNING_SECONDS // 60} minutes of CPU work without output or new memory"
        return None
