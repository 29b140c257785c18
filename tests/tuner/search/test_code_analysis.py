import json
from dataclasses import asdict

import pytest

from compile_backends.base.command import Command
from compile_backends.base.interface import ANALYSIS_FILE, BuildStep
from compile_backends.command.backend import CommandBackend
from compile_backends.runtime.code_analysis import CodeAnalysis
from storage.trial_rows import dump, load
from tests.support.one_trial import LocalStudy
from tuner.output.summary import summary, trials_table
from tuner.output.text import make_console
from tuner.study.judged import JudgedTrial

FOUND = CodeAnalysis(0.9, {"prefill": 0.9996, "decode": 0}, 255, 1024, "gate_up", ["a note"])


def study_that_analyzes(folder, monkeypatch, script, **options):
    def step(_backend, _config, _toolchain):
        return BuildStep("analysis", {}, lambda output, _: Command(["sh", "-c", script], folder=output), kind="host")

    monkeypatch.setattr(CommandBackend, "analysis_step", step)
    backend = {"name": "command", "compile": ["touch", "{artifact}/{r}"], "run": ["echo", "{r}"]}
    study = LocalStudy(folder, backend=backend, space={"r": ['{"throughput": 5}']}, **options)
    study.trial()
    return study, study.result()


@pytest.fixture
def writes_it():
    return f"echo '{json.dumps(asdict(FOUND))}' > {ANALYSIS_FILE}"


def test_a_compile_only_study_shows_the_analysis_as_no_measurement(tmp_path, monkeypatch, writes_it):
    _, result = study_that_analyzes(tmp_path, monkeypatch, writes_it, compile_only=True)
    (trial,) = result.trials
    assert (trial.outcome, trial.throughput) == ("compiled", None)
    assert JudgedTrial.as_last_judged(load(0, dump(result.facts[0]))).build.code_analysis == FOUND
    assert result.as_json()["trials"][0]["code_analysis"] == asdict(FOUND)
    assert result.as_json()["warnings"] == ["trial 0: a note"]
    with (console := make_console()).capture() as table:
        console.print(trials_table(result))
    for text in (table.get(), summary(result)):
        assert all(part in text for part in ("prefill 99%", "decode 0%", "255", "1,024", "not measured"))


def test_an_export_keeps_it_out_of_the_measurements(tmp_path, monkeypatch, writes_it):
    study, result = study_that_analyzes(tmp_path, monkeypatch, writes_it)
    exported = json.loads((study.deploy(result.best, tmp_path / "out") / "config.json").read_text())
    assert exported["code_analysis"] == asdict(FOUND)
    assert "code_analysis" not in exported["measurements"]


def test_a_failed_analysis_costs_only_a_note(tmp_path, monkeypatch):
    _, result = study_that_analyzes(tmp_path, monkeypatch, "echo no luck; exit 1")
    assert result.best.throughput == 5
    assert result.warnings(result.best) == ["trial 0: the generated code was not analyzed: no luck"]
