"""Studies, caches and exports that earlier releases really wrote. Their backend is a plugin."""

import json
import subprocess
import sys
import tarfile

import pytest

from storage.database import Database
from storage.home import Home
from tests.storage.record_release import ABACUS
from tests.storage.released import NAMES, restore, within
from tests.support.cli import show, tuner, tuner_in_process
from tests.support.search import InlineSite
from tuner.search.continuity import with_its_builds
from tuner.study.problem import Problem, build_steps
from tuner.study.result import StudyResult


@pytest.fixture(params=NAMES)
def release(request, built, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.search.driver.LocalSite", InlineSite)  # the last test starts Ray
    return restore(request.param, tmp_path)


def outcomes(result):
    return {trial["config"]["beads"]: trial["outcome"] for trial in result["trials"]}


def runs_alone(export):
    """Without the site's packages, so that only the export's own code is found."""
    return json.loads(subprocess.check_output([sys.executable, "-I", "-S", export / "run.py"]))["throughput"] > 0


def test_a_finished_study_is_shown_and_exported_over_its_old_export(release, built, tmp_path):
    shown = show("finished")
    assert (shown["state"], shown["best"]["config"]["beads"]) == ("finished", 4)
    assert outcomes(shown) == {1: "ok", 2: "ok", 3: "device_oom", 4: "ok"}
    tuner_in_process("report", "finished", "--out", tmp_path / "report.html")
    with tarfile.open(release / "export.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    export = tmp_path / "export"
    assert runs_alone(export)
    then = json.loads((export / "config.json").read_text())
    tuner_in_process("export", "finished", "--out", export, "--force")
    now = json.loads((export / "config.json").read_text())
    assert now.keys() >= then.keys()
    assert now["config"] == then["config"]
    assert runs_alone(export)
    assert built() == []


def test_a_finished_study_is_updated_without_a_build(release, built, tmp_path):
    before, file = show("finished"), tmp_path / "study.json"
    file.write_text(json.dumps(ABACUS))
    assert "changes nothing" in tuner_in_process("resume", "finished", "--update", file).stderr
    file.write_text(json.dumps(ABACUS | {"rules": "beads != 2", "budget": {"trials": 4}}))
    after = json.loads(tuner_in_process("resume", "finished", "--update", file, "--json").stdout)
    assert outcomes(after) == {1: "ok", 2: "screened", 3: "device_oom", 4: "ok"}
    assert (after["best"]["throughput"], after["gain"], built()) == (before["best"]["throughput"], before["gain"], [])


def test_a_study_goes_on_with_the_builds_that_it_had(release, built):
    before = show("unfinished")["trials"]
    result = json.loads(tuner_in_process("resume", "unfinished", "--trials", 3, "--json").stdout)
    assert (len(before), within(result["trials"][:2], before)) == (2, before)
    assert outcomes(result) == {1: "ok", 2: "ok", 4: "ok"}
    assert result["gain"] is not None
    assert built() == []


def test_a_compile_only_study_is_measured_without_a_compile(release, built, tmp_path):
    assert outcomes(show("compiled")) == dict.fromkeys([1, 5, 6], "compiled")
    result = json.loads(tuner_in_process("resume", "compiled", "--no-compile", "--json").stdout)
    assert outcomes(result) == dict.fromkeys([1, 5, 6], "ok")
    tuner_in_process("export", "compiled", "--out", tmp_path / "export")
    assert runs_alone(tmp_path / "export")
    assert built() == []


def test_an_iree_study_goes_on_with_the_module_that_it_compiled(release):
    study = Database(Home.find()).open("iree")
    (trial,) = StudyResult.as_stored(study).trials
    resumed = with_its_builds(study.record, [trial], cache=trial.build.artifacts.values())
    assert list(build_steps(Problem.of(resumed), trial.config)) == [trial.build.artifacts["module"]]


def test_a_plugin_runs_a_new_study_and_resumes_it(built, tmp_path):
    (file := tmp_path / "study.json").write_text(json.dumps(ABACUS | {"name": "new", "confirmation": {"rounds": 0}}))
    tuner("run", file, "--trials", 2)
    result = json.loads(tuner("resume", "new", "--trials", 4, "--json").stdout)
    assert outcomes(result) == {1: "ok", 2: "ok", 3: "device_oom", 4: "ok"}
    assert built() == [1, 2, 4]
    tuner_in_process("export", "new", "--out", tmp_path / "export")
    assert runs_alone(tmp_path / "export")
