import io
import json

import pytest
import sqlalchemy as sql

from compile_backends.base.outcome import Outcome
from storage import schema
from storage.home import Home
from tests.support.cli import tuner_in_process
from tests.support.stored import RECORD, add


def test_list_gives_owner_state_and_progress(database):
    with (study := database.open("one")).lease:
        for outcome, speed in [("ok", 5), ("ok", 7), ("over_limit", 9), ("screened", None), ("running", None)]:
            add(study, Outcome(outcome), objective=speed)
        (listed,) = json.loads(tuner_in_process("list", "--json").stdout)["studies"]
    assert listed.pop("best")["number"] == 1
    assert listed == {"name": "one", "owner": "ada@lab", "state": "running", "trials_spent": 3, "trial_limit": 24}
    row = tuner_in_process("list").stdout.splitlines()[-1]
    assert row.split() == ["one", "ada@lab", "interrupted", "3/24", "7", "tokens/s", "(unconfirmed)", "h100"]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("terminal", "typed", "options", "deleted"),
    [(True, "n\n", [], False), (True, "y\n", [], True), (True, "", ["--yes"], True), (False, "", [], True)],
)
def test_delete_asks_only_people(database, monkeypatch, terminal, typed, options, deleted):
    (log := Home.find().log("first", 0)).parent.mkdir(parents=True)
    log.touch()
    monkeypatch.setattr("sys.stdin", keyboard := io.StringIO(typed))
    keyboard.isatty = lambda: terminal
    tuner_in_process("delete", "one", *options, expect=0 if deleted else 1)
    assert (database.names(), log.exists()) == (([], False) if deleted else (["one"], True))


DAMAGE = {
    "study cut short": "UPDATE study_user_attributes SET value_json = substr(value_json, 1, 60) WHERE study_id = 1",
    "study overwritten": "UPDATE study_user_attributes SET value_json = '[]' WHERE study_id = 1",
    "study null": "UPDATE study_user_attributes SET value_json = NULL WHERE study_id = 1",
    "id is a path": "UPDATE study_user_attributes SET value_json = replace(value_json, 'first\"', '../logs\"')",
    "trial overwritten": "UPDATE trial_user_attributes SET value_json = '{' WHERE trial_id = 1",
}


def rows_left(engine):
    with engine.begin() as connection:
        tables = (*schema.OPTUNA_TABLES, schema.LEASES, schema.TRIAL_INDEX)
        return sum(connection.scalar(sql.select(sql.func.count()).select_from(table)) for table in tables)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_study_hides_no_other_and_can_be_deleted(database, damage, caplog):
    for study in (one := database.open("one"), database.create(RECORD.updated(id="second", name="two"))):
        with study.lease:
            add(study, objective=1.0)
        Home.find().logs(study.record.id).mkdir(parents=True)
    with one.engine.begin() as connection:
        connection.exec_driver_sql(DAMAGE[damage])
    assert [study["name"] for study in json.loads(tuner_in_process("list", "--json").stdout)["studies"]] == ["two"]
    assert "cannot list one" in caplog.text
    tuner_in_process("cache", "--prune")
    with one.lease:
        assert "is running" in tuner_in_process("delete", "one", expect=1).stderr
    tuner_in_process("delete", "one")
    assert [folder.name for folder in Home.find().logs("second").parent.iterdir()] == ["second"]
    assert len(database.open("two").trials()) == 1
    tuner_in_process("delete", "two")
    assert rows_left(one.engine) == 0


@pytest.mark.parametrize("damage", [DAMAGE["study overwritten"], "DELETE FROM tuner_leases"])
def test_a_study_whose_lease_cannot_be_found_is_deleted(database, damage):
    with database.open("one").engine.begin() as connection:
        connection.exec_driver_sql(damage)
    tuner_in_process("delete", "one")
    assert database.names() == []


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_stop_says_so_when_the_driver_does_not_answer(database, monkeypatch):
    monkeypatch.setattr("storage.lease.RENEW_SECONDS", 1000)
    monkeypatch.setattr("tuner.commands.administration._STOP_WAIT_SECONDS", 0)
    with database.open("one").lease:
        assert "still runs" in tuner_in_process("stop", "one", expect=1).stderr
