import contextlib
import os
import sqlite3
import threading
from unittest import mock

import pytest
import sqlalchemy as sql

from compile_backends.base.outcome import Outcome
from search_spaces.memory.estimate import ObservedPeak
from storage.connection import DatabaseError
from storage.database import Database
from storage.home import Home
from storage.observations import ObservationLog
from storage.records import Confirmation
from storage.trial_rows import TrialRows
from tests.support.cli import tuner_in_process
from tests.support.postgres import PASSWORD
from tests.support.stored import RECORD, SPACE, add, ended
from tests.support.waiting import wait_until

COMMANDS = [["list"], ["show", "one"], ["stop", "one"], ["delete", "one"], ["cache"], ["resume", "one"]]


@pytest.fixture
def served(postgres, monkeypatch):
    monkeypatch.setenv("TUNER_STORAGE", postgres.new_database())
    return Database(Home.find()).create(RECORD)


@contextlib.contextmanager
def away(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


def test_a_server_that_restarts_is_waited_for(postgres, served, caplog):
    with served.lease:
        trial = ended(served.add_trial({}, SPACE), objective=3.0)
        with away(postgres):
            (saving := threading.Thread(target=served.save_trial, args=[trial])).start()
            wait_until(lambda: "trying again" in caplog.text)
        saving.join()
    assert served.trials() == [trial]
    assert "the database is back" in caplog.text
    assert PASSWORD not in caplog.text


def test_what_was_measured_while_the_server_stayed_away_is_taken_in_later(postgres, served, monkeypatch):
    monkeypatch.setenv("TUNER_STORAGE_WAIT", "100ms")
    confirmation = Confirmation(trials=2, winner=0, throughput=3.0, notes=[], runs=[])
    served.lease.__enter__()
    trials = [ended(served.add_trial({}, SPACE), objective=3.0) for _ in range(2)]
    with away(postgres):
        for trial in trials:
            with pytest.raises(DatabaseError, match=r"postgresql://tuner@.*trials are kept.*tuner resume one"):
                served.save_trial(trial)
        with pytest.raises(DatabaseError):
            served.update(confirmation=confirmation)
        served.lease.__exit__()
        for command in COMMANDS:
            (message,) = tuner_in_process(*command, expect=2).stderr.splitlines()
            assert "cannot open the database" in message
            assert PASSWORD not in message
    with (again := Database(Home.find()).open("one")).lease:
        again.repair()
    assert (again.trials(), again.record.confirmation) == (trials, confirmation)
    assert not Home.find().journals("first").exists()


def test_a_signal_in_the_middle_of_a_write_loses_nothing_and_a_redone_trial_stands(database):
    with (study := database.open("one")).lease, mock.patch.object(TrialRows, "save", side_effect=KeyboardInterrupt):
        kept = [ended(study.add_trial({}, SPACE), objective=1.0) for _ in range(2)]
        for trial in kept:
            with pytest.raises(KeyboardInterrupt):
                study.save_trial(trial)
    with (again := database.open("one")).lease:
        again.save_trial(redone := ended(again.trials()[1], objective=2.0))
        again.repair()
    assert again.trials() == [kept[0], redone]


@pytest.mark.parametrize("takes_effect", [True, False])
def test_a_commit_that_seems_to_fail_doubles_nothing(database, takes_effect, monkeypatch):
    monkeypatch.setattr("storage.lease.RENEW_SECONDS", 1000)
    study, observation, commits = database.open("one"), ObservedPeak("model", {}, [], 1, False), []
    dialect, log = study.engine.dialect, ObservationLog(study.engine, "h100", "any")

    def every_other_fails(connection):
        commits.append(fails := len(commits) % 2 == 0)
        connection.commit() if takes_effect or not fails else connection.rollback()
        if fails:
            raise dialect.loaded_dbapi.OperationalError("connection lost")

    with study.lease, mock.patch.object(dialect, "do_commit", every_other_fails):
        trials = [add(study, objective=1.0), add(study, objective=2.0)]
        log.add({}, observation)
    assert (study.trials(), [trial.number for trial in trials], log.read()) == (trials, [0, 1], [observation])


def test_a_full_database_loses_nothing(monkeypatch):
    monkeypatch.setenv("TUNER_STORAGE_WAIT", "50ms")
    with (study := Database(Home.find()).create(RECORD)).lease:
        trial = ended(study.add_trial({}, SPACE), reason="long " * 10_000)
        sql.event.listen(study.engine, "begin", lambda c: c.connection.execute("PRAGMA max_page_count=1"))
        with pytest.raises(DatabaseError, match="disk is full"):
            study.save_trial(trial)
    with (again := Database(Home.find()).open("one")).lease:
        again.repair()
    assert again.trials() == [trial]


def test_a_read_only_server_can_be_read(served, monkeypatch):
    monkeypatch.setenv("TUNER_STORAGE", f"{os.environ['TUNER_STORAGE']}%20-cdefault_transaction_read_only%3Don")
    assert "ada@lab" in tuner_in_process("list").stdout
    assert "read-only" in tuner_in_process("delete", "one", expect=1).stderr


def test_sqlite_can_be_read_where_it_can_make_no_files(home):
    (database := Database(Home.find())).create(RECORD)
    database.close()
    (home / "studies.db-shm").symlink_to(home / "absent" / "shm")  # permissions would not stop root
    assert "ada@lab" in tuner_in_process("list").stdout
    assert "cannot use the database" in tuner_in_process("delete", "one", expect=1).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_a_damaged_database_is_named_and_left_alone(command):
    (path := Home.find().database).write_text("not a database" * 100)
    assert f"cannot open the database {path}: file is not" in tuner_in_process(*command, expect=2).stderr
    assert path.read_text() == "not a database" * 100


def test_a_damaged_record_is_named_and_hides_no_other_study(caplog):
    database = Database(home := Home.find())
    database.create(RECORD.updated(id="second", name="two"))
    with (study := database.create(RECORD)).lease:
        add(study, Outcome.CRASH)
    with contextlib.closing(sqlite3.connect(home.database)) as connection, connection:
        connection.execute("UPDATE trial_user_attributes SET value_json = '{'")
        connection.execute("UPDATE study_user_attributes SET value_json = '[]' WHERE study_id = 1")
    assert "trial 0 is damaged" in tuner_in_process("show", "one", expect=1).stderr
    listed = tuner_in_process("list")
    assert ("ada@lab" in listed.stdout, "study two is damaged" in caplog.text) == (True, True)
