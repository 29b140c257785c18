"""Transactions that wait out a database outage, or fail with one clear message."""

import contextlib
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql

from search_spaces.errors import InputError, TunerError
from search_spaces.privacy.masking import mask
from search_spaces.privacy.private_files import FILE_MODE, make_private
from search_spaces.units import MIB, format_duration
from storage.address import describe

Result = TypeVar("Result")
_BUSY_SECONDS, _LONGEST_PAUSE_SECONDS = 30, 2
_TRANSIENT = (sql.exc.OperationalError, sql.exc.InterfaceError, sql.exc.InternalError)
_log = logging.getLogger(__name__)


class DatabaseError(TunerError, sql.exc.SQLAlchemyError):
    """The database is unreachable, damaged, read-only or full."""


@dataclass
class Patience:
    """How long to wait for an unreachable database. All transactions that meet one outage share the wait."""

    seconds: float = 0
    advice: str = ""  # added to the error message when the wait runs out
    away_since: float | None = None


def connect(address: sql.URL) -> sql.Engine:
    if address.get_backend_name() == "sqlite":
        # SQLite would make the file readable by all. It gives its side files the mode of this one.
        with contextlib.suppress(OSError):
            os.close(os.open(os.path.realpath(str(address.database)), os.O_CREAT | os.O_EXCL, FILE_MODE))
        return sql.create_engine(address, connect_args={"timeout": _BUSY_SECONDS})
    try:
        engine = sql.create_engine(address, pool_pre_ping=True)
    except ImportError as error:
        raise InputError("PostgreSQL needs psycopg: pip install 'psycopg[binary]'") from error
    sql.event.listen(engine, "connect", _limit_transactions)
    return engine


def close_to_others(address: sql.URL) -> None:
    """Makes a SQLite database private, with its side files. It holds users' prompts."""
    if address.get_backend_name() == "sqlite":
        file = os.path.realpath(str(address.database))
        for ending in ("", "-wal", "-shm", "-journal", ".lock"):
            make_private(Path(file + ending))


def _limit_transactions(connection: Any, _: object) -> None:
    """A host that vanishes in the middle of a write must not keep its study's rows locked."""
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_BUSY_SECONDS}s'")
    connection.commit()


def connect_to_read(address: sql.URL) -> sql.Engine | None:
    """Opens SQLite on a full or read-only disk, where it cannot make its side files. No writes may be pending."""
    path = Path(address.database or "")
    pending = path.with_name(f"{path.name}-wal")
    with contextlib.suppress(OSError):
        if (
            address.get_backend_name() == "sqlite"
            and path.is_file()
            and not (pending.exists() and pending.stat().st_size)
        ):
            uri = f"{path.as_uri()}?immutable=1"
            return sql.create_engine(address, creator=lambda: sqlite3.connect(uri, uri=True), poolclass=sql.NullPool)
    return None


def with_patience(engine: sql.Engine, patience: Patience) -> sql.Engine:
    return engine.execution_options(patience=patience)


def transact(engine: sql.Engine, work: Callable[[sql.Connection], Result], *, wait: bool = True) -> Result:
    """`work` may be repeated, even after a commit that took effect but was not acknowledged."""
    patience = (engine.get_execution_options().get("patience") if wait else None) or Patience()
    while True:
        try:
            with engine.begin() as connection:
                result = work(connection)
        except sql.exc.DBAPIError as error:
            _pause_or_give_up(patience, explain(engine.url, error), is_transient=isinstance(error, _TRANSIENT))
            continue
        if patience.away_since is not None and patience.seconds:
            _log.warning("tuner: the database is back")
        patience.away_since = None
        return result


def _pause_or_give_up(patience: Patience, problem: str, *, is_transient: bool) -> None:
    if patience.away_since is None:
        patience.away_since = time.monotonic()
        if is_transient and patience.seconds:
            _log.warning("tuner: %s; trying again for %s", problem, format_duration(patience.seconds))
    waited = time.monotonic() - patience.away_since
    if not is_transient or waited >= patience.seconds:
        patience.seconds = 0  # the writes that record this failure must not wait again
        raise DatabaseError(f"{problem}. {patience.advice}" if patience.advice else problem) from None
    time.sleep(min(0.05 + waited / 2, _LONGEST_PAUSE_SECONDS, patience.seconds - waited))


def explain(address: sql.URL, error: BaseException, verb: str = "use") -> str:
    while (inner := getattr(error, "orig", None) or error.__cause__) is not None:
        error = inner
    cause = " ".join((str(error).strip() or type(error).__name__).splitlines()[0].split())
    with contextlib.suppress(OSError):
        if address.get_backend_name() == "sqlite" and shutil.disk_usage(Path(address.database or "").parent).free < MIB:
            cause = "its disk is full (`tuner cache --prune` frees space)"
    return mask(f"cannot {verb} the database {describe(address)}: {cause}")
