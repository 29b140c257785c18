"""The tables: Optuna's, so that its tools can read a study, and three of our own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
import sqlalchemy as sql

from storage.file_lock import temporary_lock

RECORD_KEY = "tuner"  # the user attribute of a study or a trial that holds our record
_SCHEMA_LOCK = 0x74756E6572


def _optuna_table(name: str, columns: str, *times: str) -> sql.TableClause:
    return sql.table(name, *map(sql.column, columns.split()), *(sql.column(time, sql.DateTime) for time in times))


# Optuna creates these tables. We write them directly, because its calls commit piece by piece, outside our lease.
STUDIES = _optuna_table("studies", "study_id study_name")
DIRECTIONS = _optuna_table("study_directions", "study_id objective direction")
STUDY_ATTRIBUTES = _optuna_table("study_user_attributes", "study_id key value_json")
TRIALS = _optuna_table("trials", "trial_id study_id number state", "datetime_start", "datetime_complete")
TRIAL_ATTRIBUTES = _optuna_table("trial_user_attributes", "trial_id key value_json")
TRIAL_CONSTRAINTS = _optuna_table("trial_system_attributes", "trial_id key value_json")
TRIAL_PARAMETERS = _optuna_table("trial_params", "trial_id param_name param_value distribution_json")
TRIAL_VALUES = _optuna_table("trial_values", "trial_id objective value value_type")
# A table comes before those that it refers to, which is the order for deleting.
OPTUNA_TABLES = (
    _optuna_table("trial_heartbeats", "trial_id"),
    _optuna_table("trial_intermediate_values", "trial_id"),
    _optuna_table("study_system_attributes", "study_id"),
    *(TRIAL_ATTRIBUTES, TRIAL_CONSTRAINTS, TRIAL_PARAMETERS, TRIAL_VALUES, TRIALS),
    *(STUDY_ATTRIBUTES, DIRECTIONS, STUDIES),
)

_OURS = sql.MetaData()

LEASES = sql.Table(
    "tuner_leases",
    _OURS,
    sql.Column("study", sql.String(32), primary_key=True),
    sql.Column("token", sql.String(32), nullable=False),  # empty while no driver holds the lease
    sql.Column("host", sql.String(255)),
    sql.Column("pid", sql.Integer),
    sql.Column("renewed_at", sql.Double),  # by the database's clock
    sql.Column("spent_seconds", sql.Double, nullable=False),
    sql.Column("stopped_by", sql.Text),  # who asks the holder to stop
)

OBSERVATIONS = sql.Table(
    "tuner_memory_observations",
    _OURS,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("device", sql.String(255), nullable=False, index=True),
    sql.Column("backend", sql.String(255), nullable=False),
    sql.Column("versions", sql.Text, nullable=False),
    sql.Column("observation", sql.Text, nullable=False),
)

# An index for finding, counting and ranking trials without reading their records.
TRIAL_INDEX = sql.Table(
    "tuner_trials",
    _OURS,
    sql.Column("study", sql.String(32), primary_key=True),
    sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("trial_id", sql.Integer, nullable=False),
    sql.Column("outcome", sql.String(32), nullable=False),
    sql.Column("value", sql.Double, nullable=False),
    sql.Column("spent", sql.Boolean, nullable=False),  # the trial has ended, and counts against the budget
    sql.Index("tuner_trials_by_rank", "study", "outcome", "value"),
)


def is_complete(engine: sql.Engine) -> bool:
    return set(sql.inspect(engine).get_table_names()) >= _OURS.tables.keys()


def create_tables(engine: sql.Engine) -> None:
    """Ours come last and in one transaction, so a database that has them is complete."""
    with _alone(engine) as connection:
        optuna.storages.RDBStorage(engine.url.render_as_string(hide_password=False)).engine.dispose()
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # so that a reader never blocks the driver
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        _OURS.create_all(connection)


@contextmanager
def _alone(engine: sql.Engine) -> Iterator[sql.Connection]:
    """Holds a lock, so that two commands that find an empty database do not both create the tables."""
    if engine.name == "sqlite":
        with temporary_lock(Path(f"{engine.url.database}.lock")), engine.begin() as connection:
            yield connection
    else:
        with engine.begin() as connection:
            connection.execute(sql.select(sql.func.pg_advisory_xact_lock(sql.literal(_SCHEMA_LOCK, sql.BigInteger))))
            yield connection
