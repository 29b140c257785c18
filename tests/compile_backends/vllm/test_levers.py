"""Other checkpoints, speculation, data-parallel attention and a cache in the host's memory."""

import json
from dataclasses import replace

import pytest
import yaml

from compile_backends.base.interface import Toolchain
from search_spaces.errors import InputError
from search_spaces.machine import Machine
from search_spaces.model.source import ModelSource
from search_spaces.units import GIB
from storage.database import Database
from storage.home import Home
from tests.support.estimates import model
from tests.support.hub_server import local_hub
from tests.support.vllm import config_of, planner
from tuner.search.proposal.proposer import Proposer
from tuner.study.dry_run import _as_if_equipped
from tuner.study.new_study import define_study
from tuner.study.problem import Problem
from tuner.study.screen import Screen
from tuner.study.setup import Platform

LLAMA = "llama-3.1-8b"
FP8 = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}}
# The config of yuhuili/EAGLE3-LLaMA3.1-Instruct-8B, whose weights take 850 MB.
EAGLE = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 1}
EAGLE |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "draft_vocab_size": 32000}
SMALL = {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "head_dim": 64}
SMALL |= {"tie_word_embeddings": True}  # Llama-3.2-1B, with 1.236 billion parameters


def on_hub(name, config):
    return ModelSource(name, config, "c0ffee", f"{name}@c0ffee")


def llama(**subject):
    own = model(LLAMA).config
    configs = {"org/fp8": own | FP8, "org/eagle": EAGLE, "org/small": own | SMALL}
    configs["org/foreign"] = own | SMALL | {"vocab_size": 32000}
    return planner(LLAMA, "h100", other_models={name: on_hub(name, each) for name, each in configs.items()}, **subject)


def profile(of, **given):
    return of.memory_profile(config_of(of, **given))


def test_a_checkpoint_is_sized_as_it_is_stored_and_is_lossy():
    plain, fp8 = profile(llama()), profile(llama(), checkpoint="org/fp8")
    assert plain.weights.likely - fp8.weights.likely == pytest.approx(6.98e9, rel=0.01)  # a byte for each weight
    assert fp8.kv_pool.size_bytes > plain.kv_pool.size_bytes + 6 * GIB
    config = config_of(llama(), checkpoint="org/fp8", dtype="fp8")
    assert config["dtype"] == "bf16"
    assert "quantization" not in llama().engine_options(config)


@pytest.mark.parametrize(
    ("given", "weight_bytes", "token_bytes"),
    [
        ({"speculation": "ngram"}, 0, 0),
        ({"speculation": "eagle3", "draft_model": "org/eagle"}, 850e6, 2 * 8 * 128 * 2),
        ({"speculation": "draft", "draft_model": "org/small"}, 2 * 1.236e9, 16 * 2 * 8 * 64 * 2),
    ],
)
def test_what_guesses_has_its_weights_and_its_cache_counted(given, weight_bytes, token_bytes):
    plain, guessing = profile(llama()), profile(llama(), **given)
    assert guessing.weights.likely - plain.weights.likely == pytest.approx(weight_bytes, rel=0.01)
    assert guessing.kv_bytes_per_token - plain.kv_bytes_per_token == token_bytes
    assert guessing.activations.likely > plain.activations.likely
    blocks = (each.kv_pool.block_bytes / each.kv_bytes_per_token for each in (plain, guessing))
    assert len(set(blocks)) == 1


@pytest.mark.parametrize(
    ("given", "fields"),
    [
        ({"num_speculative_tokens": 2}, {"method": "ngram", "num_speculative_tokens": 2}),
        ({"draft_model": "org/small"}, {"method": "draft_model", "model": "org/small", "revision": "c0ffee"}),
        ({"speculation": "eagle3", "draft_model": "org/eagle"}, {"method": "eagle3", "num_speculative_tokens": 3}),
    ],
)
def test_speculation_reaches_vllm_with_its_draft_pinned(given, fields):
    assert llama().engine_options(config_of(llama(), **given))["speculative-config"].items() >= fields.items()


def test_without_speculation_its_other_knobs_make_no_other_config():
    config = config_of(llama(), speculation="none", draft_model="org/small", num_speculative_tokens=4)
    assert config == config_of(llama()) == config_of(llama(), num_speculative_tokens=0)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"checkpoint": "org/small"}, "is another model"),
        ({"speculation": "mtp"}, "no MTP head"),
        ({"speculation": "eagle3"}, "needs a draft_model"),
        ({"speculation": "eagle3", "draft_model": "org/small"}, "no EAGLE-3 head"),
        ({"speculation": "draft", "draft_model": "org/eagle"}, "needs speculation: eagle3"),
        ({"draft_model": "org/foreign"}, "has 32,000 tokens"),
    ],
)
def test_what_cannot_work_is_refused(given, reason):
    assert reason in "; ".join(llama().why_illegal(config_of(llama(), **given)))


def test_a_cache_on_the_host_is_counted_there_and_recommended_for_sessions():
    config = config_of(llama(), kv_offloading_size="64GiB")
    assert llama().engine_options(config)["kv-offloading-size"] == 64
    assert llama().memory_profile(config).host_cache_bytes == 64 * GIB
    assert llama().memory_profile(config).total == profile(llama()).total
    machine = replace(Machine.here(), memory_bytes=200 * GIB)
    assert llama(shares_prefixes=True, machine=machine).recommended_space()["kv_offloading_size"] == [None, 100]
    assert "kv_offloading_size" not in llama(machine=machine).recommended_space()


def equipped(tmp_path, config, **study):
    (file := tmp_path / "config.json").write_text(json.dumps(config))
    return problem_of({"model": str(file), **study})


def problem_of(study):
    def platform(*_):
        return Platform(Toolchain({}, "", [], missing="no vLLM"), Machine.here())

    found = define_study(
        None, study, Database(Home.find(), None), compile_only=False, screening=True, find_platform=platform
    )
    return _as_if_equipped(Problem.of(found))


def test_the_recommended_space_has_the_models_own_head_and_tries_it_first(tmp_path):
    experts = model("deepseek-v2-lite").config | {"num_nextn_predict_layers": 1}
    problem = equipped(tmp_path, experts, device={"name": "h100", "count": 4})
    assert problem.space.dimensions["speculation"] == ("none", "mtp")
    assert problem.space.dimensions["data_parallel_size"] == (1, 2, 4)
    assert not problem.record.other_models
    assert Proposer(problem, Screen(problem)).propose([])["speculation"] == "mtp"


def test_without_bf16_instructions_a_cpu_tries_fp32_first(tmp_path, monkeypatch):
    machine = replace(Machine.here(), has_bf16=False, memory_bytes=256 * GIB)
    monkeypatch.setattr(Machine, "here", lambda: machine)
    problem = equipped(tmp_path, model(LLAMA).config | SMALL, backend="vllm")
    assert Proposer(problem, Screen(problem)).propose([])["dtype"] == "fp32"


@pytest.fixture
def hub(tmp_path, monkeypatch, tiny_llama):
    monkeypatch.setattr("search_spaces.model.source.read_config", lambda path: json.loads(path.read_text()))
    with local_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.files = {file.name: file.read_bytes() for file in tiny_llama.iterdir()}
        yield hub


def test_a_trial_and_the_export_load_the_commits_that_the_study_began_with(hub, tiny_llama, tmp_path):
    commits = {name: hub.publish(name, hub.files | {"note.json": [name]}) for name in ("org/other", "org/draft")}
    space = {"checkpoint": [None, "org/other"], "draft_model": "org/draft"}
    problem = problem_of({"model": str(tiny_llama), "device": "l4", "space": space, "workload": {"input_tokens": 8}})
    for name in commits:
        hub.publish(name, hub.files | {"note.json": ["later"]})
    backend, config = (
        Problem.of(problem.record).backend,
        problem.space.complete({"checkpoint": "org/other", "draft_model": "org/draft"}),
    )
    assert backend.lossy_settings(config) == ["checkpoint"]
    assert backend.run_settings(config) != backend.run_settings({**config, "checkpoint": None})
    assert backend.served_quality_key(config) != backend.served_quality_key(problem.record.baseline)
    (tmp_path / "probed.json").write_text(json.dumps({"version": "0.36.0", "variables": {}}))

    backend.server(config, {"engine": tmp_path}, 1, tmp_path)
    trial = yaml.safe_load((tmp_path / "vllm.yaml").read_text())
    assert trial["model"].endswith(commits["org/other"])
    assert commits["org/draft"] in json.dumps(trial["speculative-config"])

    (output := tmp_path / "export").mkdir()
    backend.write_deployment(config, {"engine": tmp_path}, output)
    export = yaml.safe_load((output / "vllm.yaml").read_text())
    assert (export["model"], export["revision"]) == ("org/other", commits["org/other"])
    assert export["served-model-name"] == tiny_llama.name
    assert commits["org/draft"] in json.dumps(export["speculative-config"])


def test_a_checkpoint_that_does_not_exist_is_refused_before_the_study_starts(tiny_llama):
    with pytest.raises(InputError, match=r"space\.checkpoint.*there is no model"):
        problem_of({"model": str(tiny_llama), "device": "l4", "space": {"checkpoint": [None, "./missing"]}})
