"""Protects a server that is not ours: keeps under a rate, backs off when told to, and stops when the server fails."""

import contextlib
import email.utils
import math
import time
from collections import Counter, deque

from tuner.measure.traffic.call import Fault, exit_code_of
from tuner.measure.traffic.request import REFUSED, TIMED_OUT, RunError

_JITTER = 1.02  # requests may arrive a little closer together than they left
_FIRST_PAUSE = 1.0  # after a 429. It doubles until a request succeeds
_LONGEST_PAUSE = 120.0
_MOST_PAUSES = 5  # in a row
_REGROW_SECONDS = 5.0  # after a 429, one more connection is allowed every so often
_RECENT = 20
_MOST_FAILURES = 4  # among the recent requests
_DEAD_SECONDS = 20.0  # a request that times out has only queued, unless no other has succeeded for this long


class Pacer:
    def __init__(self, max_rate: float | None) -> None:
        self.sent = 0
        self.throttled = 0  # the replies with status 429
        self.has_delayed = False  # whether a request has waited for the rate's sake
        self.is_backing_off = False  # from a 429 until no request is held any more
        self.is_guarding = False  # whether failures stop the load; at first, some forms of request are refused
        # No second has more requests than the rate, rounded up, and no longer time more than its share.
        burst = math.ceil(max_rate or 1)
        self._window = _JITTER * burst / max_rate if max_rate else 0
        self._sent_at = deque([-math.inf] * burst, maxlen=burst)
        self._paused_until = -math.inf
        self._pauses = 0
        self._most_open = math.inf
        self._errors = deque[str | None](maxlen=_RECENT)
        self._succeeded_at = -math.inf

    def next_turn(self, now: float, open_connections: int) -> float:
        """When the next request may go. It is infinite while one must end first."""
        if open_connections >= self._most_open + max(0, now - self._paused_until) // _REGROW_SECONDS:
            return math.inf
        return max(self._sent_at[0] + self._window, self._paused_until)

    def note_sent(self, now: float) -> None:
        self.sent += 1
        self._sent_at.append(now)

    def note_backlog(self, now: float, held: int) -> None:
        if not held and now > self._paused_until + _REGROW_SECONDS:
            self._most_open = math.inf
        self.is_backing_off &= held > 0 or now < self._paused_until
        self.has_delayed |= held > 0 and now < self._sent_at[0] + self._window

    def back_off(self, now: float, retry_after: bytes, others: int) -> None:
        """After a 429 to a request that was sent beside `others`: pauses, and then keeps no more than those open."""
        self.throttled += 1
        self.is_backing_off = True
        is_new = now >= self._paused_until  # else this request was sent before the pause began
        self._pauses += is_new
        self._most_open = max(1, others if is_new else min(others, self._most_open))
        pause = max(_seconds(retry_after), _FIRST_PAUSE * 2 ** (self._pauses - 1))
        if pause > _LONGEST_PAUSE:
            raise RunError(
                f"the server answered 429, too many requests, and asks for a pause of {pause:.0f} s", REFUSED
            )
        if self._pauses > _MOST_PAUSES:
            raise RunError(f"the server still answered 429, too many requests, after {_MOST_PAUSES} pauses", REFUSED)
        self._paused_until = max(self._paused_until, now + pause)

    def note_ended(self, now: float, error: str | None) -> None:
        """Raises RunError if the server has started to fail."""
        if not error:
            self._succeeded_at = now
            self._pauses = min(self._pauses, int(now < self._paused_until))
        if not self.is_guarding:
            return
        if error == Fault.TIMED_OUT:
            if now - self._succeeded_at > _DEAD_SECONDS:
                raise RunError("the server no longer answers, so the load was stopped", TIMED_OUT)
            return
        self._errors.append(error)
        if (errors := Counter(filter(None, self._errors))).total() > _MOST_FAILURES:
            commonest = errors.most_common(1)[0][0]
            failed = f"{errors.total()} of the last {len(self._errors)} requests failed, most with {commonest}"
            raise RunError(f"the server started to fail, so the load was stopped: {failed}", exit_code_of(commonest))


def _seconds(retry_after: bytes) -> float:
    """The header has seconds or a date. Anything else counts as 0."""
    text = retry_after.decode(errors="replace")
    with contextlib.suppress(ValueError):
        return seconds if (seconds := float(text)) > 0 else 0
    with contextlib.suppress(ValueError, OverflowError):
        return email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    return 0
