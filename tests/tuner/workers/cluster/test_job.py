import json
import shutil
from pathlib import Path

import pytest

from storage.home import Home
from tuner.workers.cluster.connection import advise, lasting


@pytest.fixture
def upload(tmp_path, monkeypatch):
    (folder := tmp_path / "working_dir_files" / "_ray_pkg_1" / "studies").mkdir(parents=True)
    (folder / "study.yaml").write_text("name: a")
    (folder.parent / "run.sh").write_text("echo 1")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"metadata": {"job_submission_id": "first"}}))
    monkeypatch.chdir(folder)
    return folder.parent


def test_a_studys_files_outlast_the_upload_and_a_later_job_restores_them(upload, tmp_path):
    file = lasting(Path("study.yaml"), home := Home(tmp_path / "home"))
    assert home.folder in file.parents
    shutil.rmtree(home.folder)
    lasting(None, home)
    shutil.rmtree(upload)
    assert (file.read_text(), (file.parent / "../run.sh").read_text()) == ("name: a", "echo 1")


def test_other_files_are_left_where_they_are(upload, tmp_path, monkeypatch):
    home = Home(tmp_path / "home")
    for file in (tmp_path / "elsewhere.yaml", Path("absent.yaml")):
        assert lasting(file, home) == file
    assert lasting(Path("study.yaml"), Home(upload / "home")) == Path("study.yaml")
    monkeypatch.delenv("RAY_JOB_CONFIG_JSON_ENV_VAR")
    assert lasting(Path("study.yaml"), home) == Path("study.yaml")


def test_a_job_is_warned_if_it_ignores_the_cluster_or_will_lose_its_files(upload, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TUNER_HOME", str(tmp_path))
    advise("auto", Home(tmp_path))
    assert not caplog.text
    advise(None, Home(upload / "home"))
    assert "--ray-address auto" in caplog.text
    assert "set TUNER_HOME" in caplog.text
