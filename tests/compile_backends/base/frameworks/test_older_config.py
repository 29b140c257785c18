import copy

import pytest

from compile_backends.runtime.frameworks.older_config import for_transformers_4

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 1024}
OLDER_FIELDS = {
    "qwen2": {"rope_theta": 1e6},
    "llama": {"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    "phi": {"rope_theta": 2e4, "partial_rotary_factor": 0.4},
    "gpt_neox": {"rotary_emb_base": 3e4, "rotary_pct": 0.5},
    "gemma3_text": {
        "rope_theta": 2e6,
        "rope_local_base_freq": 3e4,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
}


@pytest.mark.parametrize(("family", "fields"), OLDER_FIELDS.items())
def test_it_undoes_what_the_real_transformers_5_does_to_a_config(family, fields):
    from transformers import CONFIG_MAPPING

    given = {"model_type": family, **fields}
    assert for_transformers_4(given) == given
    saved = CONFIG_MAPPING[family].from_dict(copy.deepcopy(given)).to_dict()
    newer = {"model_type": family, "rope_parameters": saved["rope_parameters"]}
    assert for_transformers_4(newer) == newer | fields
    assert for_transformers_4({"text_config": newer}) == {"text_config": newer | fields}


def test_the_default_that_transformers_4_wrote_beside_the_newer_field_is_replaced():
    saved_twice = {"rope_theta": 1e4, "rope_scaling": None, "rope_parameters": {"rope_theta": 5e5}}
    assert for_transformers_4(saved_twice) == saved_twice | {"rope_theta": 5e5}
