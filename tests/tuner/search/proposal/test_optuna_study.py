"""Every sampler is asked and told through Optuna."""

from unittest import mock

import optuna
import pytest

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import config_key
from tests.support.cli import tuner_in_process
from tests.support.simulation import Simulation

SPACE = {"x": [1, 2, 4, 8, 16, 32], "y": [1, 2, 3, 4, 5, 6]}
NAMED = [
    "QMCSampler",
    "optuna.samplers.BruteForceSampler",
    {"name": "TPESampler", "n_startup_trials": 2, "seed": 5},
    {"name": "optuna.samplers:NSGAIISampler", "population_size": 50},
]


def answer(config):
    if config["y"] == 6:
        return Outcome.CRASH
    return {"throughput": config["x"] * config["y"], "time_to_first_token": config["x"] / 10}


def study(sampler):
    return Simulation(SPACE, answer, sampler=sampler, limits={"time_to_first_token": "1s"})


@pytest.mark.parametrize("sampler", ["frugal", "tpe", "random", "grid", *NAMED], ids=str)
def test_each_config_comes_from_ask_and_each_result_goes_to_tell(sampler):
    asked, told, ask, tell = [], [], optuna.Study.ask, optuna.Study.tell

    def spy_on_ask(*arguments):
        asked.append((trial := ask(*arguments)).params)
        return trial

    with mock.patch.multiple(optuna.Study, ask=spy_on_ask, tell=lambda *a: told.append(tell(*a))):
        simulation = study(sampler)
        for _ in range(12):
            asked.clear()
            config = simulation.proposer.propose(simulation.trials)
            assert config == asked[-1]
            simulation.attempt(config)
            simulation.proposer.learn(simulation.trials)
    assert [trial.params for trial in told] == simulation.configs
    for theirs, ours in zip(told, simulation.trials, strict=True):
        assert (theirs.state.name, theirs.value) == ("COMPLETE", ours.objective or 0)
        assert (max(theirs.constraints.values()) > 0) == (ours.outcome != Outcome.OK)


@pytest.mark.parametrize("sampler", ["frugal", "tpe", "random", "grid", *NAMED], ids=str)
def test_a_resumed_study_proposes_what_it_would_have(sampler):
    whole, resumed = study(sampler).run(14), study(sampler)
    resumed.trials = whole.trials[:9]
    assert resumed.run(5).configs == whole.configs


def test_a_sampler_that_runs_out_ends_the_study():
    assert len(set(map(config_key, Simulation(SPACE, lambda _: 1, sampler="BruteForceSampler").run().configs))) == 36


def test_a_sampler_that_needs_the_same_constraints_on_every_trial_works():
    simulation = study({"name": "GPSampler", "n_startup_trials": 2})
    for y in (6, 1):
        simulation.attempt({"x": 1, "y": y})
    assert len(simulation.run(1).trials) == 3


def test_a_disturbed_reading_is_not_told():
    def proposals(speed):
        simulation = study("frugal").run(7)
        simulation.trials[3] = simulation.trials[3].updated(objective=speed, disturbed=True)
        return simulation.run(4).configs

    assert proposals(1) == proposals(10_000)


@pytest.mark.parametrize(
    ("sampler", "said"),
    [
        ("TPESamplr", "unknown sampler 'TPESamplr'"),
        ("no.such.Sampler", "No module named 'no'"),
        ("pathlib.Path", "not a subclass"),
        ("{name: tpe, startup: 3}", "unexpected keyword argument 'startup'"),
        ("{name: frugal, startup: 3}", "takes no options"),
    ],
)
@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_wrong_sampler_is_refused_before_the_study_is_stored(tmp_path, sampler, said, options):
    (file := tmp_path / "study.yaml").write_text(f"backend: {{name: command, run: [echo]}}\nsampler: {sampler}")
    assert said in tuner_in_process("run", file, *options, expect=2).stderr
    assert "no studies" in tuner_in_process("list").stdout
