"""A model has one context, whichever command asks and however its config spells it."""

import json

import pytest

from tests.support.cli import tuner_in_process

LAYERS = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 1000,
}


@pytest.mark.parametrize(
    "config",
    [
        LAYERS | {"max_position_embeddings": 16384, "seq_length": 8192},
        LAYERS | {"max_position_embeddings": 2048, "model_max_length": 8192},
        LAYERS | {"max_position_embeddings": 8192, "model_max_length": 1e30},
        {"model_type": "internvl_chat", "llm_config": LAYERS | {"max_position_embeddings": 8192}},
    ],
)
def test_estimate_and_plan_agree_on_the_context(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    given = ["--model", tmp_path, "--device", "h100"]
    estimate = json.loads(tuner_in_process("estimate", *given, "--json").stdout)
    assert estimate["config"]["max_model_len"] == 8192
    refusal = tuner_in_process("plan", *given, "--input-tokens", 8192, expect=2).stderr
    assert "the model's context is 8,192" in refusal
