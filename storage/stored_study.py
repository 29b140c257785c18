"""One study in the database. Each record is written in one transaction, so it is stored whole or not at all."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from compile_backends.base.outcome import Outcome
from search_spaces.errors import InputError
from search_spaces.knobs import Config
from search_spaces.privacy.masking import mask
from search_spaces.space import Space
from storage import trial_rows
from storage.connection import Result, transact
from storage.home import DamagedRecordError, Home
from storage.lease import Lease, LeaseError
from storage.optuna_trials import as_optuna_trial
from storage.records import FORMAT_VERSION, Confirmation, StudyRecord, TrialRecord
from storage.schema import RECORD_KEY, STUDY_ATTRIBUTES
from storage.trial_rows import UNFINISHED, TrialRows


@dataclass(frozen=True)
class Overview:
    """A study's state, progress and best trial, found without reading all its trials."""

    record: StudyRecord
    holder: str | None
    trials_spent: int
    best: TrialRecord | None
    is_confirmed: bool  # the best's figures are the medians of its confirmation

    @property
    def state(self) -> str:
        return state_of(self.record, self.holder)


def state_of(record: StudyRecord, holder: str | None) -> str:
    return "running" if holder else "failed" if record.failure else "finished" if record.ending else "interrupted"


class StoredStudy:
    """Anyone may read a study. Only the holder of its lease may write to it."""

    def __init__(self, engine: sql.Engine, home: Home, optuna_id: int, record: StudyRecord) -> None:
        self.record, self._optuna_id = record, optuna_id
        self._is_ours = sql.and_(STUDY_ATTRIBUTES.c.study_id == optuna_id, STUDY_ATTRIBUTES.c.key == RECORD_KEY)
        self.lease = Lease(engine, record.id, home)
        self.engine = self.lease.engine

    def trials(self) -> list[TrialRecord]:
        return self.read(TrialRows.all)

    def overview(self) -> Overview:
        spent, count, best = self.read(lambda rows: (rows.count_spent(), rows.count(), self._best(rows)))
        is_confirmed = bool(self.record.confirmation and self.record.confirmation.trials == count)
        return Overview(self.record, self.lease.holder, spent, best, is_confirmed)

    def read(self, query: Callable[[TrialRows], Result]) -> Result:
        return transact(self.engine, lambda connection: query(TrialRows(connection, self.record.id)))

    def _best(self, rows: TrialRows) -> TrialRecord | None:
        if (confirmation := self.record.confirmation) and confirmation.trials == rows.count():
            winner = None if confirmation.winner is None else rows.one(confirmation.winner)
            return winner and confirmation.standing(winner)
        return next(iter(rows.ranked(Outcome.OK, 1)), None)

    def reload(self) -> None:
        self.record = self.read(self._stored)

    def update(self, **fields: object) -> None:
        if isinstance(failure := fields.get("failure"), str):
            fields["failure"] = mask(failure)

        def merge(rows: TrialRows) -> StudyRecord:
            # Read again: another driver may have written between opening the study and taking the lease.
            return self._store(rows, self._stored(rows).updated(**fields))

        if isinstance(confirmation := fields.get("confirmation"), Confirmation):
            self.record = self._write_result("confirmation", {"confirmation": confirmation.model_dump()}, merge)
        else:
            self.record = self._write(merge)

    def replace(self, record: StudyRecord, trials: Sequence[TrialRecord], space: Space) -> None:
        """Writes the record and these trials in one transaction, so that the study is wholly old or wholly new."""

        def write(rows: TrialRows) -> StudyRecord:
            count = rows.count()
            for trial in trials:
                mirrored = as_optuna_trial(trial, space)
                if trial.number >= count:
                    rows.insert(self._optuna_id, trial, mirrored)
                rows.replace(trial, mirrored)
            return self._store(rows, record)

        self.record = self._write(write)

    def add_trial(self, config: Config, space: Space) -> TrialRecord:
        record: TrialRecord | None = None

        def add(rows: TrialRows) -> TrialRecord:
            nonlocal record
            count = rows.count()
            if record is None or record.number == count:  # otherwise an unacknowledged commit has added it
                record = TrialRecord(number=count, config=dict(config))
                rows.insert(self._optuna_id, record, as_optuna_trial(record, space))
            return record

        return self._write(add)

    def save_trial(self, record: TrialRecord) -> None:
        entry = {"number": record.number, "trial": trial_rows.dump(record)}
        self._write_result(f"trial {record.number}", entry, lambda rows: rows.save(record))

    def repair(self) -> None:
        """Stores the results that earlier drivers on this machine left in their journals."""
        for entry in self.lease.journal.inherit():
            if entry.get("updates", 0) != len(self.record.updates):  # it was judged under another definition
                continue
            if "confirmation" in entry:
                kept, stored = Confirmation.model_validate(entry["confirmation"]), self.record.confirmation
                if not stored or stored.trials < kept.trials:
                    self.update(confirmation=kept)
            else:
                self._take_in(trial_rows.load(entry["number"], entry["trial"]))

    def _take_in(self, kept: TrialRecord) -> None:
        stored = self.read(lambda rows: rows.one(kept.number))
        if stored and stored.outcome in UNFINISHED and stored.config == kept.config:  # otherwise it has been redone
            self.save_trial(kept)

    def _stored(self, rows: TrialRows) -> StudyRecord:
        text = rows.connection.scalar(sql.select(STUDY_ATTRIBUTES.c.value_json).where(self._is_ours))
        return load_study(self.record.name, text)

    def _store(self, rows: TrialRows, record: StudyRecord) -> StudyRecord:
        rows.connection.execute(STUDY_ATTRIBUTES.update().where(self._is_ours).values(value_json=dump_study(record)))
        return record

    def _write_result(self, key: str, entry: dict[str, Any], work: Callable[[TrialRows], Result]) -> Result:
        """Writes a result to the journal first, so that neither an outage nor a signal can lose it."""
        self.lease.journal.keep(key, entry | {"updates": len(self.record.updates)})
        try:
            result = self._write(work)
        except LeaseError:
            self.lease.journal.drop(key)
            raise
        self.lease.journal.drop(key)
        return result

    def _write(self, work: Callable[[TrialRows], Result]) -> Result:
        resume = f"`tuner resume {shlex.quote(self.record.name)}`"
        self.lease.patience.advice = f"Finished trials are kept. Once it works again, run {resume} on this machine"
        return self.lease.write(lambda connection: work(TrialRows(connection, self.record.id)))


def dump_study(record: StudyRecord) -> str:
    return json.dumps(record.model_dump(mode="json"))


def load_study(name: str, text: str) -> StudyRecord:
    try:
        stored = json.loads(text)
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"the study {name} was written by a newer tuner; upgrade to open it")
        return StudyRecord.model_validate({"may_quote_prompts": True} | stored)  # earlier releases lack it
    except (ValueError, TypeError, KeyError) as error:
        advice = f"`tuner delete {shlex.quote(name)}` removes it"
        raise DamagedRecordError(f"the record of the study {name} is damaged; {advice}") from error
