"""What an update makes of the trials that a study has."""

import random
from dataclasses import replace

import pytest

from compile_backends.base.outcome import Failure, Outcome
from compile_backends.harness import Report
from search_spaces.study_file.definition import Budget
from search_spaces.units import MIB
from storage.home import Home
from tests.support.changing import NAME, STUDY, Changing, by_x, outcomes
from tests.support.cli import show, tuner_in_process
from tuner.output.report.page import report_html
from tuner.workers.tasks import Ran

CONFIRMED = {"confirmation": {"rounds": 2}}


def test_limits_are_tightened_and_loosened_without_a_run():
    study = Changing(by_x)
    first = study.start(limits={"memory": "350MiB"})
    assert (first.best.config, outcomes(first)[4]) == ({"x": 3}, "over_limit")
    tighter = study.update(limits={"time_to_first_token": "2s"})
    assert (outcomes(tighter), study.measured) == ({1: "ok", 2: "ok", 3: "over_limit", 4: "over_limit"}, [])
    assert tighter.trials[3].reason == "time_to_first_token is 4.0 s, and the limit is 2.0 s"
    looser = study.update(limits={})
    assert (looser.best.config, looser.best.reason, study.measured) == ({"x": 4}, None, [])
    assert study.update().trials == first.trials


def test_a_run_that_was_stopped_at_the_memory_limit_is_only_a_lower_bound():
    limit = [250]

    def stopped(config, request):
        return by_x(config, request) if 100 * config["x"] <= limit[0] else Report(peak_bytes=(limit[0] + 10) * MIB)

    study = Changing(stopped)
    study.start(limits={"memory": "250MiB"}, budget={"trials": 4})
    assert (outcomes(study.update(limits={"memory": "255MiB"}))[3], study.measured) == ("over_limit", [])
    limit[0] = 350
    result = study.update(limits={"memory": "350MiB"})
    assert (result.best.config, study.runs(), result.trials_spent) == ({"x": 3}, {3: 1, 4: 1}, 4)
    assert (result.trials[3].outcome, result.trials[3].peak_bytes) == ("over_limit", 360 * MIB)


def test_a_trial_that_was_cut_short_is_measured_only_once_it_could_win():
    def run(config, request):
        speed = {1: 100.0, 2: 10.0, 3: 90.0}[config["x"]]
        if speed < (request.give_up_below or 0):
            return Report(throughput_bound=request.give_up_below)
        return Report(throughput=speed, time_to_first_token=speed)

    study = Changing(run)
    assert outcomes(study.start(space={"x": [1, 2, 3]}))[2] == "cut_short"
    assert (outcomes(study.update(limits={"time_to_first_token": "95s"}))[2], study.measured) == ("cut_short", [])
    assert (study.update(limits={"time_to_first_token": "50s"}).best.config, study.runs()) == ({"x": 2}, {2: 1})


def test_a_timeout_is_tried_again_only_with_more_time():
    study = Changing(lambda *_: Ran(Report(), 5, "host", Failure(Outcome.TIMEOUT, "stopped after 5 s")))
    study.start(space={"x": [1]}, timeouts={"run": "5s"})
    study.run = by_x
    assert outcomes(study.update(timeouts={"run": "4s"})) == {1: "timeout"}
    assert outcomes(study.update(timeouts={"run": "1m"})) == {1: "ok"}


@pytest.mark.parametrize("ruling_out", [{"rules": ["x < 4"]}, {"space": {"x": [1, 2, 3]}}])
def test_a_winner_that_is_ruled_out_keeps_its_figures_and_can_come_back(ruling_out, tmp_path):
    study = Changing(by_x)
    first = study.start()
    result = study.update(**ruling_out)
    assert (result.best.config, outcomes(result)[4], result.trials[3].throughput) == ({"x": 3}, "excluded", 40)
    assert result.trials_spent == 4
    assert "cannot be exported" in tuner_in_process("export", NAME, "--trial", 3, "--out", tmp_path, expect=2).stderr
    assert (study.update().trials, study.measured) == (first.trials, [])


def test_a_baseline_that_a_rule_screened_is_measured_when_the_budget_allows():
    study = Changing(by_x)
    study.start(rules=["x > 1"], budget={"trials": 3})
    assert (outcomes(study.update(rules=[]))[1], study.measured) == ("due", [])
    assert (study.drive(NAME, budget=Budget(trials=4)).gain, study.runs()) == (4, {1: 1})


def test_the_baseline_moves_as_it_would_in_a_new_study():
    study = Changing(lambda config, _: Report(throughput=60.0 / config["x"]))
    study.start(**CONFIRMED)
    result = study.update(space={"x": [3, 2]})  # a command's baseline has the first value of each knob
    assert (result.baseline.number, result.best.number, result.gain) == (2, 1, pytest.approx(1.5))
    assert 1 not in study.runs()
    result = study.update(baseline={"x": 6})
    assert (result.baseline.number, result.baseline.outcome, result.gain) == (4, "ok", pytest.approx(6))
    assert show(NAME)["baseline"]["config"] == {"x": 6}
    assert "Trial 0 runs at 6.00× the speed of the baseline" in report_html(result, Home.find())


def test_an_added_flag_keeps_the_trials_that_left_it_out_and_an_added_knob_does_not():
    study = Changing(by_x)
    study.start(space={"x": [1, 2]})
    result = study.update(space={"x": [1, 2], "flags": {"-O": [None, 3]}}, rules=["value('-O') != 3 or x > 1"])
    assert (study.measured, [trial.outcome for trial in result.trials]) == ([{"x": 2, "-O": 3}], ["ok"] * 3)
    result = study.update(space={"x": [1, 2], "y": 5})
    assert (study.runs(), result.best.config) == ({1: 1, 2: 1}, {"x": 2, "y": 5})
    assert result.trials[0].reason == "it was run without y, which the space now sets"
    assert (study.update().best.config, study.measured) == ({"x": 2}, [])


def test_a_duplicate_binary_takes_the_place_of_its_twin():
    backend = {"name": "command", "compile": ["true", "{x}"], "run": ["echo", "{artifact}"]}
    study = Changing(by_x, checksum=lambda entry, step: min(step.key["knobs"]["x"], 2))
    assert outcomes(study.start(backend=backend, space={"x": [1, 2, 3]}))[3] == "screened"
    assert (outcomes(study.update(limits={"memory": "1GiB"}))[3], study.measured) == ("screened", [])
    assert study.update(rules=["x != 2"]).best.config == {"x": 3}


def test_quality_is_judged_anew_and_a_build_that_now_passes_is_timed(tiny_llama):
    study = Changing(lambda config, _: Report(throughput=2.0 if config["dtype"] == "nf4" else 1.0))
    study.perplexity = lambda step: 11.0 if step.name == "score" and study.measured else 10.0  # all but the baseline
    space = {"dtype": ["fp16", "nf4"]}
    first = study.start(model=str(tiny_llama), backend="iree", space=space, baseline={"dtype": "fp16"})
    assert (outcomes(first, "dtype")["nf4"], first.trials[1].throughput) == ("over_limit", None)
    study.perplexity = lambda step: 11.0 if step.name == "score" else 10.0
    assert study.update(limits={"perplexity_increase": "20%"}).best.config["dtype"] == "nf4"
    assert study.runs("dtype") == {"nf4": 1}
    assert (study.update().best.config["dtype"], study.measured) == ("fp16", [])


def test_a_new_limit_that_no_run_reported_a_figure_for_leaves_no_winner_until_it_is_lifted():
    study = Changing(by_x)
    study.start()
    assert study.update(limits={"perplexity_increase": "1%"}).best is None
    assert (show(NAME)["trials"][0]["unchecked"], study.measured) == (["perplexity_increase"], [])
    assert (study.update().best.config, study.measured) == ({"x": 4}, [])


def test_what_was_screened_for_memory_is_tried_under_a_higher_limit(tiny_llama):
    study = Changing(lambda *_: Report(throughput=1.0))
    first = study.start(model=str(tiny_llama), backend="iree", space={"batch_size": [1, 2]}, limits={"memory": "1MiB"})
    assert {trial.outcome for trial in first.trials} == {"screened"}
    assert outcomes(study.update(limits={"memory": "2GiB"}), "batch_size") == {1: "ok", 2: "ok"}


def test_a_compile_only_study_builds_only_what_is_new():
    backend = {"name": "command", "compile": ["true", "{x}"], "run": ["echo", "{artifact}"]}
    study = Changing(by_x)
    study.study = STUDY | {"backend": backend}
    study.drive(**study.study, compile_only=True)
    result = study.update(space={"x": [1, 2, 5]})
    assert outcomes(result) == {1: "compiled", 2: "compiled", 3: "excluded", 4: "excluded", 5: "compiled"}
    assert outcomes(study.update()) == dict.fromkeys([1, 2, 3, 4], "compiled") | {5: "excluded"}
    assert (len(study.built), study.measured) == (5, [])


def test_the_confirmation_stands_while_its_runs_lead_to_the_same_winner():
    study = Changing(by_x)
    first = study.start(**CONFIRMED)
    kept = study.update(limits={"memory": "500MiB"}, rules=["x != 2"], budget={"trials": 30})
    assert (kept.gain, kept.is_confirmed(kept.best), study.measured) == (first.gain, True, [])
    assert kept.best.constraints == {"memory": pytest.approx(-0.2)}
    kept = study.update(rules=["x > 1"])
    assert (kept.gain, kept.is_confirmed(kept.best), study.measured) == (None, True, [])
    again = study.update(limits={"memory": "350MiB"})
    assert (again.best.config, again.is_confirmed(again.best), study.runs().keys()) == ({"x": 3}, True, {1, 3})


def test_a_limit_that_only_the_confirmed_runs_break_ends_the_winner():
    study = Changing(lambda config, r: replace(by_x(config, r), time_to_first_token=config["x"] + r.is_repeat / 2))
    study.start(**CONFIRMED)
    assert study.update(limits={"time_to_first_token": "4.2s"}).best.config == {"x": 3}
    assert study.update().best.config == {"x": 4}


@pytest.mark.parametrize("sampler", ["frugal", "tpe", "random", "grid", "QMCSampler"])
def test_after_any_updates_the_winner_is_a_new_studys_and_nothing_was_measured_twice(sampler):
    study, draw, seen = Changing(by_x), random.Random(sampler), []
    study.start(sampler=sampler, space={"x": [1, 2], "mode": ["a", "b"]}, budget={"trials": 2})
    for _ in range(4):
        seen += study.measured
        xs, modes = draw.sample(range(1, 7), draw.randint(1, 4)), draw.sample("abc", draw.randint(1, 2))
        most, banned = draw.randint(2, 6), draw.randint(1, 6)
        changes = {"limits": {"time_to_first_token": f"{most}s"}, "rules": [f"x != {banned}"], "budget": {"trials": 99}}
        best = study.update(space={"x": xs, "mode": modes}, **changes).best
        assert (best and best.config["x"]) == max((x for x in xs if x <= most and x != banned), default=None)
        assert not [config for config in study.measured if config in seen or config["x"] == banned]


def test_a_baseline_that_runs_late_becomes_the_reference_for_quality():
    study = Changing(lambda config, _: Report(throughput=10.0 * config["x"], perplexity=10 + 0.3 * config["x"]))
    assert study.start(space={"x": [1, 2, 3]}, rules=["x > 1"]).best is None
    assert (outcomes(study.update(rules=[])), study.runs()) == ({1: "ok", 2: "ok", 3: "over_limit"}, {1: 1})
