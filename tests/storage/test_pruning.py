import json
import os

import pytest

from compile_backends.base.outcome import Outcome
from storage.artifact_cache import ArtifactCache, entry_name
from storage.database import Database
from storage.home import Home
from storage.pruning import keep_within_limit, remember_winners
from storage.records import Confirmation
from tests.support.cli import tuner_in_process
from tests.support.stored import RECORD, add


@pytest.fixture
def cache():
    return ArtifactCache(Home.find().cache)


@pytest.fixture
def names(cache):
    """Six entries of 1,000 bytes, the least recently used first."""
    names = [entry_name("module", {"n": n}) for n in range(6)]
    for age, name in enumerate(names, 1):
        with cache.building(name) as folder:
            (folder / "file").write_bytes(bytes(1000))
        os.utime(cache.folder / f"{name}.json", (age, age))
    return names


def left(cache, names):
    return [number for number, name in enumerate(names) if cache.find(name)]


def test_the_least_recently_used_go_first(cache, names, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_LIMIT", "3kB")
    cache.find(names[0])
    assert len(cache.prune([names[1]])) == 3
    assert left(cache, names) == [0, 1, 5]


def test_what_is_in_use_stays_and_what_a_dead_build_left_goes(cache, names):
    building, dead = entry_name("module", {"n": "building"}), entry_name("module", {"n": "dead"})
    (cache.folder / f"{dead}.partial").mkdir()
    (cache.folder / "not-ours").mkdir()
    with cache.using(names[:2]), cache.lock(building), cache.building(building):
        with cache.using(names[:1]):  # a second study, which ends sooner
            pass
        cache.prune(limit_bytes=0)
    assert left(cache, [*names, building]) == [0, 1, 6]
    assert not (cache.folder / f"{dead}.partial").exists()
    assert ((cache.folder / "not-ours").exists(), list((cache.folder / "locks").iterdir())) == (True, [])


def test_winners_and_unmeasured_builds_are_spared(database, cache, names, monkeypatch):
    with (study := database.open("one")).lease:
        for number, speed in enumerate([1.0, 2.0, 3.0]):
            add(study, objective=speed, artifacts={"module": names[number]})
        add(study, Outcome.COMPILED, artifacts={"module": names[3]})
        assert keep_within_limit(Home.find(), database) == []
        monkeypatch.setenv("TUNER_CACHE_LIMIT", "1B")
        keep_within_limit(Home.find(), database)
        assert left(cache, names) == [0, 1, 2, 3]
        study.update(ending="done", confirmation=Confirmation(trials=4, winner=1, throughput=2, notes=[], runs=[]))
    keep_within_limit(Home.find(), database)
    assert left(cache, names) == [1, 3]


def test_the_command_spares_the_winner_of_another_database_until_it_is_deleted(cache, names, tmp_path):
    other = Database(Home.find(), url := f"sqlite:///{tmp_path}/other.db")
    with (study := other.create(RECORD)).lease:
        add(study, objective=1.0, artifacts={"module": names[0]})
    remember_winners(Home.find(), other)
    shown = json.loads(tuner_in_process("cache", "--json").stdout)
    assert [shown[key] for key in ("entries", "size_bytes", "spared_bytes", "freed_bytes")] == [6, 6000, 1000, 0]
    assert json.loads(tuner_in_process("cache", "--keep", "4kB", "--json").stdout)["freed_bytes"] == 2000
    tuner_in_process("cache", "--prune")
    assert left(cache, names) == [0]
    tuner_in_process("delete", "one", "--storage", url)
    assert "Freed     1000 B" in tuner_in_process("cache", "--prune").stdout


def test_a_limit_needs_its_unit(monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_LIMIT", "50")
    assert "TUNER_CACHE_LIMIT: '50' is not a size" in tuner_in_process("cache", expect=2).stderr
