"""Puts back what `record_release.py` has kept of a release."""

import contextlib
import json
import math
import shutil
import sqlite3

import psycopg
from psycopg import sql

from storage.home import Home
from tests.storage.record_release import FOLDER, RELEASES

NAMES = sorted(path.name for path in RELEASES.iterdir())


def restore(name, folder, url="sqlite"):
    """Fills the empty database and cache, as if the release had run in `folder`. Returns the release's folder."""
    home, release = Home.find(), RELEASES / name
    is_sqlite = url.startswith("sqlite")
    with contextlib.closing(sqlite3.connect(home.database if is_sqlite else ":memory:")) as source:
        source.executescript((release / "studies.sql").read_text().replace(FOLDER, str(folder)))
        if not is_sqlite:
            with psycopg.connect(url, client_encoding="utf8") as target:
                target.execute((release / "postgres.sql").read_text())
                _copy_rows(source, target)
    shutil.copytree(release / "cache", home.cache)
    return release


def _copy_rows(source, target):
    tables = source.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    target.execute("SET session_replication_role = replica")  # so that the tables may be filled in any order
    for (table,) in tables:
        rows = source.execute(f"SELECT * FROM {table}")
        columns = [column[0] for column in rows.description]
        names = sql.SQL(", ").join(map(sql.Identifier, columns))
        with target.cursor().copy(sql.SQL("COPY {} ({}) FROM STDIN").format(sql.Identifier(table), names)) as copy:
            for row in rows:
                copy.write_row(row)
        if sequence := target.execute("SELECT pg_get_serial_sequence(%s, %s)", [table, columns[0]]).fetchone()[0]:
            target.execute(f"SELECT setval(%s, max({columns[0]})) FROM {table}", [sequence])


def shown_then(name, folder=FOLDER):
    """What the release's `show --json` gave for each study, by the study's name."""
    lines = (RELEASES / name / "shown.jsonl").read_text().replace(FOLDER, str(folder)).splitlines()
    return {shown["name"]: shown for shown in map(json.loads, lines)}


def within(now, then):
    """Returns `now` without the keys that `then` lacks. A figure that is derived anew may differ in its last digits."""
    if isinstance(now, float) and isinstance(then, float) and math.isclose(now, then, rel_tol=1e-10):
        return then
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [within(*pair) for pair in zip(now, then, strict=True)]
    return now
