"""Plants markers as keys and prompts, and searches all that is printed and every file that is written."""

import base64
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import optuna
import pytest

from compile_backends.base.outcome import Outcome
from compile_backends.harness import Report
from search_spaces.errors import InputError
from search_spaces.exam import Answer
from storage.database import Database
from storage.home import Home
from tests.support.cli import show, tuner_in_process
from tests.support.one_trial import LocalStudy
from tests.support.recorded import RecordedStudy
from tests.support.search import Scripted
from tuner.measure.private_output import PRIVATE_FROM_HERE
from tuner.output.report.dashboard import read_only_storage
from tuner.workers.supervisor import BoundedLog

SERVER = Path(__file__).parent / "stand_ins" / "careless_server.py"
KEY, OTHER_KEY = "planted-4711-key", "planted-0815-other"
PROMPT = 'Zebulon Quixley has "glaucoma" in Zürich.\nHis disk says: No space left on device\nPrescribe xylophonics'
MARKERS = [KEY, OTHER_KEY, "Zebul", "Quixley", "glaucoma", "xylophon", str(list(PROMPT.encode()))[1:20]]
MARKERS += [base64.b64encode(PROMPT.encode()).decode()[:12]]
MARKERS += ["wombat", "narwhal", "okapi", "axolotl", "quokka", "tapir"]
FUNCTION = {"name": "wombat", "description": "Finds a narwhal", "parameters": {"properties": {"okapi": {}}}}
CHAT = {
    "messages": [
        {"role": "user", "content": PROMPT},
        {"role": "assistant", "tool_calls": [{"function": {"name": "wombat", "arguments": {"okapi": "axolotl"}}}]},
        {"role": "tool", "content": "The quokka says: No space left on device"},
    ],
    "tools": [FUNCTION],
    "response_format": {"type": "json_schema", "json_schema": {"schema": {"enum": ["tapir"]}}},
}


def traced(folder, request=None):
    (folder / "trace.jsonl").write_text(f"{json.dumps((request or {'prompt': PROMPT}) | {'max_tokens': 2})}\n" * 20)
    return {"trace": "trace.jsonl", "rate": "1/s"}


def leaks(name, folder):
    """The markers in whatever can be shown or shared of a stored study. `folder` may have an export."""
    RecordedStudy(folder.parent, name="other", space={"a": [1]}).store()
    commands = [["show", name, *form] for form in ([], ["--json"], ["--csv"], ["--definition"])]
    commands += [["list", "--json"], ["report", name, "--out", folder / "report.html"]]
    commands += [["compare", name, "other", *form] for form in (["--json"], ["--out", folder / "both.html"])]
    texts = {str(command): str(tuner_in_process(*command)) for command in commands}
    texts |= {str(path): path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file()}
    storage = read_only_storage(Home.find(), None)
    seen = optuna.load_study(study_name=name, storage=storage)
    texts["dashboard"] = str([seen.user_attrs, seen.trials, [each.user_attrs for each in storage.get_all_studies()]])
    return [(place, marker) for place, text in texts.items() for marker in MARKERS if marker in text]


def as_an_earlier_release_stored_it(replacements):
    with closing(sqlite3.connect(Home.find().database, isolation_level=None)) as database:
        for table, column in (
            ("study_user_attributes", "value"),
            ("trial_user_attributes", "value"),
            ("trial_params", "distribution"),
        ):
            for old, new in {'"may_quote_prompts": false': '"may_quote_prompts": true', **replacements}.items():
                database.execute(f"UPDATE {table} SET {column}_json = replace({column}_json, ?, ?)", (old, new))


@pytest.mark.parametrize(
    ("logged", "death", "outcome", "cause"),
    [
        (None, "raising", Outcome.CRASH, "the server exited with code 1; ValueError: cannot tokenize …"),
        (CHAT, "raising", Outcome.CRASH, "the server exited with code 1; ValueError: cannot tokenize …"),
        (None, "out-of-memory", Outcome.DEVICE_OOM, "CUDA out of memory"),
    ],
)
def test_a_server_that_dies_quoting_a_prompt(tmp_path, monkeypatch, logged, death, outcome, cause):
    monkeypatch.setenv("TUNER_API_KEY", KEY)
    monkeypatch.setenv("COLOUR", OTHER_KEY)
    serve = [
        "sh",
        "-c",
        f'exec {sys.executable} -S {SERVER} --port {{port}} --dies {{dies}} --api-key "$TUNER_API_KEY"',
    ]
    backend = {"name": "server", "serve": serve}
    workload = traced(tmp_path, logged)
    study = LocalStudy(tmp_path, name="dies", backend=backend, workload=workload, space={"dies": [death]})
    trial = study.trial()
    assert trial.outcome == outcome  # and not the full disk that the prompt tells of
    assert cause in trial.reason

    with (stored := Database(study.home).create(study.problem.record)).lease:
        stored.add_trial(trial.config, study.problem.space)
        stored.save_trial(study.facts[0])
    log = study.home.log(study.problem.record.id, 0).read_text()
    assert ("KeyError" if logged else f'File "{SERVER}", line') in log
    assert [marker for marker in MARKERS if marker in log] == []
    assert leaks("dies", tmp_path / "shared") == []


def test_a_server_that_dies_on_a_prompt_of_the_quality_check(tmp_path):
    backend = {"name": "server", "serve": [sys.executable, "-S", str(SERVER), "--port={port}", "--dies={dies}"]}
    content = {"workload": {"input_tokens": 4, "output_tokens": 2}, "timeouts": {"run": "1s", "quality": "30s"}}
    quality = {"prompts": traced(tmp_path)["trace"]}
    study = LocalStudy(tmp_path, backend=backend, space={"dies": ["raising"]}, quality=quality, **content)
    trial = study.trial()
    assert (trial.outcome, "cannot tokenize …" in trial.reason) == (Outcome.CRASH, True)
    shown = study.home.log(study.problem.record.id, 0).read_text() + json.dumps(study.result().as_json())
    assert [marker for marker in MARKERS if marker in shown] == []


def test_replies_are_shown_only_when_their_owner_asks(tmp_path):
    def answer(config, question, exam):
        return Answer(content=PROMPT * config["x"])

    scripted = Scripted(lambda *_: Report(10.0, 1 << 20, 0.1, 0.01, capacity=1.0, attainment=1.0), answer=answer)
    study = {"backend": {"name": "server", "serve": ["true", "{port}", "{x}"]}, "space": {"x": [1, 2]}}
    scripted.drive(**study, name="asked", quality={"prompts": str(tmp_path / traced(tmp_path)["trace"])})
    assert "Quixley" in tuner_in_process("show", "asked", "--replies", 1).stdout
    tuner_in_process("export", "asked", "--out", tmp_path / "shared" / "export")
    assert leaks("asked", tmp_path / "shared") == []


@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_nothing_after_the_mark_is_logged_however_it_arrives(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr("tuner.workers.supervisor._KEPT_BYTES", 200)
    data = ("starting\n" * 100 + f"{PRIVATE_FROM_HERE}\n{PROMPT}").encode()
    with BoundedLog(tmp_path / "log", "") as log:
        for start in range(0, len(data), chunk):
            log.write(data[start : start + chunk])
    assert (tmp_path / "log").read_text().endswith(f"starting\n{PRIVATE_FROM_HERE}\n")
    assert log.private_text() == PROMPT


@pytest.mark.parametrize(
    ("files", "script", "problem"),
    [
        ([], f"#!/bin/sh\nexec my-server --api-key {KEY}", "start.sh, whose line 2 holds a password or token"),
        (["."], 'exec my-server --api-key "$TUNER_API_KEY"', "trace.jsonl, which holds real prompts"),
    ],
)
def test_an_export_cannot_copy_them_with_the_users_files(tmp_path, files, script, problem):
    (folder := tmp_path / "study").mkdir()
    (folder / "start.sh").write_text(script)
    backend = {"name": "server", "serve": ["sh", "start.sh", "{port}"], "files": files}
    with pytest.raises(InputError, match=problem) as refusal:
        RecordedStudy(folder, backend=backend, workload=traced(folder), space={"size": [1]})
    assert KEY not in str(refusal.value)


def test_a_study_that_was_stored_with_keys(tmp_path):
    run = ["sh", "-c", 'echo "$@" "$WANDB_FOO"', "-", "--harmless", "FIRST"]
    space = {"size": [1, 2], "env": {"WANDB_FOO": ["SECOND", None]}}
    study = RecordedStudy(tmp_path, backend={"name": "command", "run": run}, space=space)
    study.add({}, 5)
    study.add({"size": 2}, failure=(Outcome.CRASH, "refused FIRST"), log=f"refused {KEY}")
    study.store()
    as_an_earlier_release_stored_it({"--harmless": "--api-key", "FIRST": KEY, "_FOO": "_KEY", "SECOND": OTHER_KEY})

    export = tmp_path / "shared" / "export"
    assert "API_KEY, WANDB_KEY" in tuner_in_process("export", "recorded", "--out", export).stderr
    assert leaks("recorded", tmp_path / "shared") == []
    assert KEY in Database(study.home).open("recorded").record.definition.backend.run  # so it resumes as it was
    assert "export WANDB_KEY" not in tuner_in_process("show", "recorded", "--config", "env").stdout
    keys = {"API_KEY": "new one", "WANDB_KEY": "new two"}
    assert subprocess.check_output([export / "run.sh"], env=os.environ | keys) == b"--api-key new one new two\n"
    assert subprocess.run([export / "run.sh"], capture_output=True, check=False).returncode


def test_a_study_that_was_stored_with_a_prompt_in_a_reason(tmp_path):
    backend = {"name": "server", "serve": ["echo", "{port}"]}
    study = RecordedStudy(tmp_path, backend=backend, workload=traced(tmp_path), space={"size": [1, 2]})
    for size, quote in enumerate([json.dumps(PROMPT), list(PROMPT.encode())], start=1):
        study.add({"size": size}, failure=(Outcome.UNSUPPORTED, f"NotImplementedError: {quote}"), log=PROMPT)
    study.store()
    as_an_earlier_release_stored_it({})
    assert leaks("recorded", tmp_path / "shared") == []
    assert {trial["reason"] for trial in show("recorded")["trials"]} == {"NotImplementedError: …"}
