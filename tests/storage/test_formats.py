"""No field of any stored format version is lost when this release reads it."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from storage.database import Database
from storage.home import Home
from storage.observations import ObservationLog
from storage.records import FORMAT_VERSION
from tests.storage.released import within
from tests.support.cli import show, tuner_in_process
from tests.support.stored import add
from tuner.study.repeats import trial_of
from tuner.study.result import StudyResult

FIXTURES = Path(__file__).parent / "formats"
_OF_THIS_MACHINE = ("versions", "checksums")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def fixture(request):
    return FIXTURES / str(request.param)


@pytest.fixture
def old(fixture):
    with contextlib.closing(sqlite3.connect(Home.find().database, isolation_level=None)) as connection:
        connection.executescript((fixture / "studies.sql").read_text())
        yield connection


def rows(connection, table):
    found = connection.execute(f"SELECT value_json FROM {table}_user_attributes ORDER BY {table}_id")
    return [json.loads(text) for (text,) in found]


def as_flat_record(trial):
    """In the form of format 1, which gave the number -1 to a config that was no trial's."""
    outputs = trial.measurement.run and trial.measurement.run.report.outputs
    return trial.as_json() | {
        **trial.build.model_dump(include={"artifacts", "binary", "failed_artifact"}),
        "number": -1 if trial_of(trial) is None else trial.number,
        "outputs": outputs or {},
    }


def test_every_stored_field_is_read(old, fixture):
    database = Database(Home.find())
    studies = [database.open(name) for name in database.names()]
    results = list(map(StudyResult.as_stored, studies))
    records, trials = [each.record.model_dump(mode="json") for each in results], [t for r in results for t in r.trials]
    stored_records, stored_trials = rows(old, "study"), rows(old, "trial")
    if fixture.name == "1":
        read = list(map(as_flat_record, trials))
        for record, result in zip(records, results, strict=True):
            record["format_version"] = 1
            if result.confirmation:
                record["confirmation"]["runs"] = [
                    {"stage": run.measurement.purpose, "trial": trial_of(run), "result": as_flat_record(run)}
                    for run in result.repeats.runs
                ]
        for record, stored in zip(records, stored_records, strict=True):
            stored["definition"]["backend"]["name"] = record["backend"]
    else:
        read = [trial.model_dump(mode="json") for result in results for trial in result.facts]
    assert within(records, stored_records) == stored_records
    assert within(read, stored_trials) == stored_trials
    assert {trial.outcome for trial in trials} >= {"ok", "compiled", "compile_error"}
    (observed,) = old.execute("SELECT count(*) FROM tuner_memory_observations").fetchone()
    assert len(ObservationLog(studies[0].engine, "cpu", "iree").read()) == observed > 0


def test_a_study_can_be_shown_and_written_to(old):
    shown = show("measured")
    assert (shown["state"], shown["best"]["throughput"], shown["gain"]) == ("finished", 20, pytest.approx(2))
    with (study := Database(Home.find()).open("measured")).lease:
        assert add(study).number == len(shown["trials"])


def test_an_export_still_has_every_key(old, fixture, tmp_path):
    tuner_in_process("export", "command", "--out", tmp_path / "export")
    now, then = (json.loads((folder / "config.json").read_text()) for folder in (tmp_path / "export", fixture))
    assert now.keys() >= then.keys()
    kept = {key: value for key, value in then.items() if key not in ("format_version", *_OF_THIS_MACHINE)}
    assert within(now, kept) == kept
