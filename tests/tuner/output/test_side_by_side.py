import json

import pytest

from search_spaces.errors import TunerError
from storage.database import Database
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import tuner_in_process
from tests.support.facts import measurement
from tests.support.recorded import RecordedStudy
from tests.support.search import Scripted
from tuner.search.confirmation import Confirmer
from tuner.search.ledger import Ledger
from tuner.study.problem import Problem

SERVER = {"name": "server", "serve": ["echo", "{port}", "{config}"]}
SERVED = {"backend": SERVER, "workload": {"rate": "2/s"}, "limits": {"time_to_first_token": "1s"}}


@pytest.fixture
def study(tmp_path):
    def store(name, speed=100, *, confirmed=True, **content):
        made = RecordedStudy(tmp_path, name=name, **{"space": {"x": [1]}} | content)
        if speed:
            made.add({}, speed, peak_bytes=1, time_to_first_token=0.001)
        made.store()
        if speed and confirmed:
            readings = iter([0.99 * speed, speed, 1.01 * speed])

            def measure(trial, repeat):
                return ledger.add_repeat(trial.number, measurement(purpose=repeat.purpose, throughput=next(readings)))

            with (stored := Database(made.home).open(name)).lease:
                ledger = Ledger(Problem.of(stored.record), stored.trials(), stored.save_trial)
                stored.update(confirmation=Confirmer(ledger.trials, measure, 3).confirm())

    return store


def compare(*names):
    return json.loads(tuner_in_process("compare", *names, "--json").stdout)


def test_winners_figures_and_differences(study):
    study("a")
    study("b", 150, space={"x": [2]}, limits={"memory": "1GiB"})
    study("c", 151, device="h100")
    found = compare("a", "b")
    second = found["studies"][1]
    assert (found["comparable"], found["fastest"], second["best"]["config"]) == (True, "b", {"x": 2})
    assert second["low"] < second["ratio"] == 1.5 < second["high"]
    assert found["differences"].keys() == {"limits.memory", "space.x"}
    assert [compare("a", "b", "c")[key] for key in ("comparable", "fastest")] == [True, None]
    assert "b is the fastest, at 1.50× the speed of a" in tuner_in_process("compare", "a", "b").stdout


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({}, {"workload": {"input_tokens": 9}}, "different workloads"),
        ({}, {"confirmed": False}, "unconfirmed"),
        ({}, {"speed": None}, "no winner"),
        ({}, SERVED, "through a server"),
        ({}, SERVED, "counts tokens/s"),
        (SERVED, SERVED | {"limits": {"time_to_first_token": "2s"}}, "different latency limits"),
        ({"model": "one"}, {"model": "two"}, "different models"),
        ({"model": "one"}, {}, "b names no model"),
    ],
)
def test_figures_that_do_not_compare_get_a_reason_and_no_ratio(study, tmp_path, first, second, reason):
    for layers, name in enumerate(("one", "two") if "model" in first else (), 1):
        write_checkpoint(tmp_path / name, num_hidden_layers=layers)
    study("a", **first)
    study("b", **second)
    found = compare("a", "b")
    assert (found["comparable"], found["fastest"], found["studies"][1]["ratio"]) == (False, None, None)
    assert reason in tuner_in_process("compare", "a", "b", "--out", tmp_path / "page.html").stdout
    assert reason in (tmp_path / "page.html").read_text()


def test_another_rate_still_compares(study):
    study("a", **SERVED)
    study("b", **SERVED | {"workload": {"rate": "9/s"}})
    assert compare("a", "b")["comparable"]


def test_users_text_stays_text_and_secrets_stay_masked(study, tmp_path, monkeypatch):
    study("a", space={"x": ["<script>alert(1)</script>[bold]\x1b[2J"], "y": ["correct-horse-battery"]})
    study("b")
    monkeypatch.setenv("MY_PASSWORD", "correct-horse-battery")
    text = tuner_in_process("compare", "a", "b", "--out", tmp_path / "page.html").stdout
    page = (tmp_path / "page.html").read_text()
    assert "[bold]" in text
    assert "&lt;script&gt;" in page
    assert not any(unwanted in page for unwanted in ("<script", "\x1b", "horse", "://"))
    assert not any(unwanted in text for unwanted in ("\x1b", "horse"))


def test_bad_input(study, tmp_path):
    study("a")
    study("b")
    for arguments in (["a"], ["a", "a"], ["a", "unknown"], ["a", "b", "--out", tmp_path / "study.yaml"]):
        tuner_in_process("compare", *arguments, expect=2)


def test_a_stopped_study_has_no_running_trials():
    def stop(config, request):
        raise TunerError("the cluster is gone")

    with pytest.raises(TunerError):
        Scripted(stop).drive(backend={"name": "command", "run": ["true", "{n}"]}, space={"n": [1, 2]})
    shown = tuner_in_process("show", "command-cpu").stdout
    assert "unfinished" in shown
    assert "running" not in shown


def test_the_verdict_comes_first_by_cost_and_fits_a_terminal(study):
    study("fast-but-dear", 200, device={"name": "h100", "price": "3/h"})
    study("slow-but-cheap", 100, device={"name": "l4", "price": "0.72/h"})
    study("as-cheap", 101, device={"name": "l4", "price": "0.72/h"})
    names = ("fast-but-dear", "slow-but-cheap")
    assert [compare(*names)[key] for key in ("fastest", "cheapest")] == list(names)
    lines = tuner_in_process("compare", *names).stdout.splitlines()
    assert lines[0].startswith("slow-but-cheap is the cheapest, at 2 a million tokens")
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 24
    assert compare(*names, "as-cheap")["verdict"] == "The cheapest studies are within noise of each other"
