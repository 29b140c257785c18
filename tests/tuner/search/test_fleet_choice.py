"""A study's last stage, on servers whose reports are worked out by tests/support/slots.py."""

import json

import pytest
import yaml

from compile_backends.base.outcome import Failure, Outcome
from compile_backends.harness import Report
from storage.home import Home
from tests.support.cli import show, tuner_in_process
from tests.support.search import Scripted
from tests.support.slots import Slots, burst
from tuner.output.report.charts import charts
from tuner.output.report.page import report_html
from tuner.workers.tasks import Ran

NAME = "server-cpu"


@pytest.fixture
def study(tmp_path):
    rows = (f"{round(1000 * time)},20,41\n" for time in burst())
    (trace := tmp_path / "trace.csv").write_text("timestamp_ms,input_tokens,output_tokens\n" + "".join(rows))
    return {
        "backend": {"name": "server", "serve": ["sh", "{port}", "{slots}"]},
        "space": {"slots": [2, 4]},
        "workload": {"trace": str(trace)},
        "device": {"name": "cpu", "price": "1/h"},
        "limits": {"time_to_first_token": "2s"},
        "confirmation": {"rounds": 2},
        "sampler": "grid",
    }


def serve(config, request, capacities=None):
    server = Slots(config["slots"])
    if request.replay:
        return Report(attainment=1, replayed=server.replay(request.replay).as_json())
    capacity = (capacities or {}).get(server.slots, 1.8 * server.slots)
    return Report(41 * capacity, capacity=capacity, attainment=1, timings=server.timings().as_json())


def exported(tmp_path, *options):
    tuner_in_process("export", NAME, "--out", out := tmp_path / f"out{len(options)}", *options)
    manifest = next(yaml.safe_load_all((out / "kubernetes.yaml").read_text()))
    return json.loads((out / "config.json").read_text()), manifest, (out / "README.md").read_text()


def test_the_simulated_count_reaches_the_result_the_report_and_the_export(study, tmp_path):
    result = Scripted(serve).drive(**study)
    (tmp_path / "trace.csv").unlink()
    sizing = show(NAME)["sizing"]
    assert 9 <= (replicas := sizing["replicas"]) <= 12  # dividing by the capacity gives 3
    assert (sizing["routing"], sizing["cost_per_month"]) == ("random", 730 * replicas)
    assert sizing["attainment"] >= sizing["attainment_low"] >= 0.95
    said = {line.split()[0]: line for line in tuner_in_process("show", NAME).stdout.splitlines() if line}
    assert "in the worst five minutes" in said["Simulated"]
    assert f"a replay of one replica's share of {replicas}" in said["Measured"]
    assert f"{replicas} replicas of trial 1 can serve" in report_html(result, Home.find())
    assert [chart.title.split()[0] for chart in charts(result)[:4]] == ["Load", "Attainment", "Attainment", "Cost"]

    config, manifest, readme = exported(tmp_path)
    assert config["replicas"] == manifest["spec"]["replicas"] == replicas
    assert config["autoscaling"]["requests_per_second"] == pytest.approx(sizing["rate"] / replicas, rel=0.01)
    assert manifest["metadata"]["annotations"]["tuner/routing"] == "random"
    assert "requests in flight" in readme
    assert exported(tmp_path, "--trial", "0")[0]["replicas"] > 1.7 * replicas


@pytest.mark.parametrize("rounds", [0, 2])
def test_the_cheaper_fleet_wins_over_the_higher_capacity(study, rounds):
    scripted = Scripted(lambda config, request: serve(config, request, {2: 3.6, 4: 2}))
    result = scripted.drive(**study | {"confirmation": {"rounds": rounds}})
    assert (result.best.config["slots"], result.is_confirmed(result.best)) == (4, bool(rounds))
    assert result.gain == pytest.approx(2 / 3.6)
    assert "Trial 1 wins by its fleet" in result.sizing.fleet.notes[0]
    assert len(result.sizing.fleet.replays) == bool(rounds)


def test_only_a_new_rate_or_routing_is_sized_again(study, tmp_path):
    scripted = Scripted(serve)
    before = scripted.drive(**study).sizing
    (tmp_path / "trace.csv").unlink()

    def update(**changes):
        scripted.measured.clear()
        return scripted.drive(NAME, resume={"update": study | changes}).sizing

    assert update(device={"name": "cpu", "price": "2/h"}).cost_per_hour == 2 * before.cost_per_hour
    assert not scripted.measured
    assert update(workload=study["workload"] | {"routing": "least_loaded"}).replicas < before.replicas
    assert len(scripted.measured) == 1
    assert "LEAST_REQUEST" in exported(tmp_path)[0]["warnings"][-1]


def test_a_server_that_dies_in_every_replay_is_not_proved(study):
    died = Ran(Report(), 1.0, "host", failure=Failure(Outcome.CRASH, "it died"))
    scripted = Scripted(lambda config, request: died if request.replay else serve(config, request))
    fleet = scripted.drive(**study | {"space": {"slots": [4]}}).sizing.fleet
    assert not fleet.is_proved
    assert "it died" in fleet.notes[-1]


def test_a_study_whose_rate_no_fleet_serves_says_so(study):
    result = Scripted(serve).drive(**study | {"limits": {"time_to_first_token": "50ms"}})
    assert (result.succeeded, show(NAME)["sizing"]["replicas"]) == (False, None)
    assert "No number of replicas keeps `time_to_first_token`" in tuner_in_process("show", NAME).stdout
    assert "No fleet serves" in report_html(result, Home.find())
