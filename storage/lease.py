"""A lease lets only one driver write to a study. It also counts the time spent, so that `kill -9` loses none of it."""

import contextlib
import logging
import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, Self

import sqlalchemy as sql

from search_spaces.errors import TunerError
from storage.connection import DatabaseError, Patience, Result, transact, with_patience
from storage.home import Home
from storage.journal import Journal, is_held
from storage.schema import LEASES
from storage.settings import storage_wait_seconds

RENEW_SECONDS, EXPIRY_SECONDS = 2.0, 30.0
_POLL_SECONDS = 0.2
_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
    "postgresql": "CAST(EXTRACT(epoch FROM clock_timestamp()) AS double precision)",
}
_log = logging.getLogger(__name__)


class LeaseError(TunerError):
    """Another driver holds the study, or the study has been deleted."""


class Lease:
    """A `with` block holds the lease. Inside it, transactions on `engine` wait out database outages."""

    def __init__(self, engine: sql.Engine, study_id: str, home: Home) -> None:
        self.patience = Patience()
        self.engine, self.study_id = with_patience(engine, self.patience), study_id
        self._journals = home.journals(study_id)
        self._now = sql.literal_column(_CLOCKS[engine.name], sql.Double)
        self._token = uuid.uuid4().hex
        self.journal = Journal(self._journals, self._token)
        self._origin: float | None = None  # when the study would have started, had it never paused
        self._released, self._interruption = threading.Event(), Interruption()

    @property
    def holder(self) -> str | None:
        return _name(row) if self._lives(row := self._read()) else None

    @property
    def spent_seconds(self) -> float:
        return float(self._read().spent_seconds) if self._origin is None else time.monotonic() - self._origin

    def __enter__(self) -> Self:
        wait_seconds, row = storage_wait_seconds(), self._await_vacancy()
        self._token = uuid.uuid4().hex
        self.journal = Journal(self._journals, self._token)
        self.journal.open()
        claim = self._update(row.token, token=self._token, host=socket.gethostname(), pid=os.getpid(), stopped_by=None)
        unchanged = claim.where(LEASES.c.renewed_at.is_not_distinct_from(row.renewed_at))
        try:
            if not transact(self.engine, lambda connection: connection.execute(unchanged).rowcount):
                raise LeaseError(f"the study is already running, as {_name(self._read())}")
        except TunerError:
            self.journal.close(remove=True)
            raise
        self._origin, self.patience.seconds = time.monotonic() - row.spent_seconds, wait_seconds
        self._released = threading.Event()
        self._interruption.arm()
        threading.Thread(target=self._keep_renewing, args=[self._released], daemon=True).start()
        return self

    def count_from(self, moment: float) -> None:
        """Also counts the time from an earlier reading of `time.monotonic` until now, in which the driver got ready."""
        assert self._origin is not None, "it is held"
        self._origin -= time.monotonic() - moment

    def __exit__(self, *_: object) -> None:
        self._interruption.disarm()
        self._released.set()
        release, released = self._update(self._token, token="", spent_seconds=self.spent_seconds), False
        self._origin, self.patience.seconds = None, 0
        with contextlib.suppress(DatabaseError):  # the unlocked journal then shows that this driver has ended
            released = transact(self.engine, lambda connection: bool(connection.execute(release)))
        self.journal.close(remove=released)

    def write(self, work: Callable[[sql.Connection], Result]) -> Result:
        """Checks the lease and writes in one transaction, so a driver that has lost the lease can write nothing."""

        def checked(connection: sql.Connection) -> Result:
            self._renew(connection)
            return work(connection)

        return transact(self.engine, checked)

    def ask_to_stop(self, who: str) -> None:
        ask = LEASES.update().where(LEASES.c.study == self.study_id, LEASES.c.token != "").values(stopped_by=who)
        transact(self.engine, lambda connection: connection.execute(ask))

    def _renew(self, connection: sql.Connection) -> None:
        origin = self._origin
        if (
            origin is None
            or not connection.execute(self._update(self._token, spent_seconds=time.monotonic() - origin)).rowcount
        ):
            raise LeaseError("another driver has taken over this study, or it has been deleted")

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with contextlib.suppress(TunerError):  # the next write reports it
                if who := transact(self.engine, self._renew_and_listen, wait=False):
                    _log.warning("tuner: stopped by %s", who)
                    self._interruption.send()

    def _renew_and_listen(self, connection: sql.Connection) -> str | None:
        self._renew(connection)
        if who := connection.scalar(sql.select(LEASES.c.stopped_by).where(LEASES.c.study == self.study_id)):
            connection.execute(self._update(self._token, stopped_by=None))
        return str(who) if who else None

    def _await_vacancy(self) -> Any:
        """Returns the lease's row once it is free. A holder on another host is watched until it renews or expires."""
        first = row = self._read()
        announced = False
        while self._lives(row):
            if self._is_seen_alive(row) or row.renewed_at != first.renewed_at:
                raise LeaseError(f"the study is already running, as {_name(row)}")
            if row.silent_seconds > 2 * RENEW_SECONDS and not announced:
                _log.warning("tuner: %s has gone silent; waiting up to %d s for it", _name(row), EXPIRY_SECONDS)
                announced = True
            time.sleep(_POLL_SECONDS)
            row = self._read()
        return row

    def _lives(self, row: Any) -> bool:
        if not row.token:
            return False
        seen = self._is_seen_alive(row)
        return abs(row.silent_seconds) < EXPIRY_SECONDS if seen is None else seen

    def _is_seen_alive(self, row: Any) -> bool | None:
        """Tests the lock on the holder's journal, because its process id means nothing in another container."""
        return is_held(self._journals / row.token) if row.host == socket.gethostname() else None

    def _read(self) -> Any:
        silence = (self._now - LEASES.c.renewed_at).label("silent_seconds")
        select = sql.select(LEASES, silence).where(LEASES.c.study == self.study_id)
        if row := transact(self.engine, lambda connection: connection.execute(select).one_or_none()):
            return row
        raise LeaseError("the study has been deleted")

    def _update(self, held_with: str, **values: object) -> sql.Update:
        update = LEASES.update().where(LEASES.c.study == self.study_id, LEASES.c.token == held_with)
        return update.values(renewed_at=self._now, **values)


def _name(row: Any) -> str:
    return f"process {row.pid} on {row.host}"


# Lets another thread interrupt the main one as Ctrl-C does. It uses SIGUSR1: a background process ignores SIGINT.


class Interruption:
    def __init__(self) -> None:
        self._thread: int | None = None

    def arm(self) -> None:
        """Does nothing outside the main thread, because only that one can be interrupted."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, self._raise)  # never restored, or a late signal would end the process
            self._thread = threading.get_ident()

    def disarm(self) -> None:
        self._thread = None

    def send(self) -> None:
        if thread := self._thread:
            signal.pthread_kill(thread, signal.SIGUSR1)

    def _raise(self, *_: object) -> None:
        if self._thread:
            raise KeyboardInterrupt
