import itertools
import re
from types import SimpleNamespace

from compile_backends.harness import Report
from tests.support.search import Scripted
from tuner.measure.stage import announce, announcing, stage_of
from tuner.output.progress import ProgressDisplay

SERVER = {"name": "server", "serve": ["sh", "{port}", "{slots}"]}


def finished_search():
    def run(*_):
        return Report(300.0, capacity=12.5, attainment=1)

    return Scripted(run).drive(backend=SERVER, space={"slots": [1]}, budget={"trials": 1}, quality="off")


def test_a_terminal_shows_requests_and_a_clock_that_runs_on_after_the_last_trial(monkeypatch, capsys):
    result, now = finished_search(), [0.0]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("tuner.output.progress.time", SimpleNamespace(monotonic=lambda: now[0]))
    with ProgressDisplay(result) as display:
        display.time_left(600)
        now[0] = 240
        display.activity("confirming trial 0: saturating the server")
    shown = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", capsys.readouterr().err)
    assert re.search(r"4m0\ds, about 6m00s left", shown)
    assert "best 12.5 requests/s" in shown
    assert "confirming trial 0: saturating the server" in shown


def test_the_driver_sees_only_the_stage_of_the_run_that_is_under_way(tmp_path, monkeypatch):
    log = tmp_path / "0.log"
    with announcing(log) as variables:
        monkeypatch.setenv(*itertools.chain(*variables.items()))
        announce("starting the server")
        assert (stage_of(log, since=0), stage_of(log, since=2**40)) == ("starting the server", "")
    assert not list(tmp_path.glob("0.*"))
