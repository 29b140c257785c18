import shutil
from unittest import mock

import pytest
from hypothesis import settings

from benchmarks.cluster.loopback import loopback_cluster
from storage import database
from storage.home import Home
from tests.support.checkpoints import write_checkpoint
from tests.support.model_configs import complete_in_shared_child

pytest_plugins = ["tests.support.slow_tests"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TUNER_LOCKS", str(tmp_path))
    monkeypatch.setenv("TUNER_INTERFERENCE_LIMIT", "100%")  # other tests run beside this one
    monkeypatch.delenv("TUNER_STORAGE", raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session", autouse=True)
def one_child_for_all_configs():
    """Tests that start `tuner` as a process still take the product's own way."""
    with mock.patch("search_spaces.model.config._complete", complete_in_shared_child):
        yield


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("empty"))
    database.Database(home, f"sqlite:///{home.database}").close()
    return home.database


@pytest.fixture(autouse=True)
def copied_databases(empty_database, home, monkeypatch):
    """The test's database starts as a copy of an empty one, because Optuna takes 0.1 s to create its tables."""
    really_open = database._open

    def open_a_copy(address):
        if address.database == str(path := Home(home).database) and home.is_dir() and not path.exists():
            shutil.copyfile(empty_database, path)
        return really_open(address)

    monkeypatch.setattr(database, "_open", open_a_copy)


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with loopback_cluster(tmp_path / "nodes") as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        yield cluster
