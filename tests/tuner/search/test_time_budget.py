"""Whole studies on a clock of our own, which only their work moves."""

import json
import random
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from benchmarks.traffic.simulation import Batching, Simulation
from compile_backends.base.outcome import Failure, Outcome
from compile_backends.harness import Report
from search_spaces.study_file.definition import Budget
from storage.lease import Lease
from tests.support.cli import tuner, tuner_in_process
from tests.support.search import Scripted
from tests.support.shell_study import ShellStudy
from tests.support.waiting import wait_until
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.replay import replay_report
from tuner.output.summary import summary
from tuner.workers.deadline import check_deadline
from tuner.workers.tasks import Ran

COMMAND = {"name": "command", "run": ["true", "{x}"], "metrics": {"throughput": r"(\d+)"}}
SERVER = {"name": "server", "serve": ["sh", "{port}", "{slots}", "{slowness}"]}


class Clock:
    now = 0.0

    def work(self, seconds):
        """As a worker does it: whoever waits checks the deadline twice a second."""
        end = self.now + seconds
        while self.now < end:
            self.now = min(self.now + 0.5, end)
            check_deadline()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    time = SimpleNamespace(monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr("tuner.workers.deadline.time", time)
    monkeypatch.setattr("tuner.workers.dispatch.time", time)
    monkeypatch.setattr(Lease, "spent_seconds", property(lambda _: clock.now))
    return clock


def batches(clock, seconds, generator=None):
    def run(config, _):
        clock.work(taken := seconds(config))
        noise = generator.lognormvariate(0, 0.02) if generator else 1
        return Ran(Report(throughput=10.0 * config["x"] * noise), taken, "host")

    return Scripted(run)


def served(clock, start_seconds=5):
    """The real search for a capacity, on a simulated engine."""

    def run(config, request):
        slowness = config["slowness"]
        world = Simulation(Batching(config["slots"], 0.001 * slowness, 0.008 * slowness, 0.001 * slowness), seed=0)
        report = replay_report(world, request) if request.replay else measure(world, request)
        clock.work(start_seconds + world.now())
        return Ran(replace(report, timed_from=1, timed_until=1 + world.now()), start_seconds + world.now(), "host")

    return Scripted(run)


def drive(scripted, time, **study):
    defaults = {"backend": COMMAND, "space": {"x": list(range(1, 201))}, "confirmation": {"rounds": 3}}
    return scripted.drive(budget={"time": f"{time}s"}, **defaults | study)


@pytest.mark.parametrize("seed", range(6))
def test_no_study_passes_its_time_whatever_its_runs_take(clock, seed):
    generator = random.Random(seed)
    time, usual = generator.choice([60, 300]), generator.choice([5, 15, 40])
    drive(batches(clock, lambda _: usual * generator.paretovariate(1.5), generator), time, sampler="random")
    assert clock.now <= time


def test_the_time_is_used_and_ends_with_a_confirmed_gain(clock):
    result = drive(batches(clock, lambda _: 20, random.Random(0)), 600, sampler="random")
    assert 0.75 * 600 < clock.now <= 600
    assert result.record.ending == "the budget of time is spent"
    assert result.confirmation.gain.rounds >= 3
    assert result.confirmation.gain.low > 1


def test_a_trial_that_is_stopped_is_no_failure_and_goes_on_with_more_time(clock):
    scripted = batches(clock, lambda config: 100 if config["x"] == 2 else 3)
    result = drive(scripted, 60, space={"x": [1, 2]})
    assert [(trial.outcome, trial.set_aside) for trial in result.trials] == [("ok", None), ("screened", "due")]
    assert (result.trials_spent, result.confirmation.winner, result.state) == (1, 0, "finished")
    resumed = scripted.drive(result.record.name, budget=Budget.model_validate({"time": "1h"}))
    assert (len(resumed.trials), resumed.confirmation.winner) == (2, 1)


def test_a_winner_that_there_is_no_time_to_confirm_is_called_unconfirmed(clock):
    scripted = batches(clock, lambda _: 40)
    result = drive(scripted, 100, space={"x": [1, 2]})
    assert (result.best.number, result.confirmation) == (1, None)
    assert "there was no time to confirm it; go on with `tuner resume command-cpu --time 4m`" in summary(result)
    assert scripted.drive("command-cpu", budget=Budget.model_validate({"time": "10m"})).confirmation.winner == 1


def test_a_short_budget_is_not_spent_on_confirming_the_baseline(clock):
    result = drive(batches(clock, lambda _: 100), 360)
    assert [trial.outcome for trial in result.trials] == ["ok"] * 3


def test_a_leader_that_failed_its_repeat_does_not_win_because_time_ran_out(clock):
    runs = []

    def run(config, _):
        runs.append(config["x"])
        if len(runs) <= 2:
            clock.work(5)
            return Ran(Report(throughput=10.0 * config["x"]), 5, "host")
        clock.work(5 if config["x"] == 2 else 1000)
        return Ran(Report(), 5, "host", failure=Failure(Outcome.CRASH, "it died"))

    result = drive(Scripted(run), 100, space={"x": [1, 2]})
    assert (result.best, result.confirmation.is_cut_off) == (None, True)


@pytest.mark.parametrize(("time", "start_seconds"), [(300, 5), (900, 60)])
def test_a_served_study_is_confirmed_and_replayed_within_its_time(clock, time, start_seconds):
    study = {"workload": {"input_tokens": 60, "output_tokens": 20, "rate": "2/s"}, "quality": "off"}
    study |= {"space": {"slots": [2, 4, 8, 16], "slowness": [2, 1, 3, 4]}, "limits": {"time_to_first_token": "2s"}}
    result = drive(served(clock, start_seconds), time, backend=SERVER, sampler="random", **study)
    assert clock.now <= time
    assert result.is_confirmed(result.best)
    assert result.sizing.fleet.replays


def test_short_runs_of_a_slow_server_do_not_inflate_the_gain(clock):
    """One engine is three times as fast as the other, and the limit is so loose that both reach their saturation."""
    study = {"workload": {"input_tokens": 60, "output_tokens": 20}, "quality": "off"}
    study |= {"space": {"slots": 4, "slowness": [24, 8]}, "limits": {"time_to_first_token": "90s"}}
    result = drive(served(clock), 900, backend=SERVER, **study)
    assert result.gain == pytest.approx(3, rel=0.15)


def test_a_server_with_many_slots_and_a_slow_start_is_confirmed_at_its_true_capacity(clock):
    study = {"workload": {"input_tokens": 60, "output_tokens": 40}, "quality": "off"}
    result = drive(served(clock, 80), 800, backend=SERVER, space={"slots": 128, "slowness": [4, 3]}, **study)
    each_request = 0.001 * 60 + 40 * (0.001 + 0.008 / 128)
    assert result.is_confirmed(result.best)
    assert result.best.capacity == pytest.approx(1 / each_request / result.best.config["slowness"], rel=0.1)
    assert result.confirmation.gain.ratio == pytest.approx(4 / 3, rel=0.1)


def test_a_hopeless_server_ends_in_seconds(clock):
    study = {"workload": {"input_tokens": 60, "output_tokens": 20}, "quality": "off", "confirmation": {"rounds": 0}}
    study |= {"space": {"slots": 32, "slowness": [1, 12]}, "limits": {"time_to_first_token": "5s"}}
    slow = drive(served(clock, start_seconds=0), 3600, backend=SERVER, **study).trials[1]
    assert slow.outcome == "cut_short"
    assert slow.reason.endswith("requests/s")
    assert slow.run_seconds < 15


def test_a_baseline_that_barely_misses_is_left_for_later_and_measured_in_full_if_nothing_is_better(clock):
    scripted = served(clock, start_seconds=0)
    study = {"workload": {"input_tokens": 200, "output_tokens": 10}, "quality": "off", "confirmation": {"rounds": 0}}
    study |= {"backend": SERVER, "limits": {"time_per_output_token": "50ms", "attainment": "99%"}}
    result = scripted.drive(space={"slots": 8, "slowness": [5, 1]}, **study)
    assert [trial.outcome for trial in result.trials] == ["cut_short", "ok"]
    alone = scripted.drive(space={"slots": 8, "slowness": 5}, **study)
    assert alone.trials[0].is_whole


def test_more_configs_are_advised_before_looser_limits(clock):
    def run(config, _):
        clock.work(20)
        return Ran(Report(throughput=1.0, time_to_first_token=9), 20, "host")

    backend = COMMAND | {"metrics": COMMAND["metrics"] | {"time_to_first_token": r"(\d+)"}}
    result = drive(Scripted(run), 100, backend=backend, limits={"time_to_first_token": "1s"})
    assert len(result.trials) >= 4
    assert "Next      try more configs with `tuner resume command-cpu --time 4m`; or loosen" in summary(result)


def test_a_real_run_is_killed_when_the_time_is_up(tmp_path):
    study = ShellStudy(tmp_path, "endless", [1], running="sleep 600", budget={"time": "15s"})
    result = json.loads(tuner("run", study.file, "--json", expect=1).stdout)
    assert [(trial["outcome"], trial["set_aside"]) for trial in result["trials"]] == [("screened", "due")]
    assert result["reason"] == "the budget of time is spent"
    wait_until(lambda: not study.living_scripts())


def test_the_observer_is_told_a_time_left_that_ends_within_the_budget(clock):
    with mock.patch("tests.support.search.mock.Mock", return_value=(observer := mock.MagicMock())):
        ends = []
        observer.time_left.side_effect = lambda seconds: ends.append(clock.now + seconds)
        drive(batches(clock, lambda _: 20), 600, sampler="random")
    assert len(ends) > 10
    assert all(0.7 * clock.now < end <= 600 for end in ends)


def dry_run(tmp_path, **study):
    (file := tmp_path / "study.json").write_text(json.dumps(study))
    return json.loads(tuner_in_process("run", file, "--dry-run", "--json").stdout)


def test_a_dry_run_gives_hours_and_the_cost_of_all_devices(tmp_path, tiny_llama):
    study = {"model": str(tiny_llama), "device": {"name": "h100", "count": 8, "price": "3/h"}}
    few, many, capped = (
        dry_run(tmp_path, **study, budget=each) for each in ({"trials": 8}, {"trials": 80}, {"time": "20m"})
    )
    assert 60 < few["expected_seconds"] < many["expected_seconds"]
    assert 0.9 * 1200 < capped["expected_seconds"] <= 1200
    assert many["expected_cost"] == pytest.approx(8 * 3 * many["expected_seconds"] / 3600)


def test_nothing_is_predicted_of_a_users_own_program(tmp_path):
    found = dry_run(tmp_path, backend=COMMAND, space={"x": [1, 2]}, device={"name": "cpu", "price": "1/h"})
    assert (found["expected_seconds"], found["expected_cost"]) == (None, None)
