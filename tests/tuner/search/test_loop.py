import itertools
import math
from unittest import mock

import optuna
import pytest

from compile_backends.base.interface import Toolchain
from compile_backends.base.outcome import Failure, Outcome
from compile_backends.harness import Report
from compile_backends.iree.backend import IreeBackend
from search_spaces.errors import InputError, TunerError
from search_spaces.knobs import config_key
from search_spaces.study_file.definition import Budget
from search_spaces.units import MIB
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import show, tuner_in_process
from tests.support.search import Scripted
from tuner.output.summary import summary
from tuner.workers.remote import WorkerLostError
from tuner.workers.tasks import Ran

BATCHES = {"batch_size": [1, 2, 4, 8]}
ALONE = {"batch_size": 1}


def by_batch(config, _):
    return Report(throughput=10.0 * config["batch_size"], time_to_first_token=0.1 * config["batch_size"])


def failing(kind, **fields):
    return Ran(Report(), 1.0, "host", failure=Failure(kind, "the line", **fields))


def outcomes(result, knob="batch_size"):
    return {trial.config[knob]: trial.outcome for trial in result.trials}


@pytest.fixture
def model(tiny_llama):
    return str(tiny_llama)


@pytest.mark.parametrize("sampler", ["frugal", "tpe", "random", "grid"])
def test_each_legal_config_is_tried_once(model, sampler):
    space = BATCHES | {"weight_layout": ["rows", "panels"], "tile_rows": [2, 6]}
    result = Scripted(by_batch).drive(
        model=model, space=space, baseline=ALONE, rules=["batch_size != 4"], sampler=sampler
    )
    assert len({config_key(trial.config) for trial in result.trials}) == len(result.trials) == 3 * 3
    assert result.best.config["batch_size"] == 8
    assert result.gain == 8


@pytest.mark.parametrize(
    ("study", "batch_size", "layout"),
    [
        ({}, 16, "panels"),
        ({"rules": ["batch_size < 8"]}, 4, "panels"),
        ({"space": {"batch_size": [1, 6, 24]}}, 6, "rows"),
        ({"baseline": {"dtype": "fp16"}}, 1, "rows"),
    ],
)
def test_trial_zero_is_what_a_sensible_person_deploys_unless_the_study_says(model, study, batch_size, layout):
    baseline = Scripted(by_batch).drive(model=model, budget={"trials": 1}, **study).baseline.config
    assert {"dtype": "fp16", "batch_size": batch_size, "weight_layout": layout}.items() <= baseline.items()


def test_the_budget_is_a_total_over_resumes(model):
    scripted = Scripted(by_batch)
    name = scripted.drive(model=model, space=BATCHES, budget={"trials": 2}).record.name
    assert len(scripted.drive(name).trials) == 2
    assert len(scripted.drive(name, budget=Budget(trials=3)).trials) == len(scripted.measured) == 3


def test_a_spent_budget_of_time_ends_it(model):
    result = Scripted(by_batch).drive(model=model, space=BATCHES, budget={"time": "1us"})
    assert (len(result.trials), result.record.ending) == (1, "the budget of time is spent")


def test_what_breaks_a_limit_reaches_optuna_with_its_size(model, home):
    limits = {"time_to_first_token": "250ms"}
    result = Scripted(by_batch).drive(model=model, space=BATCHES, baseline=ALONE, limits=limits, sampler="grid")
    assert outcomes(result) == {1: "ok", 2: "ok", 4: "over_limit", 8: "over_limit"}
    study = optuna.load_study(study_name=result.record.name, storage=f"sqlite:///{home}/studies.db")
    assert study.best_params == {"batch_size": 2}
    assert study.trials[3].constraints["time_to_first_token"] == pytest.approx(0.8 / 0.25 - 1)


def test_a_failed_baseline_gives_a_winner_and_no_gain(model, home):
    def run(config, request):
        return failing(Outcome.CRASH) if config["batch_size"] == 1 else by_batch(config, request)

    result = Scripted(run).drive(model=model, space=BATCHES, baseline=ALONE)
    assert (result.best.throughput, result.gain) == (80, None)
    assert "Baseline  crash: the line" in summary(result)
    first = optuna.load_study(study_name=result.record.name, storage=f"sqlite:///{home}/studies.db").trials[0]
    assert (first.state.name, first.value, first.constraints) == ("COMPLETE", 0, {"failure": 1})


def test_when_nothing_fits_it_says_by_how_much_and_starts_nothing(model, monkeypatch):
    monkeypatch.setattr("tuner.workers.local_site.embedded_ray", None)
    said = tuner_in_process("run", "--model", model, "--memory", "20MiB", "--name", "small", expect=1).stdout
    trials = show("small")["trials"]
    assert {trial["outcome"] for trial in trials} == {"screened"}
    over = (min(trial["predicted_bytes"] for trial in trials) + show("small")["serving_bytes"]) / (20 * MIB) - 1
    assert f"was {over:.0%} over" in said
    assert "Missed    the limit on memory" in said


def test_the_quality_gate_refuses_before_measuring_and_says_by_how_much(model):
    scores = iter([10.0, 12.0, math.nan])
    scripted = Scripted(by_batch, perplexity=lambda step: next(scores) if step.name == "score" else 10.0)
    result = scripted.drive(model=model, space={"dtype": ["fp16", "nf4", "mx6"]}, sampler="grid")
    assert outcomes(result, "dtype") == {"fp16": "ok", "nf4": "over_limit", "mx6": "over_limit"}
    assert result.trials[1].reason == "perplexity_increase is 20.0%, and the limit is 5.0%"
    assert "nan" in result.trials[2].reason
    assert len(scripted.measured) == 1


def test_unmeasurable_quality_must_be_allowed(tmp_path):
    scripted, model = Scripted(by_batch), str(write_checkpoint(tmp_path / "model", tokenizer=False))
    with pytest.raises(InputError, match=r"dtype=nf4 is lossy, and the model has no tokenizer\.json"):
        scripted.drive(model=model, space={"dtype": ["fp16", "nf4"]})
    scripted.drive(model=model, space={"dtype": ["fp16", "nf4"]}, limits={"perplexity_increase": None})
    assert [config["dtype"] for config in scripted.measured] == ["fp16", "nf4"]


def test_a_build_that_failed_is_not_repeated_for_other_run_time_knobs(model):
    scripted = Scripted(by_batch, build=lambda entry, step: Failure(Outcome.COMPILE_ERROR, "error: no"))
    result = scripted.drive(model=model, space={"prefill_chunk": [0, 8, 16]})
    assert (len(scripted.built), result.succeeded) == (1, False)
    assert "compile_error: error: no" in summary(result)


def test_identical_binaries_are_measured_once_and_cost_no_trial(model):
    scripted = Scripted(by_batch, checksum=lambda entry, step: "the same")
    result = scripted.drive(model=model, space={"flags": {"--harmless": [None, 1, 2]}, "batch_size": [1, 2]})
    assert sorted(config["batch_size"] for config in scripted.measured) == [1, 2]
    assert result.trials_spent == 2


def test_a_far_slower_run_is_cut_short(model):
    def run(config, request):
        return Report(throughput=90.0) if config["batch_size"] == 1 else Report(throughput_bound=request.give_up_below)

    slow = Scripted(run).drive(model=model, space={"batch_size": [1, 2]}, baseline=ALONE).trials[1]
    assert (slow.outcome, slow.throughput, slow.objective_bound) == ("cut_short", None, 30)


def test_a_busy_device_and_a_lost_worker_are_retried(model, monkeypatch):
    monkeypatch.setattr("tuner.search.trial._BUSY_PAUSE_SECONDS", 0)
    attempts = itertools.count()

    def run(config, request):
        if (attempt := next(attempts)) == 0:
            raise WorkerLostError("the worker died")
        return failing(Outcome.DEVICE_BUSY) if attempt == 1 else by_batch(config, request)

    assert outcomes(Scripted(run).drive(model=model, budget={"trials": 1})) == {16: "ok"}


def test_a_broken_environment_stops_the_study_and_its_trial_is_redone(model):
    with pytest.raises(TunerError, match="environment broken: the line"):
        Scripted(lambda *_: failing(Outcome.ENVIRONMENT)).drive(model=model, space=BATCHES, budget={"trials": 2})
    assert show("tiny-llama-cpu")["state"] == "failed"
    assert [trial.outcome for trial in Scripted(by_batch).drive("tiny-llama-cpu").trials] == ["ok", "ok"]


def test_measured_peaks_correct_the_next_study_but_an_oom_screens_nothing(model):
    def study(run, memory):
        limits = {"memory": memory, "leave_room_for_server": False}
        return Scripted(run).drive(model=model, space={"batch_size": [1, 2]}, limits=limits)

    died = study(lambda *_: failing(Outcome.DEVICE_OOM, needed_bytes=62 * MIB), "50MiB")
    later = study(lambda *_: Report(throughput=1.0, peak_bytes=49 * MIB), "50MiB")
    assert later.baseline.predicted_bytes > died.baseline.predicted_bytes + 10 * MIB
    assert later.baseline.outcome == "ok"
    assert study(by_batch, "42MiB").baseline.outcome == "screened"


def test_compile_only_needs_no_weights_or_device_and_builds_each_module_once(tiny_llama):
    scripted, space = Scripted(by_batch), {"tp_degree": [1, 2, 4], "allocator": ["default", "caching"]}
    device = {"name": "mi300x", "count": 2}
    config = str(tiny_llama / "config.json")
    result = scripted.drive(model=config, backend="iree", device=device, space=space, compile_only=True)
    assert [trial.config["tp_degree"] for trial in result.trials if trial.outcome == "compiled"] == [1, 2]
    assert [entry.split("-")[0] for entry in scripted.built] == ["module", "analysis"] * 2
    assert (scripted.measured, result.best, result.succeeded) == ([], None, True)
    assert "tokens/s" not in tuner_in_process("show", result.record.name).stdout


def test_uncounted_devices_follow_the_largest_tp_degree_and_replicas_count(model):
    with mock.patch.object(IreeBackend, "probe", return_value=Toolchain({}, "gfx942", list("01234567"))):
        result = Scripted(lambda config, _: Report(throughput=10.0 + 10 * config["tp_degree"])).drive(
            model=model, backend="iree", device="mi300x", space={"tp_degree": [1, 2, 8]}
        )
    assert {trial.config["tp_degree"]: trial.objective for trial in result.trials} == {1: 160, 2: 120, 8: 90}
    assert "160.0 tokens/s extrapolated to 8 replicas" in summary(result)
