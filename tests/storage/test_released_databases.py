"""Every study that a release stored is shown, reported, exported and resumed, on SQLite and on PostgreSQL."""

import contextlib
import itertools
import json

import pytest
import sqlalchemy

from compile_backends.harness import Report
from search_spaces.study_file.definition import Budget
from storage.address import database_address
from storage.connection import connect
from storage.database import Database
from storage.home import Home
from tests.storage.released import NAMES, restore, shown_then, within
from tests.support.cli import show, tuner_in_process
from tests.support.search import Scripted
from tests.support.stored import until_killed

LATEST = "0.2.0"  # the first with served and updated studies


@pytest.fixture
def restored(url, built, tmp_path):
    def restore_and_recall(name):
        restore(name, tmp_path, url)
        return shown_then(name, tmp_path)

    return restore_and_recall


def resumed(name, trials, run):
    """The study's JSON after it has gone on with made-up runs, and the configs that were run."""
    scripted = Scripted(run)
    scripted.drive(name, budget=Budget(trials=trials))
    return show(name), scripted.measured


def batches(config, request):
    return Report(throughput=1000 * config["beads"], peak_bytes=20 << 20)


def served(config, request):
    return Report(30, 20 << 20, 0.1, 0.01, perplexity=10.1, capacity=10, attainment=1.0)


@pytest.mark.parametrize("release", NAMES)
def test_the_json_has_every_key_and_value_that_it_had(restored, release):
    studies = restored(release)
    assert [study["name"] for study in json.loads(tuner_in_process("list", "--json").stdout)["studies"]] == list(
        studies
    )
    for name, then in studies.items():
        now = show(name)
        if release == "0.1.0" and then["best"] and then["confirmation"]:  # its `best` had the first reading
            assert now["best"]["throughput"] == then["confirmation"]["throughput"]
            now["best"] = now["trials"][now["best"]["number"]]
        if "warnings" in then:  # today's may add to them
            now["warnings"] = now["warnings"][: len(then["warnings"])]
        if name == "server":  # the release did not know that Q8_0 is lossy
            then["unchecked_limits"] = ["perplexity_increase"]
        assert within(now, then) == then


@pytest.mark.parametrize("release", NAMES)
def test_each_study_is_reported_and_its_winner_exported(restored, release, tmp_path):
    for name, then in restored(release).items():
        assert f"{name}: {then['state']}" in tuner_in_process("show", name).stdout
        tuner_in_process("report", name, "--out", page := tmp_path / f"{name}.html")
        assert name in page.read_text()
        if best := then["best"]:
            tuner_in_process("export", name, "--out", export := tmp_path / f"{name}-export")
            assert json.loads((export / "config.json").read_text())["config"] == best["config"]


@pytest.mark.parametrize("release", NAMES)
def test_an_interrupted_study_runs_only_what_it_had_not_finished(restored, release):
    then = restored(release)["interrupted"]
    assert (then["state"], [trial["outcome"] for trial in then["trials"]][:2]) == ("interrupted", ["ok", "running"])
    now, measured = resumed("interrupted", 3, batches)
    assert (now["state"], now["best"]["config"]["beads"], now["best"]["confirmed"]) == ("finished", 4, True)
    assert within(now["trials"][0], then["trials"][0]) == then["trials"][0]
    assert sorted(config["beads"] for config in measured[:2]) == [2, 4]


def test_an_updated_study_gets_back_the_result_that_it_had_set_aside(restored, tmp_path):
    then = restored(LATEST)["updated"]
    (excluded,) = [trial for trial in then["trials"] if trial["config"]["beads"] == 4]
    assert excluded["set_aside"] == "excluded"
    definition = json.loads(tuner_in_process("show", "updated", "--definition", "--json").stdout)
    (file := tmp_path / "study.json").write_text(json.dumps(definition | {"space": {"beads": [1, 2, 4, 5]}}))
    Scripted(batches).drive("updated", resume={"update": file})
    now = show("updated")
    back = now["trials"][excluded["number"]]
    assert (back["outcome"], back["throughput"]) == ("ok", excluded["throughput"])
    assert (now["state"], now["updates"][:-1]) == ("finished", then["updates"])


def test_a_vllm_study_goes_on_without_its_trace(restored):
    then = restored(LATEST)["vllm"]
    now, _ = resumed("vllm", 5, served)
    assert within(now["trials"][:3], then["trials"]) == then["trials"]
    assert (now["state"], len(now["trials"]), now["best"]["confirmed"]) == ("finished", 5, True)


def test_a_quantized_winner_that_was_never_scored_stays_until_its_study_is_resumed(restored):
    then = restored(LATEST)["server"]
    assert then["best"]["config"]["format"] == "Q8_0"
    assert "would not now" in show("server")["warnings"][-1]
    now, _ = resumed("server", 4, served)
    assert (now["state"], now["best"]["config"]["format"]) == ("finished", "F16")
    assert [trial["capacity"] for trial in now["trials"][:3]] == [trial["capacity"] for trial in then["trials"]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_during_the_migration_loses_nothing(restored):
    restored(LATEST)

    def write():
        with (study := Database(Home.find()).open("updated")).lease:
            study.update()

    def stored():
        with contextlib.closing(Database(Home.find())) as database:
            study = database.open("updated")
            formats = sqlalchemy.text("SELECT value_json FROM study_user_attributes")
            texts = study.read(lambda rows: rows.connection.scalars(formats).all())
            return study.record, study.trials(), max(json.loads(text)["format_version"] for text in texts)

    *before, version = stored()
    versions = [version]
    for writes in itertools.count(0, 4):
        has_ended = until_killed(writes, write)
        *after, version = stored()
        assert after == before
        versions.append(version)
        if has_ended:
            break
    assert (versions[:4], versions[-1]) == ([1, 1, 1, 1], 2)


def test_a_study_in_a_newer_format_is_refused_and_left_alone(restored, monkeypatch, tmp_path):
    restored(LATEST)
    monkeypatch.chdir(tmp_path)
    engine = connect(database_address(Home.find(), None))
    records = sqlalchemy.text("SELECT value_json FROM study_user_attributes ORDER BY study_id")
    with engine.begin() as connection:
        newer = """replace(value_json, '"format_version": 1', '"format_version": 99')"""
        connection.exec_driver_sql(f"UPDATE study_user_attributes SET value_json = {newer}")
        before = connection.scalars(records).all()
    for command in (["show"], ["resume"], ["report"], ["export", "--out", "export"]):
        refusal = tuner_in_process(*command, "finished", expect=2).stderr
        assert refusal == "tuner: the study finished was written by a newer tuner; upgrade to open it\n"
    with engine.begin() as connection:
        assert connection.scalars(records).all() == before
    engine.dispose()
