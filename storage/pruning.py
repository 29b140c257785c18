"""Keeps the cache within its limit, and decides what must stay in it."""

import contextlib
import hashlib
import json
from pathlib import Path

from compile_backends.base.outcome import Outcome
from search_spaces.errors import InputError, TunerError
from storage.address import describe
from storage.artifact_cache import ArtifactCache, Entry
from storage.database import Database
from storage.home import DamagedRecordError, Home
from storage.stored_study import StoredStudy

_CANDIDATES = 5  # how many of an unfinished study's best trials its confirmation may run again


def keep_within_limit(home: Home, database: Database) -> list[Entry]:
    """Prunes the cache, and returns the removed entries. Nothing is removed during a database outage."""
    cache = ArtifactCache(home.cache)
    with contextlib.suppress(TunerError, OSError):
        if (size := sum(entry.size_bytes for entry in cache.entries())) > cache.limit_bytes(size):
            return cache.prune(spared_entries(home, database))
    return []


def spared_entries(home: Home, database: Database) -> set[str]:
    """Returns the entries that studies still need, in this database and in others that have used the cache."""
    spared, own = _note_needs(home, database), _note(home, database)
    for note in own.parent.glob("*.json"):
        if note != own:
            with contextlib.suppress(OSError, ValueError):
                spared.update(json.loads(note.read_text()))
    return spared


def remember_winners(home: Home, database: Database) -> None:
    """Notes in the cache which entries this database needs, so that a user of another database spares them too."""
    with contextlib.suppress(TunerError):
        _note_needs(home, database)


def _note_needs(home: Home, database: Database) -> set[str]:
    needed: set[str] = set()
    for name in database.names():
        with contextlib.suppress(InputError, DamagedRecordError):  # just deleted, in a newer format, or damaged
            needed |= _needs(database.open(name))
    with contextlib.suppress(OSError):
        (note := _note(home, database)).parent.mkdir(parents=True, exist_ok=True)
        (draft := note.with_suffix(".draft")).write_text(json.dumps(sorted(needed)))
        draft.replace(note)
    return needed


def _needs(study: StoredStudy) -> set[str]:
    numbers = [study.leader(), *study.read(lambda rows: rows.ranked(Outcome.COMPILED))]
    if not study.record.ending:
        numbers += [study.record.baseline_trial, *study.read(lambda rows: rows.ranked(Outcome.OK, _CANDIDATES))]
    trials = study.trials([number for number in numbers if number is not None])
    in_use = (trial.measurements[index] for trial in trials if (index := trial.last_verdict.measurement) is not None)
    return {entry for measurement in in_use for entry in measurement.build.artifacts.values()}


def _note(home: Home, database: Database) -> Path:
    where = describe(database.address).removeprefix(str(home.folder))  # the home may move
    return home.cache / "spared" / f"{hashlib.sha256(where.encode(errors='replace')).hexdigest()[:16]}.json"
