import itertools
import json

import pytest

from compile_backends.harness import Report
from tests.support.cli import show, tuner_in_process
from tests.support.search import Scripted
from tuner.workers.tasks import Ran

STUDY = {"backend": {"name": "command", "run": ["echo", "{x}"]}, "confirmation": {"rounds": 2}, "sampler": "grid"}


@pytest.fixture(autouse=True)
def usual_limit(monkeypatch):
    monkeypatch.delenv("TUNER_INTERFERENCE_LIMIT")


def machine(slow_runs, *, is_seen=True):
    """A config's speed is its x, and a quarter of that in these runs."""
    runs = itertools.count()

    def run(config, request):
        is_slow = next(runs) in slow_runs
        speed = config["x"] / (4 if is_slow else 1)
        is_cut = speed < (request.give_up_below or 0)
        report = Report(throughput_bound=request.give_up_below) if is_cut else Report(throughput=speed)
        return Ran(report, 1.0, "host", interference=0.6 if is_slow and is_seen else 0.01)

    return Scripted(run)


def readings(result):
    return [trial.throughput for trial in result.trials]


def test_a_disturbed_reading_is_repeated_and_cuts_nothing_short():
    result = machine({1, 2}).drive(space={"x": [100, 120, 110]}, **STUDY)
    assert readings(result) == [100, 120, 110]
    assert [trial.repeats for trial in result.trials] == [0, 2, 0]
    assert (result.best.number, result.as_json()["disturbed"], result.as_json()["warnings"]) == (1, False, [])


def test_what_stayed_disturbed_is_measured_again_once_the_machine_is_quiet():
    result = machine(range(1, 6)).drive(space={"x": [100, 130, 110, 105]}, **STUDY)
    assert readings(result) == [100, 130, 110, 105]
    assert (result.best.number, result.trials_spent, result.as_json()["disturbed"]) == (1, 4, False)


def test_on_a_machine_that_stays_busy_the_study_ends_and_says_so_everywhere(tmp_path):
    scripted = machine(range(1000))
    result = scripted.drive(space={"x": [10, 100, 20, 30]}, **STUDY)
    assert (result.state, result.best.throughput, result.best.interference) == ("finished", 25, 0.6)
    assert len(scripted.measured) == 4 + 3 + len(result.confirmation.runs)
    name = result.record.name
    assert show(name)["disturbed"]
    exported = tuner_in_process("export", name, "--out", tmp_path / "out")
    tuner_in_process("report", name, "--out", tmp_path / "report.html")
    files = [(tmp_path / file).read_text() for file in ("out/README.md", "out/config.json", "report.html")]
    for text in (tuner_in_process("show", name).stdout, json.dumps(show(name)), exported.stderr, *files):
        assert "the machine was busy" in text
        assert "60% of the device" in text


def test_a_slowdown_that_no_meter_sees_is_caught_by_measuring_a_known_config_again():
    speeds = [100, 101, 102, 103, 150, 104, 105, 106, 107, 108]
    result = machine(range(3, 11), is_seen=False).drive(space={"x": speeds}, **STUDY)
    assert readings(result) == speeds
    assert (result.best.number, result.as_json()["disturbed"]) == (4, False)


def test_a_study_that_began_on_a_slow_machine_measures_its_first_trials_again():
    speeds = [100, 150, 101, 102, 103, 104, 105]
    assert readings(machine(range(3), is_seen=False).drive(space={"x": speeds}, **STUDY)) == speeds


def test_a_slowdown_that_lasts_is_reported():
    result = machine(range(3, 1000), is_seen=False).drive(space={"x": [100, 101, 102, 103, 150, 104]}, **STUDY)
    assert result.best.number == 4
    assert "a known config ran up to 75% slower" in result.warnings(result.best)[0]
    assert "cut_short" not in {trial.outcome for trial in result.trials}


def test_trials_and_confirmation_runs_say_when_they_ran():
    shown = machine(()).drive(space={"x": [1, 2]}, **STUDY).as_json()
    runs = [*shown["trials"], *shown["confirmation"]["runs"]]
    times = [time for run in runs for time in (run["started_at"], run["ended_at"])]
    assert times == sorted(times)
    assert {run["interference"] for run in runs} == {0.01}
