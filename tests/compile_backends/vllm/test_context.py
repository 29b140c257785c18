"""The default `max_model_len`: the model's own, or as much as fits, and never less without a word."""

import json
from dataclasses import replace

import pytest

from compile_backends.vllm.planner import VllmPlanner
from tests.support.vllm import config_of, planner

OWN = 65_536  # the positions of the model's config
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": OWN}


def with_workload(each, **workload):
    return VllmPlanner(replace(each.subject, workload=each.subject.workload.model_copy(update=workload)))


def test_a_trace_keeps_the_models_context():
    each = with_workload(planner("llama-3.1-8b", "h100"), trace="log.jsonl", max_context=192)
    config = config_of(each)
    assert (config["max_model_len"], each.shortened_context(config)) == (OWN, None)


def test_a_context_that_does_not_fit_is_as_long_as_fits_and_says_so():
    each = planner("llama-3.1-8b", "l4")
    config = config_of(each)
    length = config["max_model_len"]
    assert each.memory_profile(config).total.high <= each.target.capacity
    assert each.memory_profile(config_of(each, max_model_len=length + 1024)).total.high > each.target.capacity
    assert each.engine_options(config) == {"max-model-len": length}
    assert f"{length:,} of the model's 65,536" in each.memory_profile(config).notes[0]


def test_each_config_has_the_context_that_its_own_memory_allows():
    each = planner("llama-3.1-8b", "l4", count=2)
    lengths = [config_of(each, **given)["max_model_len"] for given in ({"gpu_memory_utilization": 0.85}, {})]
    assert 192 < lengths[0] < lengths[1] < OWN == config_of(each, tp_degree=2)["max_model_len"]
    assert 7000 < config_of(each, kv_cache_memory_bytes="1GiB")["max_model_len"] <= 8192  # 128 KiB a token


def test_a_model_that_no_context_would_help_keeps_its_own():
    assert config_of(planner("llama-3.1-8b", "t4"))["max_model_len"] == OWN


@pytest.mark.parametrize(
    ("device", "workload", "cause"), [("trn2", {}, "compiles"), ("h100", {"max_context": 500}, "max_")]
)
def test_a_context_that_is_short_for_another_reason_names_it(device, workload, cause):
    each = with_workload(planner("llama-3.1-8b", device), **workload)
    assert cause in each.shortened_context(config_of(each))


def test_a_length_that_the_user_chose_needs_no_word():
    each = planner("llama-3.1-8b", "h100", baseline={"max_model_len": 4096})
    assert each.shortened_context(config_of(each, max_model_len=4096)) is None


@pytest.mark.parametrize(
    "overrides", [{"rope_parameters": YARN}, {"rope_scaling": YARN}, {"max_position_embeddings": 4 * OWN}]
)
def test_overrides_of_the_models_config_allow_a_longer_context(overrides):
    each = planner("llama-3.1-8b", "h100")
    flags = {"--hf-overrides": json.dumps(overrides)}
    assert each.why_illegal(config_of(each, max_model_len=4 * OWN, **flags)) == []
    variables = each.engine_variables(config_of(each, max_model_len=4 * OWN, **flags))
    assert ("VLLM_ALLOW_LONG_MAX_MODEL_LEN" in variables) == ("max_position_embeddings" not in overrides)
    assert "262,144 positions" in each.why_illegal(config_of(each, max_model_len=4 * OWN + 1, **flags))[0]


def test_a_stored_study_keeps_the_context_that_it_began_with():
    each = planner("llama-3.1-8b", "l4")
    knob = next(knob for knob in each.knobs() if knob.name == "max_model_len")
    assert knob.kept_as(config_of(each, max_model_len=192)).default == 192
    assert knob.kept_as(config_of(each)) == knob
