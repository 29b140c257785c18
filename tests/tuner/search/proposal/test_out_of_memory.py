import pytest

from compile_backends.base.outcome import Outcome
from tests.support.simulation import Simulation
from tuner.study.judged import best_of

BATCHES = [1, 2, 3, 4, 5, 6, 7, 8]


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
