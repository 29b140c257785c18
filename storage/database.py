"""The database of studies, in SQLite or PostgreSQL."""

import shutil
from typing import Any

import optuna
import sqlalchemy as sql

from search_spaces.errors import InputError, TunerError, hint
from storage import schema
from storage.address import database_address
from storage.connection import close_to_others, connect, connect_to_read, explain, transact
from storage.home import Home
from storage.lease import Lease
from storage.records import StudyRecord
from storage.schema import LEASES, RECORD_KEY, STUDIES, STUDY_ATTRIBUTES, TRIAL_INDEX, TRIALS
from storage.settings import cache_limit_bytes, interference_limit, storage_wait_seconds
from storage.stored_study import StoredStudy, dump_study

_OURS = sql.and_(STUDY_ATTRIBUTES.c.study_id == STUDIES.c.study_id, STUDY_ATTRIBUTES.c.key == RECORD_KEY)


class Database:
    def __init__(self, home: Home, url: str | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._home, self.address = home, database_address(home, url)
        try:
            self._engine = _open(self.address)
        except (sql.exc.SQLAlchemyError, optuna.exceptions.OptunaError, OSError, RuntimeError) as error:
            raise InputError(explain(self.address, error, "open")) from None
        close_to_others(self.address)

    def names(self) -> list[str]:
        """Returns the names of the studies, oldest first."""
        return [
            row[0] for row in self._rows(sql.select(STUDIES.c.study_name).where(_OURS).order_by(STUDIES.c.study_id))
        ]

    def open(self, name: str) -> StoredStudy:
        rows = self._rows(_study_ids(name).where(_OURS)) if name.isprintable() else []
        if not rows:
            raise InputError(f"there is no study {name!r}; {hint(name, self.names())}")
        return StoredStudy(self._engine, self._home, rows[0].study_id, name)

    def check_free(self, name: str) -> None:
        if self._rows(_study_ids(name)):
            raise InputError(f"a study named {name} exists: go on with `tuner resume {name}`, or give another name")

    def create(self, record: StudyRecord) -> StoredStudy:
        # A bad setting is refused before the study takes its name.
        cache_limit_bytes(), storage_wait_seconds(), interference_limit()

        def insert(connection: sql.Connection) -> None:
            study = connection.scalar(STUDIES.insert().values(study_name=record.name).returning(STUDIES.c.study_id))
            connection.execute(schema.DIRECTIONS.insert().values(study_id=study, objective=0, direction="MAXIMIZE"))
            connection.execute(
                STUDY_ATTRIBUTES.insert().values(study_id=study, key=RECORD_KEY, value_json=dump_study(record))
            )
            connection.execute(LEASES.insert().values(study=record.id, token="", spent_seconds=0))

        try:
            transact(self._engine, insert)
        except TunerError:
            self.check_free(record.name)
            raise
        return self.open(record.name)

    def lease(self, name: str) -> Lease | None:
        """Finds a study's lease without parsing its record, which may be damaged. None if the study's id is lost."""
        in_record = STUDY_ATTRIBUTES.c.value_json.contains(sql.literal('"id": "') + LEASES.c.study + '"')
        for ids in (
            sql.select(LEASES.c.study).where(STUDIES.c.study_name == name, _OURS, in_record),
            sql.select(TRIAL_INDEX.c.study).where(TRIAL_INDEX.c.trial_id.in_(_trial_ids(name))),
        ):
            if rows := self._rows(sql.select(LEASES.c.study).where(LEASES.c.study.in_(ids.correlate(None)))):
                return Lease(self._engine, rows[0].study, self._home)
        return None

    def delete(self, name: str) -> None:
        """Deletes a study, even a damaged one, unless it is running. Its memory observations stay."""
        lease = self.lease(name)

        def remove(connection: sql.Connection) -> None:
            for table in (TRIAL_INDEX, *schema.OPTUNA_TABLES):
                column, ids = (
                    ("study_id", _study_ids(name)) if "study_id" in table.c else ("trial_id", _trial_ids(name))
                )
                connection.execute(table.delete().where(table.c[column].in_(ids.correlate(None))))
            if lease:
                connection.execute(LEASES.delete().where(LEASES.c.study == lease.study_id))

        if not lease:
            transact(self._engine, remove)
            return
        with lease:
            lease.patience.seconds = 0  # the user is waiting for an answer
            lease.write(remove)
        for folder in (self._home.logs(lease.study_id), self._home.journals(lease.study_id)):
            shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        """Closes the connections without waiting for garbage collection."""
        self._engine.dispose()

    def _rows(self, select: sql.Executable) -> list[Any]:
        return transact(self._engine, lambda connection: list(connection.execute(select)))


def _study_ids(name: str) -> sql.Select[Any]:
    return sql.select(STUDIES.c.study_id).where(STUDIES.c.study_name == name)


def _trial_ids(name: str) -> sql.Select[Any]:
    return sql.select(TRIALS.c.trial_id).where(TRIALS.c.study_id.in_(_study_ids(name)))


def _open(address: sql.URL) -> sql.Engine:
    engine = connect(address)
    try:
        if schema.is_complete(engine):
            return engine
    except sql.exc.OperationalError:
        if (reader := connect_to_read(address)) and schema.is_complete(reader):
            return reader
        raise
    schema.create_tables(engine)
    return engine
