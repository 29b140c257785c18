"""The real worker, on stand-ins for ipex-llm and an Arc."""

import json
from dataclasses import replace

import pytest

from compile_backends.pytorch.planner import IMMEDIATE_LISTS
from search_spaces.errors import InputError
from search_spaces.units import GIB
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import tuner
from tests.support.intel import A770, Machine, hollow_checkpoint
from tests.support.one_trial import LocalStudy
from tuner.measure.full_batches import batch_request

BUILT_IN = {"name": "Intel(R) UHD Graphics 770", "memory": 58 * GIB}
SMALL = {
    "device": "arc-a770",
    "workload": {"input_tokens": 16, "output_tokens": 4},
    "quality": {"tokens": 24},
}


@pytest.fixture
def start(tmp_path, monkeypatch, tiny_llama):
    monkeypatch.setattr(
        "tuner.measure.full_batches.batch_request",
        lambda *a: replace(batch_request(*a), enough_seconds=0),
    )

    def start(cards=(BUILT_IN, A770), **content):
        machine = Machine(tmp_path, monkeypatch, "arc", cards)
        usual = {
            "model": str(tiny_llama),
            "space": {"loader": "ipex-llm"},
            "baseline": {"loader": "ipex-llm"},
        }
        return LocalStudy(tmp_path, backend=machine.backend, **SMALL | usual | content), machine

    return start


def test_a_study_finds_that_a_variable_breaks_the_second_generation(tmp_path, monkeypatch):
    machine = Machine(tmp_path, monkeypatch, "arc", [A770])
    monkeypatch.setenv(IMMEDIATE_LISTS, "1")
    nf4 = {"dtype": "nf4", "loader": "ipex-llm"}
    study = SMALL | {
        "model": str(hollow_checkpoint(tmp_path / "llama", "llama-2-7b", eos_token_id=2)),
        "backend": machine.backend,
        "baseline": nf4,
        "space": nf4 | {"batch_size": [1, 2, 4], "env": {IMMEDIATE_LISTS: ["1", None]}},
        "budget": {"trials": 3},
        "confirmation": {"rounds": 0},
    }
    (file := tmp_path / "study.json").write_text(json.dumps(study))
    result = json.loads(tuner("run", file, "--json").stdout)
    baseline, best = result["baseline"], result["best"]
    assert (baseline["outcome"], baseline["config"][IMMEDIATE_LISTS]) == (
        "device_oom",
        "1",
    )
    assert baseline["predicted_bytes"] < 6 * GIB
    assert best["config"][IMMEDIATE_LISTS] is None
    assert best["perplexity_increase"] == 0, "the NF4 weights were cast"
    assert "screened" not in [trial["outcome"] for trial in result["trials"]]


def test_the_fp8_cache_is_on_only_where_it_is_asked_for(start, monkeypatch):
    monkeypatch.setenv("BIGDL_QUANTIZE_KV_CACHE", "1")
    study, machine = start()
    for kv_dtype in ("fp16", "fp8"):
        trial = study.trial({"dtype": "int4", "batch_size": 2, "kv_dtype": kv_dtype})
        assert (trial.outcome, trial.build.cached) == ("ok", kv_dtype == "fp8"), trial.reason
        assert {(call["card"], call["fp8_cache"]) for call in machine.journal()} == {(A770["name"], kv_dtype == "fp8")}


@pytest.mark.parametrize("dtype", ["int4", "nf4"])  # one is converted ahead, and the other as it loads
def test_the_model_and_its_reference_get_the_rope_base_that_transformers_5_saved(start, tmp_path, dtype):
    model = write_checkpoint(tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config.pop("rope_theta", None)
    (model / "config.json").write_text(json.dumps(config | {"rope_parameters": {"rope_theta": 5e5}}))
    study, machine = start(model=str(model))
    trial = study.trial({"dtype": dtype})
    assert (trial.outcome, trial.perplexity_increase) == ("ok", 0), trial.reason
    assert {load["rope_theta"] for load in machine.journal("load")} == {5e5}


@pytest.mark.parametrize(
    ("cards", "problem"),
    [
        ([], "no xpu device; install PyTorch's xpu build"),
        ([A770 | {"memory": 8 * GIB}], "A770 Graphics with 8192 MiB"),
    ],
)
def test_a_missing_card_is_explained(start, cards, problem):
    assert problem in start(cards)[0].problem.toolchain.missing


def test_the_libraries_that_the_space_needs_are_asked_for(start):
    with pytest.raises(InputError, match=r"lacks bitsandbytes; install what is missing there"):
        start(space={"dtype": ["fp16", "nf4"]})
