import math
import random

from tuner.sampler.hooks import Hooks, Observation
from tuner.sampler.optimizer import Optimizer


def test_looks_at_few_of_a_trillion_configs_and_improves_on_a_thousand_trials():
    dimensions, generator, looked_at = dict.fromkeys("abcdefghijkl", range(1, 11)), random.Random(0), []
    configs = [{name: generator.choice(values) for name, values in dimensions.items()} for _ in range(1000)]
    observations = [Observation(config, math.log(sum(config.values()))) for config in configs]
    proposal = Optimizer(dimensions, Hooks(legal=lambda c: not looked_at.append(c))).propose(observations, seed=0)
    assert len(looked_at) < 2000
    assert sum(proposal.values()) > max(sum(config.values()) for config in configs)


def test_finds_the_last_config_of_a_space():
    observations = [Observation({"x": x, "y": y}) for x in range(100) for y in range(100) if (x, y) != (37, 59)]
    optimizer = Optimizer({"x": range(100), "y": range(100)}, Hooks())
    assert optimizer.propose(observations, seed=0) == {"x": 37, "y": 59}


def test_a_trial_outside_the_space_informs():
    optimizer = Optimizer({"kind": ["a", "b"], "size": [2, 4]}, Hooks(prior=lambda _: 1))
    for good, bad in ("ab", "ba"):
        outside = [Observation({"kind": k, "size": 1}, score) for k, score in [(good, 1), (bad, 0)]]
        assert optimizer.propose(outside, seed=0)["kind"] == good


def test_keeps_away_from_a_running_trial():
    optimizer = Optimizer({"x": [n / 100 for n in range(101)]}, Hooks(prior=lambda _: 1))
    observations = [Observation({"x": x}, 0) for x in (0.0, 0.5, 1.0)]
    first = optimizer.propose(observations, seed=0)
    second = optimizer.propose([*observations, Observation(first, running=True)], seed=0)
    assert abs(first["x"] - second["x"]) > 0.25
