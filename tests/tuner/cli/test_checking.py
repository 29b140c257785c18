"""`check`, with real scripts and without Ray."""

import json
import shutil
from dataclasses import replace

import pytest

from compile_backends.base.outcome import Blame, Failure, Outcome
from compile_backends.command.backend import CommandBackend
from compile_backends.harness import Report
from search_spaces.errors import TunerError
from tests.support.cli import show, tuner_in_process
from tests.support.recorded import RecordedStudy
from tests.support.search import InlineSite
from tests.support.served import QUEUEING_SERVER
from tuner import api
from tuner.workers.tasks import Ran, Tasks

RUN = """echo '{{"throughput": '$(($(cat "$1/x") * {speed}))', "time_to_first_token": {wait}, "perplexity": {loss}}}'"""


@pytest.fixture(autouse=True)
def inline(monkeypatch):
    for module in ("driver", "check.run"):
        monkeypatch.setattr(f"tuner.search.{module}.LocalSite", InlineSite)
    monkeypatch.setattr("signal.signal", lambda *_: None)


class Project:
    def __init__(self, folder, **more):
        (folder := folder / "project").mkdir()
        self.folder, self.file = folder, folder / "study.json"
        self.write("build.sh", 'echo $1 > "$2/x"')
        self.set()
        backend = {"compile": ["sh", "build.sh", "{x}", "{artifact}"], "run": ["sh", "run.sh", "{artifact}"]}
        study = {"name": "s", "backend": {"name": "command", "files": ["build.sh"], **backend}, "space": {"x": [1]}}
        self.file.write_text(json.dumps(study | {"limits": {"time_to_first_token": "1s"}} | more))
        tuner_in_process("run", self.file)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def set(self, speed=100, wait=0.5, loss=10):
        self.write("run.sh", RUN.format(speed=speed, wait=wait, loss=loss))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, confirmation={"rounds": 2})


def check(*options, expect):
    return json.loads(tuner_in_process("check", "s", "--json", *options, expect=expect).stdout)


def test_a_slower_script_regresses_and_is_named_and_the_study_stays_as_it_was(project):
    before, same = show("s"), check(expect=0)
    assert [same[key] for key in ("ratio", "low", "high", "regressed", "changes")] == [1, 1, 1, False, []]
    assert not same["rebuilt"]
    project.set(speed=85)
    found = check(expect=1)
    assert (found["ratio"], found["regressed"], found["changes"][0]["what"]) == (0.85, True, "run.sh")
    assert "Changed   run.sh was" in tuner_in_process("check", "s", "--tolerance", "20%").stdout
    assert "tuner run STUDY.yaml --from s " in tuner_in_process("check", "s", expect=1).stdout
    assert '"throughput": 85' in tuner_in_process("logs", "s", "check").stdout
    assert show("s") == before


def test_a_changed_build_is_built_again(project):
    project.write("build.sh", 'echo 3 > "$2/x"')
    found = check(expect=0)
    assert (found["ratio"], found["rebuilt"], found["changes"][0]["what"]) == (3, True, "build.sh")


@pytest.mark.parametrize(("change", "limit"), [({"wait": 1.05}, "time_to_first_token"), ({"loss": 11}, "perplexity")])
def test_a_broken_limit_regresses(project, change, limit):
    project.set(**change)
    found = check(expect=1)
    assert (found["ratio"], len(found["reasons"])) == (1, 1)
    assert found["reasons"][0].startswith(limit)


@pytest.mark.parametrize(
    ("script", "text", "code"),
    [
        ("build.sh", "echo 'error: unknown option'; exit 1", 1),
        ("run.sh", "exit 3", 1),
        ("run.sh", "echo \"ModuleNotFoundError: No module named 'engine.old'\"; exit 1", 1),
        ("run.sh", "echo 'RuntimeError: No CUDA GPUs are available'; exit 1", 2),
        ("run.sh", "echo 'ImportError: no GPU driver wrapper for these devices in engine.disk'; exit 1", 1),
        ("run.sh", "echo \"PermissionError: Permission denied: '/dev/kfd'\"; exit 1", 2),
        ("build.sh", "echo 'No space left on device'; exit 1", 2),
    ],
)
def test_a_failure_regresses_unless_the_machine_is_to_blame(project, script, text, code):
    project.write(script, text)
    done = tuner_in_process("check", "s", expect=code)
    assert ("REGRESSED" in done.stdout) == (code == 1)


@pytest.mark.parametrize(("blame", "code"), [(None, 1), (Blame.DEVICE, 2), (Blame.MACHINE, 2), (Blame.WORKER, 4)])
@pytest.mark.parametrize("words", ["check the GPU's driver and the disk", "its worker was lost", "mend it"])
def test_the_exit_code_follows_the_cause_and_not_our_wording(project, monkeypatch, words, blame, code):
    failure = Failure(Outcome.ENVIRONMENT, words, words, blame=blame)
    monkeypatch.setattr(Tasks, "run", lambda *_: Ran(Report(), 1, "host", failure=failure))
    tuner_in_process("check", "s", expect=code)


def test_a_disturbed_machine_gets_no_verdict(project, monkeypatch):
    monkeypatch.setenv("TUNER_INTERFERENCE_LIMIT", "10%")
    monkeypatch.setattr(Tasks, "run", lambda *_: Ran(Report(throughput=40), 1, "host", interference=0.6))
    found = check(expect=3)
    assert (found["verdict"], found["regressed"], found["ratio"]) == ("disturbed", None, None)


@pytest.mark.parametrize("found", [{"target": "another CPU"}, {"missing": "there is no card"}, {"devices": []}])
def test_other_hardware_is_no_regression(project, monkeypatch, found):
    probe = CommandBackend.probe
    monkeypatch.setattr(CommandBackend, "probe", lambda self: replace(probe(self), **found))
    assert "cannot check s" in tuner_in_process("check", "s", expect=2).stderr


def test_bad_input_is_no_regression(project, tmp_path):
    RecordedStudy(tmp_path).store()
    tolerances = [("s", "--tolerance", text) for text in ("10", "-5%", "100%", "nan%")]
    for arguments in (("unknown",), ("recorded",), ("s", "--ray-address", "no address"), *tolerances):
        tuner_in_process("check", *arguments, expect=2)
    shutil.rmtree(project.folder)
    assert "does not exist" in tuner_in_process("check", "s", expect=2).stderr


@pytest.mark.parametrize("error", [TunerError("Ray has gone"), KeyError("a bug")])
def test_a_failure_of_the_check_itself_is_no_regression(project, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(Tasks, "run", fail)
    tuner_in_process("check", "s", expect=4)


def test_an_unconfirmed_winner_is_checked_with_a_warning(tmp_path):
    Project(tmp_path, confirmation={"rounds": 0}).set(speed=80)
    assert "unconfirmed" in check(expect=1)["warnings"][0]


@pytest.mark.parametrize("rounds", [0, 2])
def test_a_served_winner_is_measured_by_the_method_of_its_stored_figure(tmp_path, monkeypatch, rounds):
    capacity, confirming = 4.0, []

    def serve(_, config, folders, request):
        confirming.append(request.confirm)
        if not capacity or (request.confirm or 0) > 2 * capacity:
            return Ran(Report(attainment=0), 1, "host")
        return Ran(Report(throughput=64 * capacity, capacity=capacity, attainment=1), 1, "host")

    monkeypatch.setattr(Tasks, "run", serve)
    backend = {"name": "server", "serve": ["python3", str(QUEUEING_SERVER), "--port={port}"]}
    Project(tmp_path, backend=backend, workload={"rate": "2/s"}, confirmation={"rounds": rounds}, quality=False)
    capacity = 3.0
    confirming.clear()
    assert check(expect=1)["ratio"] == 0.75
    assert set(confirming) == {4.0 if rounds else None}
    capacity = 1.0
    assert check(expect=1)["ratio"] == 0.25
    capacity = None
    assert "no load keeps the limits" in check(expect=1)["reasons"][0]


def test_from_python_a_regression_is_a_result(project, tmp_path):
    project.set(speed=50)
    assert api.check("s")["regressed"]
    assert api.check("s", tolerance="60%")["regressed"] is False
    RecordedStudy(tmp_path).store()
    assert api.compare("s", "recorded", out=tmp_path / "page.html")["reasons"] == ["recorded has no winner"]
