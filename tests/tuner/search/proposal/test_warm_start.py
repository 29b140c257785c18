"""`run --from`: what carries over from an earlier study, and what the search does with it."""

import math
from dataclasses import replace

import pytest

from compile_backends.base.interface import Toolchain
from compile_backends.base.outcome import Outcome
from search_spaces.traffic import Traffic
from storage.records import Change, Confirmation, StudyRecord
from storage.stored_study import dump_study
from tests.support.facts import result_of
from tests.support.simulation import Simulation
from tuner.search.proposal.proposer import Proposer
from tuner.search.proposal.warm_start import make_warm_start

SIZES = [1, 2, 4, 8, 16, 32, 64, 128]
PLANE, LINE = {"x": SIZES, "y": SIZES}, {"x": [1, 2, 3, 4, 5, 6]}
NEW_TOOLCHAIN = {"toolchain": Toolchain({"compiler": "2"}, "", ["0"])}


def hill(**top):
    return lambda config: 100 / (1 + sum(abs(math.log2(config[name] / value)) for name, value in top.items()))


def by_x(config):
    return config["x"]


def all_of(space, answer, **more):
    study = Simulation(space, answer, **more)
    for choice in study.problem.space.choices():
        study.attempt(study.problem.space.complete(choice))
    return study


def starting_from(old, space, answer, *, was=None, **more):
    """`was` changes the earlier study's record. The origin goes through the database's text."""
    new = Simulation(space, answer, **more)
    source = result_of(old.problem.record.updated(**was or {}), old.trials)
    record = new.problem.record.updated(origin=make_warm_start(new.problem, source, old.problem))
    new.problem = replace(new.problem, record=StudyRecord.model_validate_json(dump_study(record)))
    new.proposer = Proposer(new.problem, new.screen)
    return new


def xs(study):
    return [config["x"] for config in study.configs]


def notes(study):
    return "\n".join(study.problem.record.origin.notes)


@pytest.mark.parametrize("sampler", ["frugal", "tpe", "random", "grid"])
def test_the_best_configs_go_first_and_failures_are_left_out(sampler):
    def answer(config):
        return Outcome.CRASH if config["x"] == 5 else config["x"]

    new = starting_from(all_of(LINE, answer), LINE, answer, sampler=sampler).run()
    assert xs(new)[:3] == [6, 4, 3]
    assert sorted(xs(new)) == [1, 2, 3, 4, 6]
    assert "leaves out 1 of its failures" in notes(new)
    assert ("is guided by" in notes(new)) == (sampler == "frugal")


def test_the_confirmed_winner_goes_before_a_lucky_first_reading():
    old = all_of(LINE, by_x)
    confirmation = Confirmation(trials=6, winner=3, throughput=4, notes=[], runs=[])
    assert xs(starting_from(old, LINE, by_x, was={"confirmation": confirmation}).run(1)) == [4]


@pytest.mark.parametrize(
    ("space", "more", "first"),
    [
        ({"x": [1, 2, 4], "y": SIZES}, {}, {"x": 4, "y": 4}),
        ({"x": [12, 100], "y": SIZES}, {}, {"x": 12, "y": 4}),
        ({"y": SIZES, "mode": ["a", "b"]}, {"baseline": {"mode": "b"}}, {"y": 4, "mode": "b"}),
        ({"x": ["small", "large"], "y": SIZES}, {}, {"x": "small", "y": 4}),
        (PLANE, {"rules": ["x * y < 64", "y > 2"]}, {"x": 8, "y": 4}),
        (
            PLANE,
            {"memory": lambda c: 100 * c["x"] * 99 ** (c["y"] != 4), "limits": {"memory": "500B"}},
            {"x": 8, "y": 4},
        ),
    ],
    ids=["narrower", "other values", "other knobs", "other kinds of value", "a new rule", "too big"],
)
def test_the_first_config_is_the_best_that_the_new_study_allows(space, more, first):
    old = all_of({"x": [2, 8, 16, 32], "y": [1, 4, 16]}, lambda c: hill(x=16, y=4)(c) + c["x"] / 100)
    assert starting_from(old, space, lambda _: 1, **more).run(1).configs == [first]


@pytest.mark.parametrize(("limit", "was", "first"), [("5s", {}, 5), ("2s", {}, 2), ("5s", {"backend": "other"}, 3)])
def test_figures_are_judged_by_the_new_limits_where_they_carry_over(limit, was, first):
    def answer(config):
        return {"throughput": config["x"], "time_to_first_token": config["x"]}

    old = all_of(LINE, answer, limits={"time_to_first_token": "3s"})
    assert xs(starting_from(old, LINE, answer, was=was, limits={"time_to_first_token": limit}).run(1)) == [first]


@pytest.mark.parametrize(
    ("failure", "was", "more", "is_retried"),
    [
        (Outcome.CRASH, {}, {}, False),
        (Outcome.CRASH, NEW_TOOLCHAIN, {}, True),
        (Outcome.CRASH, {"backend": "other"}, {}, True),
        (Outcome.CRASH, {"traffic": Traffic((), 1.0)}, {}, True),
        (Outcome.CRASH, {"changes": [Change(trials=6, what=["the compiler"])]}, {}, True),
        (Outcome.CRASH, {}, {"record": {"changes": [Change(trials=0, what=["the compiler"])]}}, True),
        (Outcome.CRASH, {}, {"device": "h100"}, True),
        (Outcome.CRASH, {}, {"workload": {"input_tokens": 7}}, True),
        (Outcome.COMPILE_ERROR, {}, {"workload": {"input_tokens": 7}}, False),
        (Outcome.COMPILE_ERROR, {"backend": "other"}, {}, True),
        (Outcome.DEVICE_OOM, {}, {"limits": {"memory": "1GiB"}}, False),
        (Outcome.DEVICE_OOM, {"memory_limit": 2**30}, {}, True),
        (Outcome.TIMEOUT, {}, {}, True),
        (Outcome.ENVIRONMENT, {}, {}, True),
    ],
)
def test_when_a_failure_carries_over(failure, was, more, is_retried):
    old = all_of(LINE, lambda config: failure if config["x"] == 5 else config["x"], compiled=["x"])
    new = starting_from(old, LINE, by_x, was=was, compiled=["x"], **more).run()
    assert (5 in xs(new)) == is_retried


def test_a_value_that_always_failed_is_left_out_of_a_wider_space():
    old = all_of(LINE | {"y": [1, 2, 3]}, lambda config: Outcome.CRASH if config["x"] == 5 else config["x"])
    new = starting_from(old, {"x": [4, 5], "y": [1, 4]}, by_x).run()
    assert xs(new) == [4, 4]
    assert "left out: x=5" in notes(new)


def test_failures_are_tried_after_all_once_a_trial_contradicts_the_earlier_study():
    old = all_of(LINE, lambda config: Outcome.CRASH if config["x"] == 5 else config["x"])
    assert 5 in xs(starting_from(old, LINE, lambda config: 10 * config["x"]).run())


@pytest.mark.parametrize(
    ("old", "said"),
    [
        (lambda: all_of(LINE, lambda _: Outcome.TIMEOUT), "no measured trial"),
        (lambda: all_of({"z": [1, 2]}, len), "none"),
    ],
)
def test_a_study_with_nothing_to_take_over_searches_as_a_cold_one(old, said):
    new = starting_from(old(), PLANE, hill(x=16, y=4))
    assert new.run(8).configs == Simulation(PLANE, hill(x=16, y=4)).run(8).configs
    assert said in notes(new)


def test_a_baseline_outside_the_space_is_not_taken_over():
    old = all_of(LINE, by_x)
    old.trials[0] = old.trials[0].updated(config={"x": 0})
    assert [result.config["x"] for result in starting_from(old, LINE, by_x).problem.record.origin.results] == [
        6,
        5,
        4,
        3,
        2,
    ]


def test_the_results_guide_the_search_after_the_first_config():
    def scattered(config):
        return 100 if (config["x"], config["y"]) in peaks else 10

    peaks = {(1, 64), (16, 2), (128, 16)}
    new = starting_from(all_of(PLANE, scattered), PLANE, scattered, was=NEW_TOOLCHAIN).run(5)
    assert peaks <= {(config["x"], config["y"]) for config in new.configs}


def test_the_search_recovers_from_a_study_that_misleads():
    answer = hill(x=16, y=4)
    new = starting_from(all_of(PLANE, lambda config: 1 / answer(config)), PLANE, answer, was=NEW_TOOLCHAIN).run(10)
    assert new.trials[0].objective < 15
    assert {"x": 16, "y": 4} in new.configs


def test_a_resumed_study_proposes_the_same():
    old = Simulation(PLANE, hill(x=8, y=8)).run(8)
    whole, resumed = (starting_from(old, PLANE, hill(x=16, y=2), was=NEW_TOOLCHAIN) for _ in range(2))
    for _ in range(5):
        resumed.proposer = Proposer(resumed.problem, resumed.screen)
        resumed.run(1)
    assert resumed.configs == whole.run(5).configs
