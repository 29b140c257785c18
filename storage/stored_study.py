"""One study in the database. Each record is written in one transaction, so it is stored whole or not at all."""

import json
import shlex
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sqlalchemy as sql

from compile_backends.base.outcome import Outcome
from search_spaces.errors import InputError
from search_spaces.knobs import Config
from search_spaces.privacy.masking import mask
from search_spaces.space import Space
from storage import migration, trial_rows
from storage.connection import Result, transact
from storage.home import DamagedRecordError, Home
from storage.lease import Lease, LeaseError
from storage.optuna_trials import as_optuna_trial
from storage.records import FORMAT_VERSION, Confirmation, StudyRecord
from storage.schema import RECORD_KEY, STUDY_ATTRIBUTES
from storage.trial_rows import TrialRows
from storage.trials import Trial

_Migrated = list[Trial] | None  # the trials of a study that is stored in an older format


class StoredStudy:
    """Anyone may read a study. Only the holder of its lease may write to it.

    One in an older format is migrated in memory as it is read, and in the database by the first write.
    """

    def __init__(self, engine: sql.Engine, home: Home, optuna_id: int, name: str) -> None:
        self._name = name
        self._optuna_id = optuna_id
        self._is_ours = sql.and_(STUDY_ATTRIBUTES.c.study_id == optuna_id, STUDY_ATTRIBUTES.c.key == RECORD_KEY)
        self.record, self._migrated = transact(engine, self._load)
        self.lease = Lease(engine, self.record.id, home)
        self.engine = self.lease.engine

    @property
    def state(self) -> str:
        if self.lease.holder:
            return "running"
        return "failed" if self.record.failure else "finished" if self.record.ending else "interrupted"

    def trials(self, numbers: Collection[int] | None = None) -> list[Trial]:
        """Those of these numbers that the study has, or all."""
        if self._migrated is not None:
            return [trial for trial in self._migrated if numbers is None or trial.number in numbers]
        return [trial_rows.load(*row) for row in self.read(lambda rows: rows.texts(numbers)).items()]

    def confirmation(self) -> Confirmation | None:
        """The stored one, unless the study has had more trials since."""
        stored = self.record.confirmation
        return stored if stored and stored.trials == self.read(TrialRows.count) else None

    def leader(self) -> int | None:
        """The number of the best trial, found without reading the others."""
        if confirmation := self.confirmation():
            return confirmation.winner
        if (sized := self.record.sized_fleet) and self.record.ending and sized.trials == self.read(TrialRows.count):
            return sized.trial
        return next(iter(self.read(lambda rows: rows.ranked(Outcome.OK, 1))), None)

    def read(self, query: Callable[[TrialRows], Result]) -> Result:
        return transact(self.engine, lambda connection: query(TrialRows(connection, self.record.id)))

    def reload(self) -> None:
        self.record, self._migrated = transact(self.engine, self._load)

    def update(self, **fields: object) -> None:
        if isinstance(failure := fields.get("failure"), str):
            fields["failure"] = mask(failure)

        def merge(rows: TrialRows) -> StudyRecord:
            # Read again: another driver may have written between opening the study and taking the lease.
            return self._store(rows, self._load(rows.connection)[0].updated(**fields))

        if isinstance(confirmation := fields.get("confirmation"), Confirmation):
            self.record = self._write_result("confirmation", {"confirmation": confirmation.model_dump()}, merge)
        else:
            self.record = self._write(merge)

    def replace(self, record: StudyRecord, trials: Sequence[Trial], space: Space) -> None:
        """Writes the record and these trials in one transaction, so that the study is wholly old or wholly new."""

        def write(rows: TrialRows) -> StudyRecord:
            count = rows.count()
            for trial in trials:
                mirrored = as_optuna_trial(trial.config, space)
                if trial.number >= count:
                    rows.insert(self._optuna_id, trial, mirrored)
                rows.replace(trial, mirrored)
            return self._store(rows, record)

        self.record = self._write(write)

    def add_trial(self, config: Config, space: Space) -> Trial:
        record: Trial | None = None

        def add(rows: TrialRows) -> Trial:
            nonlocal record
            count = rows.count()
            if record is None or record.number == count:  # otherwise an unacknowledged commit has added it
                record = Trial(number=count, config=dict(config))
                rows.insert(self._optuna_id, record, as_optuna_trial(config, space))
            return record

        return self._write(add)

    def save_trial(self, trial: Trial) -> None:
        entry = {"number": trial.number, "trial": trial_rows.dump(trial)}
        self._write_result(f"trial {trial.number}", entry, lambda rows: rows.save(trial))

    def repair(self) -> None:
        """Stores the results that earlier drivers on this machine left in their journals."""
        for entry in self.lease.journal.inherit():
            if entry.get("updates", 0) != len(self.record.updates):  # it belongs to another definition
                continue
            if migration.is_old_entry(entry):
                for trial in migration.journalled_trials(entry, self.record, self.trials()):
                    self._take_in(trial)
            elif "trial" in entry:
                self._take_in(trial_rows.load(entry["number"], entry["trial"]))
            else:
                kept, stored = Confirmation.model_validate(entry["confirmation"]), self.record.confirmation
                if not stored or stored.trials < kept.trials:
                    self.update(confirmation=kept)

    def _take_in(self, kept: Trial) -> None:
        for stored in self.trials([kept.number]):
            old, new = ([each.started_at for each in trial.measurements] for trial in (stored, kept))
            if new != old and new[: len(old)] == old:  # otherwise it has been stored, or redone
                self.save_trial(kept)

    def _load(self, connection: sql.Connection) -> tuple[StudyRecord, _Migrated]:
        select = sql.select(STUDY_ATTRIBUTES.c.value_json).where(self._is_ours)
        try:
            stored = json.loads(text := connection.scalar(select))
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"the study {self._name} was written by a newer tuner; upgrade to open it")
            if stored["format_version"] == FORMAT_VERSION:
                return StudyRecord.model_validate(stored), None
            texts = TrialRows(connection, stored["id"]).texts()
            if connection.scalar(select) != text:  # a driver may have migrated it between the two reads
                return self._load(connection)
            return migration.migrate(stored, [json.loads(each) for each in texts.values()])
        except (ValueError, TypeError, LookupError) as error:
            advice = f"`tuner delete {shlex.quote(self._name)}` removes it"
            raise DamagedRecordError(f"the record of the study {self._name} is damaged; {advice}") from error

    def _migrate(self, rows: TrialRows) -> None:
        record, trials = self._load(rows.connection)
        if trials is not None:
            for trial in trials:
                rows.save(trial)
            self._store(rows, record)

    def _store(self, rows: TrialRows, record: StudyRecord) -> StudyRecord:
        rows.connection.execute(STUDY_ATTRIBUTES.update().where(self._is_ours).values(value_json=dump_study(record)))
        return record

    def _write_result(self, key: str, entry: dict[str, Any], work: Callable[[TrialRows], Result]) -> Result:
        """Writes a result to the journal first, so that neither an outage nor a signal can lose it."""
        self.lease.journal.keep(key, entry | {"format_version": FORMAT_VERSION, "updates": len(self.record.updates)})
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
        if self._migrated is not None:
            self.lease.write(lambda connection: self._migrate(TrialRows(connection, self.record.id)))
            self._migrated = None
        return self.lease.write(lambda connection: work(TrialRows(connection, self.record.id)))


def dump_study(record: StudyRecord) -> str:
    return json.dumps(record.model_dump(mode="json"))
