"""The real worker, where optimum-habana and the PyTorch bridge do not behave as one would assume."""

import json

import pytest

from search_spaces.study_file.space_parser import parse_space
from tests.support.checkpoints import write_checkpoint
from tests.support.estimates import planner
from tests.support.intel import GAUDI2, Machine
from tests.support.vendor_hosts import BriefStudy

STOCK = {"torch": "2.10.0+cpu"}


@pytest.fixture
def start(tmp_path, monkeypatch, tiny_llama):
    def start(model=tiny_llama, versions=None, **content):
        cards = [GAUDI2 | {"module": 0}, GAUDI2 | {"module": 1}]
        machine = Machine(tmp_path, monkeypatch, "gaudi", cards, **versions or {})
        usual = {"device": "gaudi2", "workload": {"input_tokens": 8, "output_tokens": 4}, "quality": {"tokens": 16}}
        return BriefStudy(tmp_path, model=str(model), backend=machine.backend, **usual | content), machine

    return start


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
def test_a_reused_cache_takes_prompts_of_two_lengths_with_one_total(start, dtype):
    requests = [{"input_tokens": 16, "output_tokens": 4}, {"input_tokens": 2, "output_tokens": 32}]
    study, machine = start(workload={"requests": requests})
    trial = study.trial({"dtype": dtype, "kv_dtype": dtype, "reuse_cache": True, "batch_size": 1})
    assert trial.outcome == "ok", trial.reason
    assert {(1, 2, 32), (1, 16, 18)} <= {tuple(call["shape"]) for call in machine.journal() if call["reuse_cache"]}


def test_several_cards_load_a_trainers_folder_that_transformers_5_saved(start, tmp_path):
    model = write_checkpoint(tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config.pop("rope_theta", None)
    (model / "config.json").write_text(json.dumps(config | {"rope_parameters": {"rope_theta": 5e5}}))
    (model / "training_args.bin").touch()
    write_checkpoint(model / "checkpoint-500")
    (model / "model.safetensors").rename(model / "part-1.safetensors")
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "part-1.safetensors"}}))
    study, machine = start(model, device={"name": "gaudi2", "count": 2})
    trial = study.trial({"tp_degree": 2})
    assert trial.outcome == "ok", trial.reason
    events = machine.journal("shard", "load")
    assert [each["files"] for each in events if "files" in each][:2] == [["part-1.safetensors"]] * 2
    assert {each["rope_theta"] for each in events if "rope_theta" in each} == {5e5}


def test_a_bf16_cache_beside_fp8_weights_is_scored_without_an_unscaled_cache(start, tmp_path):
    study, _ = start(write_checkpoint(tmp_path / "model", model_type="mistral"))
    trial = study.trial({"dtype": "fp8", "kv_dtype": "bf16", "reuse_cache": True})
    assert trial.outcome == "ok", trial.reason
    assert trial.perplexity_increase is not None


@pytest.mark.parametrize(
    ("model", "reuse_cache", "is_refused"),
    [("mixtral-8x7b", False, True), ("mixtral-8x7b", True, False), ("llama-2-7b", False, False)],
)
def test_a_cache_that_would_be_unscaled_fp8_is_refused(model, reuse_cache, is_refused):
    backend = planner(model, "gaudi2", backend="gaudi")
    config = parse_space(backend.knobs(), {}).complete({"dtype": "fp8", "kv_dtype": "bf16", "reuse_cache": reuse_cache})
    assert ["unscaled FP8" in reason for reason in backend.why_illegal(config)] == [True] * is_refused


@pytest.mark.parametrize("space", [None, {"batch_size": [1, 2]}, {"execution": ["torch_compile", "lazy"]}])
def test_stock_pytorch_is_named_before_a_study_of_lazy_mode(start, space):
    missing = start(versions=STOCK, space=space)[0].problem.toolchain.missing
    assert "has stock PyTorch 2.10.0+cpu" in missing
    assert "execution: torch_compile" in missing


def test_stock_pytorch_calibrates_scores_and_measures_without_lazy_mode(start):
    only = {"execution": "torch_compile"}
    study, _ = start(versions=STOCK, space=only, baseline=only)
    trial = study.trial({"dtype": "fp8", "kv_dtype": "fp8"})
    assert trial.outcome == "ok", trial.reason
    assert trial.perplexity_increase is not None
    lazy = study.trial({"execution": "lazy"})
    assert (lazy.outcome, "Intel's fork" in lazy.advice) == ("unsupported", True)
