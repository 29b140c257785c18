"""What was not checked does not win."""

import json
import math

import pytest

from compile_backends.base.outcome import Failure, Outcome
from compile_backends.harness import Report
from search_spaces.model.source import find_model
from search_spaces.space import Space
from search_spaces.study_file.definition import parse_definition
from storage.database import Database
from storage.home import Home
from storage.trials import Trial
from tests.support.cli import show, tuner_in_process
from tests.support.facts import measurement
from tests.support.one_trial import LocalStudy
from tests.support.search import InlineSite, Scripted
from tests.support.vllm_host import QUICK, vllm_host
from tuner.output.summary import summary
from tuner.search.ledger import Ledger
from tuner.study.problem import make_planner
from tuner.study.screen import Screen
from tuner.workers.tasks import Built, Ran, Tasks

NO_REPLIES = {"divergence": None}
COMMAND = {"name": "command", "run": ["true", "{config}"]}
OUT_OF_MEMORY = Ran(Report(), 1, "host", failure=Failure(Outcome.DEVICE_OOM, "CUDA out of memory"))


def served(speed, perplexity=None):
    return Report(throughput=speed, capacity=speed / 4, attainment=1, perplexity=perplexity)


@pytest.fixture
def vllm(tiny_llama, tmp_path):
    """Drives a study in which fp8 is the faster format. Each format's run is given by its name."""
    backend = vllm_host(tmp_path / "env").backend

    def drive(bf16, fp8, **more):
        scripted = Scripted(lambda config, _: bf16 if config["dtype"] == "bf16" else fp8)
        study = {"name": "s", "model": str(tiny_llama), "backend": backend, "device": "l4", **QUICK}
        return scripted.drive(**study | {"space": {"dtype": ["bf16", "fp8"]}} | more)

    return drive


@pytest.mark.parametrize(
    ("bf16", "fp8", "winner"),
    [
        pytest.param(served(10, 10), served(20, 10.1), "fp8", id="both are scored"),
        pytest.param(served(10, 10), served(20, 5000), "bf16", id="ruined"),
        pytest.param(OUT_OF_MEMORY, served(20, 5000), None, id="the baseline runs out of memory"),
        pytest.param(served(10), served(20, 5000), "bf16", id="the baseline is not scored"),
        pytest.param(served(10, 10), served(20), "bf16", id="fp8 is not scored"),
        pytest.param(served(10, 10), served(20, math.nan), "bf16", id="NaN"),
    ],
)
def test_a_lossy_config_wins_only_with_a_score_against_the_unquantized_model(vllm, bf16, fp8, winner):
    result = vllm(bf16, fp8)
    assert (result.best and result.best.config["dtype"]) == winner
    assert ("+1.00% against the unquantized model" in summary(result)) == (winner == "fp8")


def test_with_no_reference_the_result_says_so_and_lifting_the_limit_needs_no_run(vllm):
    result = vllm(OUT_OF_MEMORY, served(20, 5000))
    assert (result.trials[1].unchecked, result.trials[1].perplexity_increase) == (["perplexity_increase"], None)
    assert "for dtype=fp8: there is no score of the unquantized model" in summary(result)
    assert "quality.reference_perplexity" in summary(result)
    content = result.record.definition.model_dump(mode="json", include={"model", "backend"}, exclude_none=True)
    content |= {"device": "l4", "space": result.record.space, "limits": {"perplexity_increase": None}, **QUICK}
    lifted = Scripted(None).drive("s", resume={"update": content | {"confirmation": {"rounds": 0}}})
    assert (lifted.best.config["dtype"], lifted.best.unchecked) == ("fp8", [])
    assert "Quality   not checked, and these settings are lossy: dtype=fp8" in summary(lifted)


@pytest.mark.parametrize(("perplexity", "winner"), [(10.1, "fp8"), (5000, "bf16")])
def test_a_lossy_baseline_is_no_reference_so_an_unquantized_config_runs_next(vllm, perplexity, winner):
    space = {"dtype": ["fp8", "bf16"], "batch_size": [2, 4, 8, 16]}
    result = vllm(served(10, 10), served(20, perplexity), baseline={"dtype": "fp8"}, space=space, budget={"trials": 2})
    assert [trial.config["dtype"] for trial in result.trials] == ["fp8", "bf16"]
    assert result.best.config["dtype"] == winner


def test_other_kernels_than_the_baselines_need_a_score_too(vllm):
    result = vllm(served(10, 10), served(20), space={"dtype": ["bf16", "fp16"]})
    assert (result.best.config["dtype"], result.trials[1].unchecked) == ("bf16", ["perplexity_increase"])


def test_check_does_not_pass_a_winner_that_can_no_longer_be_scored(vllm, monkeypatch):
    vllm(served(10, 10), served(5, 10))
    monkeypatch.setattr("tuner.search.check.run.LocalSite", InlineSite)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(Tasks, "build", lambda *_: Built({}))
    for perplexity, code in ((10, 0), (None, 1)):

        def run(_, config, folders, request, perplexity=perplexity):
            assert request.score_entry is None, "a cached score says nothing of today's server"
            return Ran(served(10, perplexity), 1, "host")

        monkeypatch.setattr(Tasks, "run", run)
        found = json.loads(tuner_in_process("check", "s", "--json", expect=code).stdout)
    assert found["reasons"] == ["perplexity_increase could not be checked: the run gave no perplexity"]


def test_a_winner_that_an_earlier_release_left_unchecked_is_named_and_a_resume_judges_it(vllm):
    vllm(served(10, 10), served(20))
    study = Database(Home.find()).open("s")
    with study.lease:
        (trial,) = study.trials([1])
        passed = trial.last_verdict.updated(outcome=Outcome.OK, reason=None, unchecked=[], constraints={})
        study.save_trial(trial.updated(last_verdict=passed))
        study.update(keeps_last_verdicts=True)
    shown = show("s")
    assert (shown["best"]["number"], shown["unchecked_limits"]) == (1, ["perplexity_increase"])
    assert "would not now" in shown["warnings"][0]
    assert Scripted(None).drive("s").best.number == 0


@pytest.mark.parametrize(
    ("changes", "lossy"),
    [
        ({"kv_dtype": "fp8"}, True),
        ({"--quantization": "torchao"}, True),
        ({"--kv-cache-dtype": "turboquant_k8v4"}, True),
        ({"--additional-config": '{"neuron_config": {"quantization": "mxfp8"}}'}, True),
        ({"VLLM_ROCM_QUICK_REDUCE_QUANTIZATION": "INT4"}, True),
        ({"--served-model-name": "llama-fp8", "--kv-cache-dtype": "auto", "HF_HOME": "/models/fp8"}, False),
    ],
)
def test_vllms_own_options_can_be_lossy(tiny_llama, tmp_path, changes, lossy):
    definition = parse_definition({"model": str(tiny_llama), "backend": "vllm", "device": "l4"})
    planner = make_planner(definition, tmp_path, find_model(str(tiny_llama), tmp_path))
    assert bool(planner.lossy_settings(Space(planner.knobs(), {}).complete({}) | changes)) == lossy


@pytest.mark.parametrize(
    ("space", "limits", "refused"),
    [
        ({"format": ["F16", "Q8_0", "IQ4_NL"]}, {}, []),
        ({"format": ["F16", "Q8_0", "IQ4_NL"]}, NO_REPLIES, ["Q8_0", "IQ4_NL"]),
        ({"format": ["m-Q4_K_M.gguf", "m-F16.gguf"]}, NO_REPLIES, ["m-Q4_K_M.gguf"]),
        pytest.param({"format": ["Q8_0", "Q2_K"]}, NO_REPLIES, ["Q2_K"], id="the model is there only quantized"),
        ({"format": ["F16", "Q8_0"]}, NO_REPLIES | {"perplexity_increase": None}, []),
    ],
)
def test_a_users_server_has_lossy_formats_only_while_its_replies_are_compared(tmp_path, space, limits, refused):
    backend = {"name": "server", "serve": ["true", "{port}", "{format}"]}
    screen = Screen(LocalStudy(tmp_path, backend=backend, space=space, limits=limits).problem)
    assert [value for value in space["format"] if screen.refusal({"format": value})] == refused


@pytest.mark.parametrize(
    ("values", "perplexities", "winner"),
    [
        (["fp16", "int4"], [None, None], "fp16"),
        (["fp16", "int4"], [10, 10.1], "int4"),
        (["int4", "fp16"], [5000, 10], "fp16"),
        (["safe", "fast"], [None, None], "fast"),
        pytest.param(["safe", "fast"], [10, None], "safe", id="it stops printing its perplexity"),
        pytest.param(["safe", "fast"], ["crash", 5000], None, id="only the baseline is a reference"),
    ],
)
def test_a_users_program_is_held_to_the_same_rule(values, perplexities, winner):
    def run(config, _):
        perplexity, speed = perplexities[values.index(config["x"])], 10.0 + 10 * (config["x"] in ("int4", "fast"))
        return OUT_OF_MEMORY if perplexity == "crash" else Report(throughput=speed, perplexity=perplexity)

    best = Scripted(run).drive(backend=COMMAND, space={"x": values}).best
    assert (best and best.config["x"]) == winner


@pytest.fixture
def ledger(tmp_path):
    """With three trials under way, of which the last is lossy."""
    ledger = Ledger(LocalStudy(tmp_path, backend=COMMAND, space={"x": ["fp32", "int8"]}).problem, [], lambda _: None)
    for number, value in enumerate(["fp32", "fp32", "int8"]):
        ledger.add(Trial(number=number, config={"x": value}))
    return ledger


def ran(**figures):
    return measurement(throughput=1, **figures)


def test_a_trial_that_ends_before_the_baseline_waits_for_it(ledger):
    (early,) = ledger.end(1, ran(perplexity=10.1))
    assert (early.outcome, early.unchecked) == ("over_limit", ["perplexity_increase"])
    baseline, late = ledger.end(0, ran(perplexity=10))
    assert (baseline.outcome, late.outcome, late.reason) == ("ok", "ok", None)
    assert late.perplexity_increase == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("outputs", "difference", "outcome"),
    [({"a": [3, 4.05]}, 0.01, "ok"), ({"a": [3, 5]}, 0.2, "over_limit"), ({"b": [9, 9]}, None, "ok")],
)
def test_outputs_are_compared_with_the_first_of_their_name(ledger, outputs, difference, outcome):
    ledger.end(0, ran(outputs={"a": [3, 4]}))
    trial = ledger.end(1, ran(outputs=outputs))[0]
    assert (trial.output_difference, trial.outcome) == (pytest.approx(difference), outcome)


def test_a_lossy_configs_outputs_are_no_reference(ledger):
    (lossy,) = ledger.end(2, ran(outputs={"a": [3, 5]}))
    assert lossy.unchecked == ["output_difference"]
    exact, lossy = ledger.end(1, ran(outputs={"a": [3, 4]}))
    assert (exact.outcome, lossy.outcome, lossy.output_difference) == ("ok", "over_limit", pytest.approx(0.2))
