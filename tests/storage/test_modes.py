import os
import stat

import pytest

from compile_backends.base.command import Command
from storage.database import Database
from storage.home import Home
from tests.support.stored import RECORD, add
from tuner.workers.supervisor import supervise


@pytest.fixture(autouse=True)
def open_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "new" / "home"))
    usual = os.umask(0)
    yield
    os.umask(usual)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def exposed(folder):
    return [path.name for path in (folder, *folder.rglob("*")) if mode(path) & 0o077]


def test_all_that_a_driver_writes_is_private_also_after_an_earlier_release_opened_it_up():
    home = Home.find()
    with (study := Database(home).create(RECORD)).lease:
        add(study)
        supervise(Command(["echo"]), home.log(RECORD.id, 0), 60, 1 << 30)
        assert {"studies.db-wal", "studies.db-shm", "0.log", "journals"} <= {p.name for p in home.folder.rglob("*")}
        assert exposed(home.folder) == []
        for path in (home.folder, *home.folder.rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)
        Home.find()
        assert exposed(home.folder) == []


@pytest.mark.parametrize("is_old", [False, True])
def test_a_database_elsewhere_is_private_and_its_folder_is_left_alone(tmp_path, is_old):
    (folder := tmp_path / "project").mkdir()
    if is_old:
        (folder / "mine.db").touch(0o644)
    Database(Home.find(), f"sqlite:///{folder}/mine.db").create(RECORD)
    assert exposed(folder) == ["project"]


def test_a_home_that_has_other_uses_keeps_its_mode(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir(0o755)
    (folder / "notes.txt").touch(0o644)
    monkeypatch.setenv("TUNER_HOME", str(folder))
    Database(Home.find()).create(RECORD)
    assert sorted(exposed(folder)) == ["notes.txt", "project"]
