"""Keeps what a release of tuner writes, for `test_releases.py`.

python -m tests.storage.record_release CHECKOUT_OF_THE_RELEASE NAME
"""

import contextlib
import getpass
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.checkpoints import write_checkpoint
from tests.support.cli import COMMAND, tuner
from tests.support.postgres import Postgres, find_programs
from tests.support.served import QUEUEING_SERVER
from tests.support.vllm_host import vllm_host

RELEASES = Path(__file__).parent / "releases"
PLUGIN = Path("tests/stand_ins/plugin")
FOLDER = "/studies"  # replaces the folder that the studies were run in

_COMMON = {"model": "model", "workload": {"input_tokens": 8, "output_tokens": 4}, "sampler": "grid"}
# The plugin's cache keys and its device are the same on every machine. A CPU's would not be.
ABACUS = _COMMON | {"backend": "abacus", "device": {"name": "abacus", "memory": "1GiB"}, "confirmation": {"rounds": 2}}
_BRIEF = ABACUS | {"quality": {"tokens": 16}}
_SERVED = _BRIEF | {"limits": {"time_to_first_token": "5s"}, "timeouts": {"run": "3s"}}
_SERVER = {
    "name": "server",
    "compile": ["./quantize.sh", "{format}", "{artifact}"],
    "serve": ["./serve.sh", "--port={port}", "--slots={slots}", "@{artifact}/options"],
    "files": ["quantize.sh", "serve.sh"],
}
_SCRIPTS = {  # a study records their checksums
    "quantize.sh": 'case $1 in F16) echo --service=0.1 ;; *) echo --service=0.025 ;; esac > "$2/options"',
    "serve.sh": 'exec python3 queueing_server.py "$@"',
}
_THREE_CONFIGS = _BRIEF | {"space": {"beads": [1, 2, 4]}}
_STUDIES = {
    "finished": (ABACUS, []),
    "unfinished": (ABACUS | {"space": {"beads": [1, 2, 4]}, "sampler": "frugal"}, ["--trials", "2"]),
    "compiled": (ABACUS | {"space": {"beads": [1, 5, 6]}}, ["--compile-only"]),
    "iree": (
        _COMMON | {"backend": "iree", "device": "mi300x", "space": {"dtype": ["fp16"]}},
        ["--compile-only", "--trials", "1"],
    ),
    "updated": (_THREE_CONFIGS, []),
    "server": (
        _SERVED
        | {
            "backend": _SERVER,
            "workload": {"trace": "counts.jsonl"},
            "space": {"format": ["F16", "Q8_0"], "slots": [1, 2]},
        },
        ["--trials", "3"],
    ),
    "vllm": (
        _SERVED
        | {
            "backend": {"name": "vllm", "python": "env/python"},
            "device": "l4",
            "workload": {"trace": "prompts.jsonl", "max_context": 400},
            "space": {"batch_size": [4, 1], "dtype": ["fp16", "fp8"]},
            "baseline": {"batch_size": 1},
        },
        ["--trials", "3"],
    ),
}
_UPDATE = {"space": {"beads": [1, 2, 5]}, "baseline": {"beads": 2}, "limits": {"memory": "900MiB"}}


def write_users_files(folder):
    """Writes all that the studies name, but for the traces: a stored study does not need those."""
    write_checkpoint(folder / "model")
    vllm_host(folder / "env")
    shutil.copy(QUEUEING_SERVER, folder)
    for name, line in _SCRIPTS.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)


def _write_traces():
    times = [{"timestamp": f"2026-01-05T10:00:{2 * n:02}Z", "output_tokens": 2 + n % 3} for n in range(12)]
    counts = [row | {"input_tokens": 6 + n} for n, row in enumerate(times)]
    prompts = [row | {"prompt": f"Spell the number {n}."} for n, row in enumerate(times)]
    for name, rows in {"counts.jsonl": counts, "prompts.jsonl": prompts}.items():
        Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def _study_file(definition):
    (file := Path("study.json")).write_text(json.dumps(definition))
    return file


def _run_and_kill():
    command = [*COMMAND, "run", _study_file(_THREE_CONFIGS), "--name", "interrupted"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        next(line for line in driver.stderr if line.startswith("trial 0:") and "tokens/s" in line)
        driver.kill()


def _anonymous(text):
    text = text.replace(str(Path.cwd()), FOLDER).replace(f"{getpass.getuser()}@", "user@")
    return re.sub(rf"""(?<=["'@]){re.escape(socket.gethostname())}(?=["'])""", "host", text)


def _keep_database(kept):
    with contextlib.closing(sqlite3.connect("home/studies.db")) as database:
        (kept / "studies.sql").write_text(_anonymous("\n".join(database.iterdump())) + "\n")
        names = [name for (name,) in database.execute("SELECT study_name FROM studies ORDER BY study_id")]
    shown = (json.dumps(json.loads(tuner("show", name, "--json").stdout)) for name in names)
    (kept / "shown.jsonl").write_text(_anonymous("\n".join(shown)) + "\n")


def _keep_postgres_tables(kept):
    """Keeps the tables that the release creates in PostgreSQL. Their rows would be those that it writes to SQLite."""
    server = Postgres()
    try:
        tuner("list", "--storage", url := server.new_database())
        schema = url.rpartition("%3D")[2]
        dump = [find_programs() / "pg_dump", "--schema-only", "--no-owner", "--schema", schema, url]
        lines = subprocess.check_output(dump, text=True).replace(f"{schema}.", "").splitlines()
    finally:
        server.remove()
    settings = ("--", "\\", "SET ", "SELECT ", "CREATE SCHEMA")
    (kept / "postgres.sql").write_text("".join(f"{line}\n" for line in lines if line and not line.startswith(settings)))


def _keep_builds(kept):
    # IREE's modules are large and no machine without a GPU can run them. Their names in the records are enough.
    for pattern in ("*/module.json", "*/options", "*/probed.json", "*/perplexity.json"):
        for entry in Path("home/cache").glob(pattern):
            shutil.copytree(entry.parent, kept / "cache" / entry.parent.name)
            shutil.copy(f"{entry.parent}.json", kept / "cache")


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def _keep_export(kept):
    (description := Path("export/config.json")).write_text(_anonymous(description.read_text()))
    with tarfile.open(kept / "export.tar.gz", "w:gz") as archive:
        archive.add("export", filter=_without_owner)


def _use(checkout, folder):
    os.environ.update(
        PYTHONPATH=f"{checkout}:{checkout / PLUGIN}",
        TUNER_HOME=f"{folder}/home",
        TUNER_LOCKS=folder,
        TUNER_STORAGE="",
        TUNER_INTERFERENCE_LIMIT="100%",
    )


def main(checkout, name):
    (kept := RELEASES / name).mkdir(parents=True)  # what a release has stored is never rewritten
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _use(checkout, folder)
        write_users_files(Path(folder))
        _write_traces()
        for study, (definition, options) in _STUDIES.items():
            tuner("run", _study_file(definition), "--name", study, *options)
        tuner("resume", "updated", "--update", _study_file(_THREE_CONFIGS | _UPDATE))
        _run_and_kill()
        tuner("export", "finished", "--out", "export")
        _keep_database(kept)
        _keep_postgres_tables(kept)
        _keep_builds(kept)
        _keep_export(kept)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2])
