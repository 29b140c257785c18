"""The winner has one set of figures wherever it is shown, and what is doubtful about them is said."""

import csv
import io
import json
import re
from collections import Counter
from dataclasses import asdict

import pytest

from compile_backends import registry
from compile_backends.base.command import Command
from compile_backends.base.interface import ANALYSIS_FILE, BuildStep
from compile_backends.base.outcome import Failure, Outcome
from compile_backends.command.backend import CommandBackend
from compile_backends.harness import Report
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.errors import TunerError
from storage.home import Home
from storage.trial_rows import dump, load
from tests.support.cli import show, tuner_in_process
from tests.support.one_trial import LocalStudy
from tests.support.search import Scripted
from tuner.output.report.page import report_html
from tuner.output.report.table import table_data
from tuner.output.summary import summary, trials_table
from tuner.output.text import make_console
from tuner.study.judged import JudgedTrial
from tuner.workers.tasks import Ran

STUDY = {"backend": {"name": "command", "run": ["echo", "{x}"]}, "confirmation": {"rounds": 3}, "sampler": "grid"}
NAME = "command-cpu"
MISSING_LIBRARY = Ran(Report(), 1, "host", failure=Failure(Outcome.ENVIRONMENT, "libmkl.so: cannot open"))


def first_then(first, then):
    """Each config's first report, and its later ones."""
    runs = Counter()

    def run(config, _):
        runs.update([x := config["x"]])
        return first[x] if runs[x] == 1 else then.get(x, first[x])

    return Scripted(run)


def export(tmp_path, *options, expect=0):
    return tuner_in_process("export", NAME, "--out", tmp_path / "out", *options, expect=expect)


def description(tmp_path):
    return json.loads((tmp_path / "out/config.json").read_text())


def test_the_confirmed_medians_are_the_winners_figures_everywhere(tmp_path):
    first = {1: Report(10.0, time_to_first_token=0.9), 2: Report(308.0, time_to_first_token=0.111)}
    result = first_then(first, {2: Report(104.0, time_to_first_token=0.333)}).drive(space={"x": [1, 2]}, **STUDY)
    listed = json.loads(tuner_in_process("list", "--json").stdout)["studies"][0]
    said = export(tmp_path)
    for best in (show(NAME)["best"], listed["best"], description(tmp_path)["measurements"]):
        assert (best["throughput"], best["objective"], best["time_to_first_token"]) == (104, 104, 0.333)
        assert best["confirmed"] is True
    assert show(NAME)["trials"][1]["throughput"] == 308
    assert "104.0" in tuner_in_process("list").stdout
    assert "(104.0 units/s)" in said.stdout
    for text in (
        (tmp_path / "out/README.md").read_text(),
        report_html(result, Home.find()),
        tuner_in_process("show", NAME).stdout,
    ):
        assert "333" in text
        assert not re.search("(?<!trials in )(?<!after )111 ms", text)  # the study itself may take just that long
        assert "first read 308.0 units/s, and 104.0 when measured again" in text


def test_an_unconfirmed_winner_is_called_that(tmp_path):
    result = Scripted(lambda *_: Report(5.0)).drive(space={"x": [1]}, **STUDY | {"confirmation": {"rounds": 0}})
    assert show(NAME)["best"]["confirmed"] is False
    texts = [export(tmp_path).stdout, (tmp_path / "out/README.md").read_text(), report_html(result, Home.find())]
    for text in (*texts, tuner_in_process("list").stdout, tuner_in_process("show", NAME).stdout):
        assert "unconfirmed" in text


def test_a_trial_that_broke_a_limit_in_confirmation_is_not_passed_off(tmp_path):
    first = {1: Report(10.0, time_to_first_token=0.5), 2: Report(20.0, time_to_first_token=0.5)}
    scripted = first_then(first, {2: Report(20.0, time_to_first_token=3)})
    result = scripted.drive(space={"x": [1, 2]}, limits={"time_to_first_token": "1s"}, **STUDY)
    assert result.best.number == 0
    assert "when measured again, time_to_first_token is 3.0 s" in export(tmp_path, "--trial", 1).stderr
    assert description(tmp_path)["measurements"]["outcome"] == "over_limit"
    assert table_data(result, result.space)["trials"][1]["outcome"] == "over_limit"


def test_where_no_candidate_is_confirmed_it_names_the_limit_the_nearest_miss_and_a_next_step():
    first = dict.fromkeys([1, 2], Report(10.0, time_to_first_token=0.5))
    then = {1: Report(10.0, time_to_first_token=3), 2: Report(10.0, time_to_first_token=1.2)}
    first_then(first, then).drive(space={"x": [1, 2]}, limits={"time_to_first_token": "1s"}, **STUDY)
    said = tuner_in_process("show", NAME).stdout
    assert "time_to_first_token. The closest, trial 1, was 20% over" in said
    assert f"tuner export {NAME} --trial 1" in said


def test_limits_that_the_run_never_reports_leave_no_winner():
    limits = {"time_to_first_token": "1s", "time_per_output_token": "1s", "memory": "1GiB", "perplexity_increase": "5%"}
    Scripted(lambda *_: Report(5.0, time_to_first_token=0.1)).drive(space={"x": [1]}, limits=limits, **STUDY)
    assert show(NAME)["best"] is None
    assert show(NAME)["trials"][0]["unchecked"] == ["memory", "time_per_output_token", "perplexity_increase"]
    assert "Unchecked trial 0: memory could not be checked" in tuner_in_process("show", NAME).stdout


@pytest.mark.parametrize("baseline", [Report(1.0, time_to_first_token=0.1), Report(1.0, time_to_first_token=9)])
def test_a_value_that_breaks_its_own_environment_is_dropped(baseline):
    reports = {"openblas": baseline, "mkl": MISSING_LIBRARY, "blis": Report(2.0, time_to_first_token=0.1)}
    scripted = Scripted(lambda config, _: reports[config["x"]])
    result = scripted.drive(space={"x": list(reports)}, limits={"time_to_first_token": "1s"}, **STUDY)
    assert (result.state, result.best.config, result.dropped_values) == ("finished", {"x": "blis"}, {"x": ["mkl"]})

    reports["mkl"] = Report(9.0, time_to_first_token=0.1)  # it is installed, so its trial is redone under its number
    result = scripted.drive(NAME)
    assert (result.best.number, result.confirmation.winner, result.confirmation.throughput) == (1, 1, 9)


def test_a_baseline_that_breaks_its_own_environment_stops_the_study_only_once():
    scripted = Scripted(lambda config, _: MISSING_LIBRARY if config["x"] == "mkl" else Report(2.0))
    with pytest.raises(TunerError, match="libmkl"):
        scripted.drive(space={"x": ["mkl", "blis"]}, **STUDY)
    assert scripted.drive(NAME).best.config == {"x": "blis"}


def test_an_environment_that_breaks_for_every_config_stops_the_study():
    reports = iter([Report(1.0)])
    with pytest.raises(TunerError, match="trial 1 found the environment broken"):
        Scripted(lambda *_: next(reports, MISSING_LIBRARY)).drive(space={"x": [1, 2, 3]}, **STUDY)
    assert show(NAME)["dropped_values"] == {}


def test_a_study_whose_backend_is_gone_is_still_shown(monkeypatch, tmp_path):
    Scripted(lambda config, _: Report(1.0 * config["x"])).drive(space={"x": [1, 2]}, **STUDY)
    monkeypatch.delitem(registry._BUILT_IN, "command")
    assert show(NAME)["best"]["config"] == {"x": 2}
    assert "x=2" in tuner_in_process("show", NAME).stdout
    tuner_in_process("report", NAME, "--out", tmp_path / "report.html")


def test_a_study_that_was_only_compiled_cannot_be_exported(tmp_path):
    Scripted(None).drive(space={"x": [1]}, compile_only=True, **STUDY)
    assert "nothing of command-cpu has been measured" in export(tmp_path, expect=1).stderr


def test_values_that_differ_in_control_characters_differ_in_csv():
    values = ["a\rb", "ab", "a\\x0db", "a\x1b[1mb"]
    Scripted(lambda *_: Report(1.0)).drive(space={"x": values}, **STUDY)
    rows = csv.DictReader(io.StringIO(tuner_in_process("show", NAME, "--csv").stdout))
    assert len({row["config.x"] for row in rows}) == len(values)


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
