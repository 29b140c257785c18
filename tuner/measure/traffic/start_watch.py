"""Decides how long to wait for a server to start. A big model can take over half an hour, and a hung one for ever."""

from collections.abc import Callable

from tuner.measure.traffic.request import TIMED_OUT, RunError, TrafficRequest
from tuner.measure.traffic.server_process import Activity

_SAMPLE_SECONDS = 10
_IDLE_SECONDS = 10 * 60  # without any sign of work
_SPINNING_SECONDS = 45 * 60  # with CPU work alone, which a deadlock between devices shows too
_BUSY_SHARE = 0.1  # of a core. Answering our polls takes less
_GROWTH_BYTES = 16 << 20


class StartWatch:
    """Times are seconds since the server was started."""

    def __init__(self, request: TrafficRequest, sample: Callable[[], Activity]) -> None:
        self._request = request
        self._sample = sample
        self._previous = self._at_progress = Activity()
        self._sampled_at = self._worked_at = self._progressed_at = 0.0

    def check(self, now: float, waiting_for: str) -> None:
        """Raises RunError once the start is to be given up."""
        if now - self._sampled_at >= _SAMPLE_SECONDS:
            self._note(now, self._sample())
        if verdict := self._verdict(now):
            raise RunError(f"the server was not ready {verdict}: {waiting_for}", TIMED_OUT)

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

    def _verdict(self, now: float) -> str | None:
        if now > self._request.start_timeout:
            return f"within {self._request.start_timeout:g} s (`timeouts.start`)"
        if not self._request.start_must_progress:
            return None
        if now - self._worked_at > _IDLE_SECONDS:
            return f"after {_IDLE_SECONDS // 60} idle minutes"
        if now - self._progressed_at > _SPINNING_SECONDS:
            return f"after {_SPINNING_SECONDS // 60} minutes of CPU work without output or new memory"
        return None
