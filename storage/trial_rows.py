"""The rows of one study's trials. Writing a trial costs the same however many the study has."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sql
from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial

from compile_backends.base.outcome import Outcome
from search_spaces.privacy.masking import mask
from storage.home import DamagedRecordError
from storage.optuna_trials import value_of
from storage.records import TrialRecord
from storage.schema import (
    RECORD_KEY,
    TRIAL_ATTRIBUTES,
    TRIAL_CONSTRAINTS,
    TRIAL_INDEX,
    TRIAL_PARAMETERS,
    TRIAL_VALUES,
    TRIALS,
)

UNFINISHED = (Outcome.RUNNING, Outcome.COMPILED, Outcome.ENVIRONMENT)  # a resume redoes these trials
_INDEX = TRIAL_INDEX.c


@dataclass(frozen=True)
class TrialRows:
    connection: sql.Connection
    study: str  # the id in the study's record

    def all(self) -> list[TrialRecord]:
        return self._read(self._select().order_by(_INDEX.number))

    def one(self, number: int) -> TrialRecord | None:
        return next(iter(self._read(self._select().where(_INDEX.number == number))), None)

    def ranked(self, outcome: Outcome, limit: int | None = None) -> list[TrialRecord]:
        """Returns the trials with this outcome, fastest first."""
        select = self._select().where(_INDEX.outcome == outcome.value)
        return self._read(select.order_by(_INDEX.value.desc(), _INDEX.number).limit(limit))

    def count(self) -> int:
        last = self.connection.scalar(sql.select(sql.func.max(_INDEX.number)).where(_INDEX.study == self.study))
        return 0 if last is None else int(last) + 1

    def count_spent(self) -> int:
        return self.connection.scalar(sql.select(sql.func.count()).where(_INDEX.study == self.study, _INDEX.spent)) or 0

    def insert(self, optuna_study: int, record: TrialRecord, trial: FrozenTrial) -> None:
        row = {"study_id": optuna_study, "number": record.number, "state": "RUNNING", "datetime_start": _now()}
        trial_id = self.connection.execute(TRIALS.insert().returning(TRIALS.c.trial_id), row).scalar_one()
        self._add_parameters(trial_id, trial)
        self._add(TRIAL_ATTRIBUTES, trial_id, [{"key": RECORD_KEY, "value_json": dump(record)}])
        self.index(trial_id, record)

    def replace(self, record: TrialRecord, trial: FrozenTrial) -> None:
        """Saves a trial under another space. Optuna's tools need each knob to have the same choices in all trials."""
        trial_id = self.save(record)
        self.connection.execute(TRIAL_PARAMETERS.delete().where(TRIAL_PARAMETERS.c.trial_id == trial_id))
        self._add_parameters(trial_id, trial)

    def _add_parameters(self, trial_id: int, trial: FrozenTrial) -> None:
        parameters = [
            {
                "param_name": name,
                "param_value": distribution.to_internal_repr(trial.params[name]),
                "distribution_json": distribution_to_json(distribution),
            }
            for name, distribution in trial.distributions.items()
        ]
        self._add(TRIAL_PARAMETERS, trial_id, parameters)

    def index(self, trial_id: int, record: TrialRecord) -> None:
        self._add(TRIAL_INDEX, trial_id, [{"study": self.study, "number": record.number, **_summary(record)}])

    def save(self, record: TrialRecord) -> int:
        """Returns the id of the trial in Optuna's tables."""
        indexed = TRIAL_INDEX.update().where(_INDEX.study == self.study, _INDEX.number == record.number)
        trial_id = self.connection.execute(indexed.values(_summary(record)).returning(_INDEX.trial_id)).scalar_one()
        ours = TRIAL_ATTRIBUTES.update().where(
            TRIAL_ATTRIBUTES.c.trial_id == trial_id, TRIAL_ATTRIBUTES.c.key == RECORD_KEY
        )
        self.connection.execute(ours.values(value_json=dump(record)))
        self._tell_optuna(trial_id, record)
        return int(trial_id)

    def _tell_optuna(self, trial_id: int, record: TrialRecord) -> None:
        finished = record.outcome not in UNFINISHED
        first_ended = sql.func.coalesce(TRIALS.c.datetime_complete, sql.literal(_now(), sql.DateTime))
        state, ended = ("COMPLETE", first_ended) if finished else ("RUNNING", None)
        self.connection.execute(
            TRIALS.update().where(TRIALS.c.trial_id == trial_id).values(state=state, datetime_complete=ended)
        )
        for table in (TRIAL_VALUES, TRIAL_CONSTRAINTS):
            self.connection.execute(table.delete().where(table.c.trial_id == trial_id))
        if finished:
            self._add(TRIAL_VALUES, trial_id, [{"objective": 0, "value": value_of(record), "value_type": "FINITE"}])
            constraints = [
                {"key": f"constraints:{name}", "value_json": json.dumps(1.0 if math.isnan(over) else over)}
                for name, over in record.constraints.items()
            ]
            self._add(TRIAL_CONSTRAINTS, trial_id, constraints)

    def _add(self, table: sql.TableClause, trial_id: int, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self.connection.execute(table.insert(), [{"trial_id": trial_id, **row} for row in rows])

    def _select(self) -> sql.Select[int, str]:
        ours = sql.and_(TRIAL_ATTRIBUTES.c.trial_id == _INDEX.trial_id, TRIAL_ATTRIBUTES.c.key == RECORD_KEY)
        return sql.select(_INDEX.number, TRIAL_ATTRIBUTES.c.value_json).where(_INDEX.study == self.study, ours)

    def _read(self, select: sql.Select[int, str]) -> list[TrialRecord]:
        return [load(number, text) for number, text in self.connection.execute(select)]


def dump(record: TrialRecord) -> str:
    """Uses `json`, which escapes NUL (PostgreSQL refuses it) and keeps NaN (pydantic would write null)."""
    words = {field: mask(text) for field in ("reason", "advice") if (text := getattr(record, field))}
    return json.dumps(record.model_dump(exclude={"number"}) | words)


def load(number: int, text: str) -> TrialRecord:
    try:
        return TrialRecord.model_validate(json.loads(text) | {"number": number})
    except (ValueError, TypeError) as error:
        raise DamagedRecordError(f"the record of trial {number} is damaged") from error


def _summary(record: TrialRecord) -> dict[str, object]:
    spent = record.spends_budget and record.outcome != Outcome.RUNNING
    return {"outcome": record.outcome.value, "value": value_of(record), "spent": spent}


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
