import math
from dataclasses import replace

import pytest

from compile_backends.base.outcome import Outcome
from search_spaces.exam import Answer, Exam, Question
from search_spaces.knobs import config_key
from search_spaces.study_file.definition import Budget
from storage.trials import Purpose, Trial
from tests.support.facts import measurement
from tests.support.simulation import Simulation
from tuner.search.ledger import Ledger
from tuner.search.proposal.guide import TrialCosts
from tuner.search.proposal.proposer import Proposer
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.quality.exams import Exams

every_sampler = pytest.mark.parametrize("sampler", ["frugal", "tpe", "random", "grid"])
SIZES = [1, 2, 4, 8, 16, 32, 64, 128]
HUGE = {name: list(range(1, 11)) for name in "abcdefghijkl"}

TIMES = {"compile_seconds": 90, "quality_seconds": 10, "run_seconds": 2}
TRIALS = [
    JudgedTrial(
        number=0,
        config={},
        measurement=measurement(artifacts={"module": "m0", "weights": "w0"}, compile_cached=False),
        **TIMES,
    )
]

BATCHES = [1, 2, 3, 4, 5, 6, 7, 8]


def hill(config):
    return 100 / (1 + abs(math.log2(config["x"] / 16)) + abs(math.log2(config["y"] / 4)))


@every_sampler
def test_tries_each_legal_config_once_and_ends(sampler):
    space = {"mode": ["plain", "tiled"], "tile": [1, 2, 3], "x": [1, 2, 3]}
    active = {"tile": lambda config: config["mode"] == "tiled"}
    study = Simulation(space, lambda c: c["x"], active=active, rules=["tile * x < 9"], sampler=sampler).run()
    assert len(study.trials) == len(set(map(config_key, study.configs))) == 3 + 8


@every_sampler
@pytest.mark.parametrize("space", [{"a": [1, 2, 3], "b": [1, 2]}, HUGE], ids=["small", "huge"])
def test_where_nothing_fits_the_closest_miss_is_recorded(sampler, space):
    study = Simulation(space, None, memory=lambda c: 1000 * sum(c.values()), limits={"memory": "100B"}, sampler=sampler)
    study.run()
    assert {trial.outcome for trial in study.trials} == {Outcome.SCREENED}
    assert dict.fromkeys(space, 1) in study.configs
    assert len(study.trials) <= (1 if sampler == "frugal" else 6)


def test_finds_the_few_configs_that_fit_in_a_huge_space():
    study = Simulation(HUGE, lambda _: 1, memory=lambda c: 200 * sum(c.values()), limits={"memory": "1350B"}).run()
    assert [trial.outcome for trial in study.trials] == [Outcome.OK] * 13


@every_sampler
def test_finds_what_fits_where_changing_one_knob_at_a_time_does_not(sampler):
    def memory(config):
        return 100 if config["a"] == config["b"] == 10 else 1000 * sum(config.values())

    space = {name: HUGE[name] for name in "abcd"}
    study = Simulation(space, lambda _: 1, memory=memory, limits={"memory": "500B"}, sampler=sampler)
    assert study.screen.refusal(study.screen.smallest_config())
    assert best_of(study.run(7).trials)


@every_sampler
def test_among_few_builds_of_a_huge_space_tries_every_way_to_run_them_and_ends(sampler):
    study = Simulation(HUGE, lambda config: config["l"], compiled=list(HUGE)[:-1], sampler=sampler)
    built = [dict.fromkeys(HUGE, 3), dict.fromkeys(HUGE, 7), dict.fromkeys(HUGE, 7) | {"l": 1}]
    study.proposer = Proposer(study.problem, study.screen, among=built)
    expected = [config | {"l": value} for config in built[:2] for value in HUGE["l"]]
    assert sorted(map(config_key, study.run().configs)) == sorted(map(config_key, expected))


def test_a_build_outside_the_space_leaves_nothing_to_try():
    study = Simulation({"x": [2, 4], "y": SIZES}, hill, compiled=["x"])
    assert Proposer(study.problem, study.screen, among=[{"x": 1, "y": 1}]).propose([]) is None


@every_sampler
def test_a_space_of_one_config(sampler):
    assert Simulation({"x": [1]}, lambda _: 1, sampler=sampler).run().configs == [{"x": 1}]


def test_proposes_nothing_that_the_screen_refuses():
    study = Simulation({"x": SIZES, "y": SIZES}, hill, memory=lambda c: 100 * c["x"], limits={"memory": "500B"}).run()
    assert [trial.outcome for trial in study.trials] == [Outcome.OK] * 4 * len(SIZES)


@pytest.mark.parametrize("sampler", ["frugal", "tpe", "random"])
def test_neighbouring_seeds_share_no_draws(sampler):
    first, second = (Simulation(HUGE, lambda _: 1, sampler=sampler, seed=seed).run(4).configs for seed in (0, 1))
    assert not [config for config in first if config in second]


def test_running_trials_get_different_configs():
    study = Simulation({"x": SIZES, "y": SIZES}, hill).run(8)
    for number in range(8, 12):
        study.trials.append(JudgedTrial(number=number, config=study.proposer.propose(study.trials)))
    assert len(set(map(config_key, study.configs))) == 12


def test_without_runs_each_build_is_tried_once():
    study = Simulation({"x": [1, 2, 3], "y": SIZES}, hill, compiled=["x"], record={"compile_only": True}).run()
    assert sorted(config["x"] for config in study.configs) == [1, 2, 3]


def test_without_runs_the_most_promising_builds_come_first_and_differ():
    space = {"dtype": ["nf4", "fp16", "int8"], "batch_size": [1, 2, 128], "x": SIZES, "y": SIZES}
    study = Simulation(space, hill, compiled=list(space), memory=lambda _: 100, record={"compile_only": True}).run(4)
    assert [trial.outcome for trial in study.trials] == [Outcome.COMPILED] * 4
    assert {config["batch_size"] for config in study.configs} == {128}
    assert "nf4" not in {config["dtype"] for config in study.configs}
    assert len({config["x"] for config in study.configs}) == len({config["y"] for config in study.configs}) == 4


def test_a_slow_baseline_outside_the_space_puts_no_value_in_disgrace():
    def proposals(speed):
        study = Simulation({"x": SIZES, "y": SIZES}, lambda c: speed if c["x"] == 3 else hill(c), memory=lambda _: 100)
        study.attempt({"x": 3, "y": 4})
        return study.run(6).configs

    assert proposals(0.01) == proposals(50)


def test_goes_as_near_the_memory_limit_as_the_estimate_is_sure():
    def first_batch(doubt):
        options = {"memory": lambda c: 1000 + c["batch_size"], "limits": {"memory": "1080B"}, "doubt": doubt}
        return Simulation({"batch_size": SIZES}, lambda _: 1, **options).run(1).configs[0]["batch_size"]

    assert first_batch(0.01) > first_batch(0.5)


def test_one_trial_places_a_latency_limit_on_the_roofline():
    def answer(config):
        return {"throughput": config["batch_size"] ** 0.5, "time_to_first_token": config["batch_size"] / 12}

    space, limits = {"batch_size": SIZES, "y": SIZES}, {"time_to_first_token": "1s"}
    study = Simulation(space, answer, memory=lambda _: 100, limits=limits).run(2)
    assert study.trials[1].outcome == Outcome.OK


def test_the_roofline_starts_from_a_large_batch():
    study = Simulation({"batch_size": SIZES, "y": SIZES}, lambda _: 1, memory=lambda _: 100).run(1)
    assert study.configs[0]["batch_size"] == 128


def test_finds_the_best_config_within_a_latency_limit():
    def answer(config):
        return {"throughput": config["x"] ** 0.5 * config["y"] ** 0.2, "time_to_first_token": config["x"] / 10}

    space = {"x": SIZES, "y": SIZES, "z": [1, 2, 3, 4]}
    study = Simulation(space, answer, limits={"time_to_first_token": "1s"}).run(20)
    assert (best_of(study.trials).config["x"], best_of(study.trials).config["y"]) == (8, 128)


def test_a_format_that_fails_the_quality_gate_is_left_alone():
    def answer(config):
        if config["dtype"] == "nf4":
            return {"perplexity_increase": 0.3}
        return {"perplexity_increase": 0.001, "throughput": hill(config)}

    space = {"dtype": ["nf4", "fp16", "int8"], "x": SIZES, "y": SIZES}
    study = Simulation(space, answer, compiled=["dtype", "x"], memory=lambda _: 100).run(24)
    assert sum(config["dtype"] == "nf4" for config in study.configs) == 1


def replies_that_diverge(is_rough):
    likeliest = {"yes": math.log(0.6 if is_rough else 0.9), "no": math.log(0.4 if is_rough else 0.1)}
    return Exam(answers=(Answer(content="yes", tokens=("yes",), likeliest=(likeliest,)),) * 16)


def replies_that_disagree(is_rough):
    words = ("no " if is_rough else "yes ",) * 8
    return Exam(answers=(Answer(content="".join(words), tokens=words),) * 16)


def scores_that_drop(is_rough):
    return replace(replies_that_diverge(is_rough=False), score=0.5 if is_rough else 0.9)


@pytest.mark.parametrize("exam_of", [replies_that_diverge, replies_that_disagree, scores_that_drop])
def test_kernels_that_have_failed_the_exam_are_left_alone(exam_of):
    def answer(config):
        is_rough = config["kernels"] == "rough"
        key = Exams(study.problem, ()).key(config, Purpose.SEARCH)
        return {"throughput": hill(config) * (1 + is_rough), "exam": exam_of(is_rough), "exam_key": key}

    study = Simulation(
        {"kernels": ["exact", "rough"], "x": SIZES, "y": [4]},
        answer,
        record={"questions": (Question(('{"prompt": "Well?"}',), 2, 8),) * 16},
        quality={"command": ["my-test", "{url}"]} if exam_of is scores_that_drop else {},
    )
    study.problem.backend.served_quality_key = lambda config: config["kernels"]
    ledger = Ledger(study.problem, [], lambda _: None)
    config, tried = study.problem.record.baseline, []
    while config:
        ledger.add(Trial(number=len(tried), config=config))
        tried += ledger.end(len(tried), measurement(**answer(config)))[-1:]
        config = study.proposer.propose(tried)
    assert [trial.outcome for trial in tried if trial.config["kernels"] == "rough"] == [Outcome.OVER_LIMIT]


def test_makes_the_most_of_each_build():
    def builds(**options):
        studies = [Simulation({"x": SIZES, "y": SIZES}, hill, seed=seed, **options).run(16) for seed in range(3)]
        return sum(len({config["x"] for config in study.configs}) for study in studies)

    assert builds(compiled=["x"]) < builds(compiled=[])


def test_only_what_is_neither_built_nor_cached_costs_a_build():
    costs = TrialCosts(TRIALS, {"m1"}, Budget(time="1h"))
    needs = [["m0", "w0"], ["m1", "w0"], ["m2", "w0"], ["m2", "w2"]]
    assert [costs.seconds(entries) for entries in needs] == [2, 2, 52, 102]


def test_where_trials_are_counted_a_cached_config_is_not_nearly_free():
    costs = TrialCosts(TRIALS, (), Budget(trials=24))
    assert 1 < costs.seconds(["m2", "w0"]) / costs.seconds(["m0", "w0"]) < 3


def at_capacity(**options):
    """The predictions from batch 4 up are tight, and from batch 5 up the device runs out."""
    study = Simulation(
        {"batch_size": BATCHES, "x": [1, 2, 3]},
        lambda config: Outcome.DEVICE_OOM if config["batch_size"] >= 5 else config["batch_size"],
        memory=lambda config: 100 * config["batch_size"],
        limits={"memory": "550B"},
        **options,
    )
    study.attempt({"batch_size": 5, "x": 1})
    return study.run()


def test_running_out_at_capacity_rules_out_what_needs_more():
    study = at_capacity()
    assert max(config["batch_size"] for config in study.configs) == 5
    assert sum(trial.outcome == Outcome.OK for trial in study.trials) == 4 * 3


def test_without_screening_nothing_is_ruled_out_by_its_size():
    assert {config["batch_size"] for config in at_capacity(record={"screening": False}).configs} == set(BATCHES)


@pytest.mark.parametrize(
    ("remedies", "name", "cure"),
    [
        ({"env": {"OTHER": ["1", None], "IMMEDIATE": ["1", None]}}, "IMMEDIATE", None),
        ({"allocator": ["default", "caching"]}, "allocator", "caching"),
    ],
)
def test_running_out_against_the_estimate_is_followed_up_and_rules_out_nothing(remedies, name, cure):
    study = Simulation(
        {"batch_size": BATCHES, **remedies},
        lambda config: config["batch_size"] if config[name] == cure else Outcome.DEVICE_OOM,
        memory=lambda config: 100 * config["batch_size"],
        limits={"memory": "5000B"},
    )
    space = study.problem.space
    study.attempt(first := space.complete({**next(space.choices()), "batch_size": 2}))
    assert first | {name: cure} in study.run(2).configs
    assert best_of(study.run(6).trials).config["batch_size"] == 8
