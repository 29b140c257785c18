import math
import pickle
import random
import statistics

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.sampler import FrugalSampler, Hooks, SpaceExhaustedError
from tuner.sampler.hooks import Observation
from tuner.sampler.optimizer import Optimizer

GRID = {"x": IntDistribution(1, 4), "y": CategoricalDistribution(["a", None, 3])}


def on_grid(trial):
    trial.suggest_categorical("y", GRID["y"].choices)
    return trial.suggest_int("x", 1, 4)


def mixed(trial):
    rate, width = trial.suggest_float("rate", 1e-4, 1, log=True), trial.suggest_int("width", -20, 60, step=2)
    penalty = {"good": 0, "fair": 1, "bad": 3}[trial.suggest_categorical("kind", ["bad", "good", "fair"])]
    return (math.log10(rate) + 3) ** 2 + ((width - 30) / 20) ** 2 + penalty


def optimize(objective, trials, direction="maximize", **options):
    study = optuna.create_study(direction=direction, sampler=FrugalSampler(**{"seed": 0} | options))
    study.optimize(objective, n_trials=trials, catch=[ArithmeticError])
    return study


@pytest.mark.parametrize(("direction", "sign", "shift"), [("minimize", 1, 1), ("minimize", 1, -5), ("maximize", -1, 0)])
def test_nears_the_optimum_of_mixed_parameters(direction, sign, shift):
    studies = [optimize(lambda t: sign * mixed(t) + shift, 30, direction, seed=seed) for seed in range(3)]
    assert statistics.median(abs(study.best_value - shift) for study in studies) < 0.05  # at random: 0.5


def test_tries_each_legal_config_once_and_stops():
    study = optimize(on_grid, 100, space=GRID, hooks=Hooks(legal=lambda config: config["x"] != 2))
    tried = [(t.params["x"], t.params["y"]) for t in study.get_trials(states=[TrialState.COMPLETE])]
    assert len(tried) == len(study.trials) - 1 == 9
    assert set(tried) == {(x, y) for x in (1, 3, 4) for y in GRID["y"].choices}


def test_asks_in_parallel_differ_until_none_is_left():
    study = optuna.create_study(sampler=FrugalSampler(GRID, seed=0))
    assert len({tuple(study.ask(GRID).params.values()) for _ in range(12)}) == 12
    with pytest.raises(SpaceExhaustedError):
        study.ask(GRID)


def test_keeps_to_a_constraint():
    def objective(trial):
        x, y = trial.suggest_int("x", 1, 30), trial.suggest_int("y", 1, 30)
        trial.set_constraint("sum", x + y - 30)
        return x * y

    assert optimize(objective, 30).best_value >= 0.97 * 15 * 15


def test_avoids_where_trials_fail():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return (2 - abs(y - 0.5) - abs(x - 0.2)) / (x < 0.5)

    assert sum(trial.state == TrialState.FAIL for trial in optimize(objective, 35).trials[10:]) <= 5  # at random: 12


@pytest.mark.parametrize(("direction", "first"), [("maximize", 4), ("minimize", 1)])
def test_starts_where_the_prior_is_best(direction, first):
    study = optimize(on_grid, 1, direction, space=GRID, hooks=Hooks(prior=lambda config: config["x"]))
    assert study.trials[0].params["x"] == first


def test_leaves_the_dear_configs_for_last():
    hooks = Hooks(prior=lambda _: 1, cost=lambda config: 1000 if config["y"] == "a" else 1)
    study = optimize(lambda trial: on_grid(trial) ** 0, 8, space=GRID, hooks=hooks)
    assert "a" not in [trial.params["y"] for trial in study.trials]


def test_conditional_parameters_do_not_end_the_study():
    def objective(trial):
        return trial.suggest_float("x", 1, 2) if trial.suggest_categorical("on", [True, False]) else 1

    assert [trial.state for trial in optimize(objective, 12).trials] == [TrialState.COMPLETE] * 12


def test_a_study_can_be_pickled_and_go_on():
    study = pickle.loads(pickle.dumps(optimize(mixed, 8)))
    study.optimize(mixed, n_trials=2)
    assert study.trials[-1].params == optimize(mixed, 10).trials[-1].params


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
