import math
import multiprocessing
import sys

import optuna
import pytest
import sqlalchemy as sql

from compile_backends.base.outcome import Outcome
from search_spaces.errors import InputError, TunerError
from search_spaces.memory.estimate import ObservedPeak
from search_spaces.memory.profile import Span
from storage import schema
from storage.address import database_address
from storage.database import Database
from storage.home import Home
from storage.observations import ObservationLog
from tests.support.stored import RECORD, SPACE, add, ended
from tuner.study.judged import JudgedTrial
from tuner.study.result import Overview


def test_a_study_comes_back_as_it_was_stored_and_its_name_is_never_overwritten(database):
    with pytest.raises(InputError, match="tuner resume one"):
        database.create(RECORD.updated(id="other"))
    assert Database(Home.find()).open("one").record == RECORD


def test_a_newer_format_is_refused(database):
    with (study := database.open("one")).lease:
        study.update(format_version=99)
    with pytest.raises(InputError, match="newer tuner"):
        database.open("one")


def test_an_update_keeps_what_another_driver_wrote_meanwhile(database):
    early, other = database.open("one"), database.open("one")
    with other.lease:
        other.update(ending="done")
    with early.lease:
        early.update(failure="broke")
    assert (early.record.ending, database.open("one").record) == ("done", early.record)


def test_optuna_reads_the_trials_even_when_one_is_judged_again(database):
    with (study := database.open("one")).lease:
        trials = [add(study, objective=speed, constraints={"memory": -0.5}) for speed in (5.0, 9.0)]
        study.save_trial(ended(trials[1], Outcome.OVER_LIMIT, objective=9.0, constraints={"memory": 0.1}))
        add(study, Outcome.COMPILED)
    seen = optuna.load_study(study_name="one", storage=database.address.render_as_string(hide_password=False))
    best = seen.best_trial
    assert (best.value, best.params, best.constraints) == (5, {"size": 3, "--flag": None}, {"memory": -0.5})
    assert [trial.state.name for trial in seen.trials] == ["COMPLETE", "COMPLETE", "RUNNING"]
    assert Overview.of(study).best == JudgedTrial.as_last_judged(trials[0])


def test_optuna_still_has_the_tables_and_columns_that_we_write_and_no_others(database):
    inspector = sql.inspect(database.open("one").engine)
    for table in schema.OPTUNA_TABLES:
        absent = set(table.c.keys()) - {column["name"] for column in inspector.get_columns(table.name)}
        assert not absent, f"Optuna has changed its table {table.name}"
    theirs = {name for name in inspector.get_table_names() if not name.startswith("tuner_")}
    assert theirs - {"alembic_version", "version_info"} == {table.name for table in schema.OPTUNA_TABLES}


def test_any_text_and_number_can_be_stored(database):
    text = "nul\0 \udcff é '; DROP TABLE trials; --"
    with (study := database.open("one")).lease:
        add(study, reason=text, objective=math.nan, constraints={"a": math.nan, "b": math.inf})
        study.update(failure="nul\0 é")
    (trial,) = map(JudgedTrial.as_last_judged, (again := database.open("one")).trials())
    assert (trial.reason, trial.constraints["b"], again.record.failure) == (text, math.inf, "nul\0 é")
    assert math.isnan(trial.objective)
    with pytest.raises(InputError, match="no study"):
        database.open(text)


def test_a_write_costs_the_same_in_a_large_study():
    """Counts the steps of SQLite's virtual machine."""
    study, steps, costs = Database(Home.find()).create(RECORD), [], []
    sql.event.listen(
        study.engine, "begin", lambda c: c.connection.dbapi_connection.set_progress_handler(lambda: steps.append(1), 1)
    )
    with study.lease:
        for _ in range(50):
            steps.clear()
            add(study, objective=1.0)
            costs.append(len(steps))
    assert 0 < min(costs[-10:]) <= 1.1 * min(costs[1:10])


def test_observations_stay_with_their_device_and_toolchain(database):
    engine = database.open("one").engine
    old, new = (ObservedPeak("model", {"size": n}, [Span(1, 2, 3)], n, False) for n in (1, 2))
    log = ObservationLog(engine, "h100", "any")
    log.add({"compiler": "1"}, old)
    log.add({"compiler": "2"}, new)
    assert (log.read({"compiler": "1"}), log.read({"compiler": "3"}), log.read()) == ([old], [], [new])
    assert ObservationLog(engine, "cpu", "any").read() == []


def _first_use(folder, barrier, number):
    folder.mkdir()
    barrier.wait()
    Database(Home(folder)).create(RECORD.updated(id=str(number), name=f"s{number}"))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("copied_databases", [None], ids=["created"])
def test_several_hosts_use_an_empty_database_at_once(url, tmp_path):
    home, context = Home.find(), multiprocessing.get_context("fork")
    barrier = context.Barrier(4)
    hosts = [context.Process(target=_first_use, args=(tmp_path / str(n), barrier, n), daemon=True) for n in range(4)]
    for host in hosts:
        host.start()
    for host in hosts:
        host.join(60)
    assert sorted(Database(home).names()) == ["s0", "s1", "s2", "s3"]


def test_deleting_a_study_leaves_the_others(database):
    for study in (database.open("one"), other := database.create(RECORD.updated(id="second", name="two"))):
        with study.lease:
            kept = add(study, objective=1.0, constraints={"memory": -1})
    stale = database.open("one")
    database.delete("one")
    assert (database.names(), other.trials()) == (["two"], [kept])
    assert database.create(RECORD.updated(id="third")).trials() == []
    with pytest.raises(TunerError, match="deleted"), stale.lease:
        stale.add_trial({}, SPACE)


def test_an_id_cannot_name_another_folder():
    with pytest.raises(TunerError, match="cannot be the id"):
        Home.find().logs("../..")


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2", "POSTGRES"])
def test_postgres_has_many_spellings(scheme):
    assert database_address(Home.find(), f"{scheme}://u@h/d").drivername == "postgresql+psycopg"


@pytest.mark.parametrize(
    "wrong",
    ["studies.db", "mysql://u:sesame@h/d", "sqlite://", "postgres://u:sesame@h:port/d", "postgres://u:a@sesame@h/d"],
)
def test_other_addresses_are_refused_without_being_repeated(wrong):
    with pytest.raises(InputError, match="the storage") as refusal:
        database_address(Home.find(), wrong)
    assert "sesame" not in str(refusal.value)


def test_a_missing_driver_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match=r"pip install .psycopg"):
        Database(Home.find(), f"postgres:///d?host={tmp_path}")
