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


def test_every_stored_field_is_read(old):
    database = Database(Home.find())
    studies = [database.open(name) for name in database.names()]
    trials = [trial for study in studies for trial in study.trials()]
    for table, records in {"study": [study.record for study in studies], "trial": trials}.items():
        rows = old.execute(f"SELECT value_json FROM {table}_user_attributes ORDER BY {table}_id")
        stored = [json.loads(text) for (text,) in rows]
        assert within([record.model_dump(mode="json") for record in records], stored) == stored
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


def test_tables_and_columns_that_are_missing_are_added(old):
    before = tuner_in_process("list", "--json").stdout
    old.executescript("DROP TABLE tuner_trials; ALTER TABLE tuner_leases DROP COLUMN stopped_by")
    assert tuner_in_process("list", "--json").stdout == before
