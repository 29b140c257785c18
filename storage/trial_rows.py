"""The rows of one study's trials. Writing a trial costs the same however many the study has."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sql
from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial

from compile_backends.base.outcome import Outcome
from search_spaces.privacy.masking import mask
from storage.home import DamagedRecordError
from storage.schema import (
    RECORD_KEY,
    TRIAL_ATTRIBUTES,
    TRIAL_CONSTRAINTS,
    TRIAL_INDEX,
    TRIAL_PARAMETERS,
    TRIAL_VALUES,
    TRIALS,
)
from storage.trials import Trial, Verdict

UNFINISHED = (Outcome.RUNNING, Outcome.COMPILED, Outcome.ENVIRONMENT)  # a resume redoes these trials
_INDEX = TRIAL_INDEX.c
_WORDS = ("reason", "evidence", "advice", "correction")  # the fields that may quote a key


@dataclass(frozen=True)
class TrialRows:
    connection: sql.Connection
    study: str  # the id in the study's record

    def texts(self, numbers: Collection[int] | None = None) -> dict[int, str]:
        """The stored JSON of these trials or of all, in their order."""
        ours = sql.and_(TRIAL_ATTRIBUTES.c.trial_id == _INDEX.trial_id, TRIAL_ATTRIBUTES.c.key == RECORD_KEY)
        select = sql.select(_INDEX.number, TRIAL_ATTRIBUTES.c.value_json).where(_INDEX.study == self.study, ours)
        if numbers is not None:
            select = select.where(_INDEX.number.in_(numbers))
        return dict(self.connection.execute(select.order_by(_INDEX.number)).all())

    def ranked(self, outcome: Outcome, limit: int | None = None) -> list[int]:
        """The numbers of the trials that last had this outcome, fastest first."""
        select = sql.select(_INDEX.number).where(_INDEX.study == self.study, _INDEX.outcome == outcome.value)
        return list(self.connection.scalars(select.order_by(_INDEX.value.desc(), _INDEX.number).limit(limit)))

    def count(self) -> int:
        last = self.connection.scalar(sql.select(sql.func.max(_INDEX.number)).where(_INDEX.study == self.study))
        return 0 if last is None else int(last) + 1

    def count_spent(self) -> int:
        return self.connection.scalar(sql.select(sql.func.count()).where(_INDEX.study == self.study, _INDEX.spent)) or 0

    def insert(self, optuna_study: int, record: Trial, trial: FrozenTrial) -> None:
        row = {"study_id": optuna_study, "number": record.number, "state": "RUNNING", "datetime_start": _now()}
        trial_id = self.connection.execute(TRIALS.insert().returning(TRIALS.c.trial_id), row).scalar_one()
        self._add_parameters(trial_id, trial)
        self._add(TRIAL_ATTRIBUTES, trial_id, [{"key": RECORD_KEY, "value_json": dump(record)}])
        self._add(TRIAL_INDEX, trial_id, [{"study": self.study, "number": record.number, **_summary(record)}])

    def replace(self, record: Trial, trial: FrozenTrial) -> None:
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

    def save(self, record: Trial) -> int:
        """Returns the id of the trial in Optuna's tables."""
        indexed = TRIAL_INDEX.update().where(_INDEX.study == self.study, _INDEX.number == record.number)
        trial_id = self.connection.execute(indexed.values(_summary(record)).returning(_INDEX.trial_id)).scalar_one()
        ours = TRIAL_ATTRIBUTES.update().where(
            TRIAL_ATTRIBUTES.c.trial_id == trial_id, TRIAL_ATTRIBUTES.c.key == RECORD_KEY
        )
        self.connection.execute(ours.values(value_json=dump(record)))
        self._tell_optuna(trial_id, record.last_verdict)
        return int(trial_id)

    def _tell_optuna(self, trial_id: int, verdict: Verdict) -> None:
        finished = verdict.outcome not in UNFINISHED
        first_ended = sql.func.coalesce(TRIALS.c.datetime_complete, sql.literal(_now(), sql.DateTime))
        state, ended = ("COMPLETE", first_ended) if finished else ("RUNNING", None)
        self.connection.execute(
            TRIALS.update().where(TRIALS.c.trial_id == trial_id).values(state=state, datetime_complete=ended)
        )
        for table in (TRIAL_VALUES, TRIAL_CONSTRAINTS):
            self.connection.execute(table.delete().where(table.c.trial_id == trial_id))
        if finished:
            self._add(TRIAL_VALUES, trial_id, [{"objective": 0, "value": verdict.value, "value_type": "FINITE"}])
            constraints = [
                {"key": f"constraints:{name}", "value_json": json.dumps(1.0 if math.isnan(over) else over)}
                for name, over in verdict.constraints.items()
            ]
            self._add(TRIAL_CONSTRAINTS, trial_id, constraints)

    def _add(self, table: sql.TableClause, trial_id: int, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self.connection.execute(table.insert(), [{"trial_id": trial_id, **row} for row in rows])


def dump(trial: Trial) -> str:
    """Uses `json`, which escapes NUL (PostgreSQL refuses it) and keeps NaN (pydantic would write null)."""
    stored = trial.model_dump(exclude={"number"}, exclude_defaults=True)
    causes = (each.get(part, {}) for each in stored.get("measurements", ()) for part in ("failure", "refusal"))
    for part in (stored.get("last_verdict", {}), *causes):
        part |= {field: mask(part[field]) for field in _WORDS if part.get(field)}
    return json.dumps(stored)


def load(number: int, text: str) -> Trial:
    try:
        return Trial.model_validate(json.loads(text) | {"number": number})
    except (ValueError, TypeError) as error:
        raise DamagedRecordError(f"the record of trial {number} is damaged") from error


def _summary(trial: Trial) -> dict[str, object]:
    verdict = trial.last_verdict
    spent = trial.spends_budget(verdict) and verdict.outcome != Outcome.RUNNING
    return {"outcome": verdict.outcome.value, "value": verdict.value, "spent": spent}


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
