"""The parts of format 1 that the recorded releases happen not to have."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from compile_backends.base import user_files
from storage.database import Database
from storage.home import Home
from storage.migration import migrate
from tuner.study.judged import JudgedTrial

DUMP = Path(__file__).parent / "formats" / "1" / "studies.sql"
SPEC = "--iree-codegen-tuning-spec-path"


@pytest.fixture
def database():
    with contextlib.closing(sqlite3.connect(Home.find().database, isolation_level=None)) as connection:
        connection.executescript(DUMP.read_text())
        yield connection


@pytest.fixture
def old(database):
    """A study of IREE without a confirmation, and its first trial, which has a speed."""
    study, trial = (
        json.loads(database.execute(f"SELECT value_json FROM {table}_user_attributes").fetchone()[0])
        for table in ("study", "trial")
    )
    return study | {"confirmation": None}, trial


def test_a_backend_that_only_the_record_named_stays(old):
    study, trial = old
    study["definition"]["backend"]["name"] = None
    assert migrate(study, [trial])[0].definition.backend.name == "iree"


def test_a_lost_worker_is_not_the_configs_fault(old):
    study, trial = old
    _, (trial,) = migrate(study, [trial | {"outcome": "crash", "reason": "its worker was lost 3 times: gone"}])
    assert JudgedTrial.as_last_judged(trial).blame == "worker"


def test_vllms_batch_is_the_one_that_ran(old):
    study, trial = old
    config = {"batch_size": 256, "max_num_batched_tokens": 64}
    _, (trial,) = migrate(study | {"backend": "vllm"}, [trial | {"config": config}])
    assert trial.config["batch_size"] == 64


def test_a_tuning_spec_is_recorded_so_that_a_change_of_it_is_seen(old, tmp_path):
    study, trial = old
    (spec := tmp_path / "spec.mlir").write_text("module {}")
    record, _ = migrate(study | {"folder": str(tmp_path), "space": {SPEC: ["spec.mlir", "gone.mlir"]}}, [trial])
    versions = record.toolchain.versions
    assert (versions["spec.mlir"], versions["gone.mlir"]) == (user_files.digest(spec), "missing")


@pytest.mark.parametrize(("size", "is_same"), [(4, True), (5, False)])
def test_a_parameter_file_counts_as_unchanged_only_at_its_recorded_size(old, tmp_path, size, is_same):
    study, trial = old
    (file := tmp_path / "weights.irpa").write_text("1234")
    study["toolchain"]["versions"][file.name] = f"{size} bytes"
    record, _ = migrate(study | {"backend": "iree-module", "folder": str(tmp_path)}, [trial])
    assert (record.toolchain.versions[file.name] == user_files.digest(file)) == is_same


def test_gpu_modules_that_todays_runtime_cannot_call_are_not_used_again(old):
    study, trial = old
    study["baseline"]["use_streams"] = True
    study["baseline"].pop("context_bucket", None)
    entries = set(trial["artifacts"].values())
    _, (trial,) = migrate(study, [trial])
    assert entries.isdisjoint(trial.measurements[0].build.artifacts.values())
    assert JudgedTrial.as_last_judged(trial).throughput


def test_a_result_in_an_old_drivers_journal_is_taken_in(database, old):
    _, done = old
    running = done | {"outcome": "running", "artifacts": {}, "run_seconds": None, "throughput": None, "objective": None}
    database.execute("UPDATE trial_user_attributes SET value_json = ? WHERE trial_id = 1", [json.dumps(running)])
    database.execute("UPDATE study_user_attributes SET value_json = json_set(value_json, '$.confirmation', NULL)")
    with (study := Database(Home.find()).open("measured")).lease:
        study.lease.journal.keep("trial 0", {"number": 0, "trial": json.dumps(done)})
    with (study := Database(Home.find()).open("measured")).lease:
        study.repair()
    (measurement,) = study.trials()[0].measurements
    assert measurement.run.report.throughput == done["throughput"]
