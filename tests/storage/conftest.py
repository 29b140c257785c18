from pathlib import Path

import pytest

from storage.database import Database
from storage.home import Home
from tests.storage.record_release import PLUGIN, write_users_files
from tests.support.postgres import Postgres, find_programs
from tests.support.stored import RECORD


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, home, monkeypatch):
    """An empty database of each kind, which is also TUNER_STORAGE."""
    is_sqlite = request.param == "sqlite"
    url = f"sqlite:///{home}/studies.db" if is_sqlite else request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("TUNER_STORAGE", url)
    return url


@pytest.fixture
def database(url):
    database = Database(Home.find())
    database.create(RECORD)
    yield database
    database.close()


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr("storage.lease.RENEW_SECONDS", 0.05)


@pytest.fixture
def built(tmp_path, monkeypatch):
    """Sets up what the releases' studies need. The function that it gives lists what the plugin has compiled."""
    plugin = Path(__file__).parents[2] / PLUGIN
    monkeypatch.setenv("PYTHONPATH", str(plugin))
    monkeypatch.syspath_prepend(plugin)
    monkeypatch.setenv("ABACUS_LEDGER", str(ledger := tmp_path / "ledger"))
    ledger.touch()
    write_users_files(tmp_path)
    return lambda: sorted(map(int, ledger.read_text().split()))
