"""A study's last stage, on servers whose reports are worked out by tests/support/slots.py."""

import json
from dataclasses import replace

import numpy as np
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
from tuner.search.check.regression import stored_runs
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


def slower_in_replays(pace):
    def answer(config, request):
        if not request.replay:
            return serve(config, request)
        return Report(attainment=1, replayed=Slots(config["slots"], pace).replay(request.replay).as_json())

    return Scripted(answer)


@pytest.mark.parametrize("has_times", [True, False])
def test_a_capacity_holds_on_the_server_that_the_replays_met(study, tmp_path, has_times):
    if not has_times:
        (tmp_path / "trace.csv").write_text("input_tokens,output_tokens\n" + "20,41\n" * 300)
    result = slower_in_replays(1.5).drive(**study | {"space": {"slots": [4]}})
    best = show(NAME)["best"]

    gaps = np.tile(np.diff(burst()), 20) if has_times else np.random.default_rng(1).exponential(size=20_000)

    def attainment(rate):
        return Slots(4, 1.5).attainment((gaps / gaps.mean() / rate).cumsum(), 1)

    assert attainment(7.2) < attainment(1.3 * best["capacity"]) < 0.95 < attainment(best["capacity"])
    assert best["throughput"] == pytest.approx(41 * best["capacity"])
    (warning,) = result.warnings(result.best)
    assert "7.2 requests a second before the replays" in warning
    assert json.loads(tuner_in_process("list", "--json").stdout)["studies"][0]["best"]["capacity"] == best["capacity"]
    assert exported(tmp_path)[0]["measurements"]["capacity"] == best["capacity"]


def test_without_a_rate_a_replay_that_misses_for_no_seen_reason_lowers_the_capacity(study, tmp_path):
    def answer(config, request):
        if not request.replay:
            return serve(config, request)
        misses_often = Slots(4, limit=0.3)  # its steps are as fitted
        return Report(attainment=1, replayed=misses_often.replay(request.replay).as_json())

    (tmp_path / "trace.csv").write_text("input_tokens,output_tokens\n" + "20,41\n" * 300)
    result = Scripted(answer).drive(**study | {"space": {"slots": [4]}})
    fleet = result.sizing.fleet
    assert (fleet.replays[0].held, fleet.slowed_by) == (False, pytest.approx(1, abs=0.02))
    assert result.best.capacity == pytest.approx(fleet.capacity)
    assert fleet.capacity < 6
    assert not any("count was raised" in note for note in fleet.notes)


def test_replays_that_hold_leave_the_capacity_and_compare_sees_those_that_do_not(study):
    study |= {"space": {"slots": [4]}}
    steady, slowed = (slower_in_replays(pace).drive(**study | {"name": f"pace-{pace}"}).best for pace in (1, 2))
    assert steady.capacity == 7.2
    compared = json.loads(tuner_in_process("compare", "pace-1", "pace-2", "--json").stdout)
    assert compared["studies"][1]["ratio"] == pytest.approx(slowed.capacity / 7.2)
    assert slowed.capacity < 4  # four slots, for a second each


@pytest.mark.parametrize("rounds", [0, 2])
def test_a_check_compares_with_the_readings_and_not_with_what_replays_left_of_them(study, rounds):
    result = Scripted(serve).drive(**study | {"space": {"slots": [4]}, "confirmation": {"rounds": rounds}})
    halved = result.record.sized_fleet.updated(capacity_share=0.5)
    result = replace(result, record=result.record.updated(sized_fleet=halved))
    assert result.best.capacity == 3.6
    assert {run.capacity for run in stored_runs(result).runs} == {7.2}
