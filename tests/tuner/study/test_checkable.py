import json
from unittest import mock

import pytest
import yaml

from search_spaces.errors import InputError
from search_spaces.model.source import ModelSource, model_context
from tests.support.cli import tuner_in_process
from tests.support.estimates import CONFIGS, estimate
from tuner.search.launch import defined

SERVER = {"name": "server", "serve": ["echo", "{port}"]}
TOO_LONG = "a request has 65,537 tokens, prompt and reply together, and the model's context is 65,536"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.study.setup.Platform.here", mock.Mock(side_effect=InputError("not installed")))
    (file := tmp_path / "model.json").write_text(json.dumps(CONFIGS["smollm2-135m"]))
    return str(file)


def define(**content):
    return defined(None, content, storage=None, ray_address=None, screening=True)


@pytest.mark.parametrize(
    ("fields", "context"),
    [
        ({}, 32768),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}}, 131072),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 4096}}, 32768),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2}}, 65536),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8}}, 32768),
        ({"model_type": "gemma3_text", "rope_scaling": {"rope_type": "linear", "factor": 8}}, 32768),
    ],
)
def test_a_models_context_counts_its_scaling_once(fields, context):
    assert model_context(ModelSource("model", {"max_position_embeddings": 32768, **fields})) == context


def test_a_plan_for_more_than_the_models_context_is_refused(model):
    plan = ["plan", "--model", model, "--device", "h100", "--output-tokens", 536, "--input-tokens"]
    tuner_in_process(*plan, 65_000)
    assert TOO_LONG in tuner_in_process(*plan, 65_001, expect=2).stderr


@pytest.mark.parametrize("device", ["cpu", "h100", "inf2"])
def test_an_estimate_for_more_than_the_models_context_is_unsupported(device):
    found = estimate("smollm2-135m", device, (65_001, 536))
    assert (found["unsupported"], found["suggestions"]) == ([TOO_LONG], [])


@pytest.mark.parametrize("backend", ["iree", "pytorch", "vllm", SERVER])
def test_a_study_of_more_than_the_models_context_is_refused(model, backend):
    with pytest.raises(InputError, match=TOO_LONG):
        define(model=model, backend=backend, workload={"max_context": 65_537})


def test_a_flag_that_stretches_the_context_keeps_a_traces_long_requests(model, tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text('{"input_tokens": 100000, "output_tokens": 8}\n')
    yarn = {"rope_parameters": {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 65536}}
    study = {"model": model, "device": "h100", "workload": {"trace": str(trace)}}
    record = define(**study, baseline={"flags": {"--hf-overrides": json.dumps(yarn)}})
    assert record.definition.workload.context == 100_008
    with pytest.raises(InputError, match="65,536"):
        define(**study)


@pytest.mark.parametrize(
    ("content", "limit", "value"),
    [
        ({"backend": SERVER}, "perplexity_increase", "5%"),
        ({"backend": SERVER}, "output_difference", "1%"),
        ({"backend": SERVER, "device": "h100"}, "memory", "40GiB"),
        ({"backend": {"name": "command", "run": ["true"]}}, "output_difference", "1%"),
        ({"backend": {"name": "command", "run": ["true"]}}, "attainment", "99%"),
    ],
)
def test_a_limit_that_nothing_can_check_is_refused(tmp_path, content, limit, value):
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(content | {"limits": {limit: value}}))
    assert f"limits.{limit}: " in tuner_in_process("run", file, "--dry-run", expect=2).stderr


def test_a_limit_that_is_checked_or_lifted_is_accepted():
    limits = {"memory": "1GiB", "time_to_first_token": "1s", "attainment": "99%", "perplexity_increase": None}
    assert define(backend=SERVER, limits=limits).stated_limits == sorted(limits)
