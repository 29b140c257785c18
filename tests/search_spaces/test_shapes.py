"""Shapes against transformers' own models. benchmarks/memory/architectures.py checks every family in this way."""

import json

import pytest
import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText

from benchmarks.memory.architectures import CAUSAL_TYPES, compare
from search_spaces.errors import InputError
from search_spaces.memory.layout import Layout
from search_spaces.model.config import read_config
from search_spaces.shapes.description import families, refusals
from search_spaces.shapes.fields import family_of
from search_spaces.shapes.reader import read_shape
from tests.support.recent_models import model

BIASED = {"attention_bias": True, "mlp_bias": True}
SHARED_CACHES = {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"] * 2}
VARIANTS = [
    ("llama", BIASED | {"num_key_value_heads": 8, "head_dim": 96, "tie_word_embeddings": True}),
    ("mistral", {"head_dim": 160}),
    ("qwen3", {"attention_bias": True, "num_key_value_heads": 4}),
    ("qwen2_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3], "qkv_bias": False}),
    ("deepseek_v2", {"q_lora_rank": None, "first_k_dense_replace": 1}),
    ("deepseek_v2", BIASED),
    ("deepseek_v3", {"attention_bias": True, "n_shared_experts": 2}),
    ("llama4_text", {"interleave_moe_layer_step": 2}),
    ("glm4_moe", {"use_qk_norm": True, "attention_bias": True, "head_dim": 128}),
    ("gemma2", {"attention_bias": True, "tie_word_embeddings": False}),
    ("gpt2", {"n_inner": 1000}),
    ("gptj", {"tie_word_embeddings": True}),
    ("gpt_bigcode", {"multi_query": False}),
    ("gpt_neox", {"attention_bias": False}),
    ("opt", {"word_embed_proj_dim": 512, "do_layer_norm_before": False}),
    ("opt", {"enable_bias": False, "layer_norm_elementwise_affine": False}),
    ("falcon", {"new_decoder_architecture": True, "hidden_size": 1024, "num_attention_heads": 16, "num_kv_heads": 4}),
    ("falcon", {"multi_query": False, "parallel_attn": False, "bias": True}),
    ("phi", {"qk_layernorm": True}),
    ("phimoe", {"attention_bias": True, "lm_head_bias": True}),
    ("cohere", {"use_qk_norm": True, "num_key_value_heads": 8}),
    ("stablelm", {"use_qkv_bias": True, "qk_layernorm": True, "use_parallel_residual": True}),
    ("starcoder2", {"use_bias": False}),
    ("gemma4_text", SHARED_CACHES | {"use_double_wide_mlp": True, "attention_k_eq_v": True}),
    ("gemma4_text", {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}),
    ("qwen3_next", {"mlp_only_layers": [1]}),
    ("qwen3_5_moe_text", {}),
    ("nemotron_h", {"moe_latent_size": 512, "use_bias": True}),
    ("minimax_m2", {}),
    ("deepseek_v32", {}),
    ("falcon_h1", {}),
    ("lfm2", {"full_attn_idxs": [1]}),
]


def config_of(family, **fields):
    return CONFIG_MAPPING[family](num_hidden_layers=4, **fields)


@pytest.mark.parametrize(("family", "fields"), VARIANTS)
def test_parameters_are_exact(family, fields):
    assert compare(family, {"num_hidden_layers": 4} | fields) == ("exact", "")


def test_no_causal_type_of_transformers_is_guessed():
    known = families().keys() | refusals().keys()
    assert [
        name for name in CAUSAL_TYPES if name not in known and family_of(CONFIG_MAPPING[name]().to_dict()) not in known
    ] == []


@pytest.mark.parametrize("family", ["qwen3_next", "nemotron_h"])
def test_caches_and_states_are_as_large_as_those_of_a_real_run(family):
    small = {"hidden_size": 32, "intermediate_size": 32, "moe_intermediate_size": 8, "vocab_size": 32, "head_dim": 8}
    small |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts_per_tok": 2}
    own = {
        "qwen3_next": {"num_experts": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 4, "num_hidden_layers": 4},
        "nemotron_h": {"mamba_num_heads": 8, "mamba_head_dim": 4, "ssm_state_size": 4, "chunk_size": 4},
    }
    config = CONFIG_MAPPING[family](**small | own[family])
    with torch.no_grad():
        cache = AutoModelForCausalLM.from_config(config)(torch.arange(5)[None], use_cache=True).past_key_values

    def held(*names):
        values = [getattr(layer, name, None) for layer in cache.layers for name in names]
        tensors = [each for value in values for each in (value.values() if isinstance(value, dict) else [value])]
        return sum(tensor.numel() for tensor in tensors if tensor is not None)

    shape = read_shape(config.to_dict())
    assert held("keys", "values") == 5 * sum(c.heads * (c.key_size + c.value_size) for c in shape.kv_caches)
    assert held("recurrent_states") == sum(state.recurrent for state in shape.states) > 0
    assert held("conv_states") == sum(state.convolution for state in shape.states)


def test_a_layer_that_reads_another_layers_cache_has_none():
    shape = read_shape(config_of("gemma4_text", **SHARED_CACHES).to_dict())
    assert (shape.layers, len(shape.kv_caches)) == (4, 2)


def test_a_token_uses_only_its_own_experts():
    shape = read_shape(CONFIG_MAPPING["mixtral"]().to_dict())
    assert shape.active_parameters == 46_702_792_704 - 32 * 6 * 3 * 4096 * 14336 - 32000 * 4096


@pytest.mark.parametrize("wrapper", ["gemma3", "mistral3", "qwen3_vl"])
def test_a_vision_tower_is_within_a_few_percent(wrapper):
    config = CONFIG_MAPPING[wrapper](**{"gemma3": {"vision_config": {"vision_use_head": False}}}.get(wrapper, {}))
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(config)
    tower = sum(
        p.numel() for name, p in model.named_parameters() if "language_model" not in name and "lm_head" not in name
    )
    assert read_shape(config.to_dict()).tower_parameters == pytest.approx(tower, rel=0.05)


@pytest.mark.parametrize(
    ("config", "is_tied"),
    [
        ({"model_type": "qwen3_vl_moe", "tie_word_embeddings": False, "text_config": {"num_hidden_layers": 2}}, False),
        ({"model_type": "qwen3_vl", "text_config": {"tie_word_embeddings": True}}, True),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral"}}, False),
    ],
)
def test_either_level_of_a_multimodal_config_can_tie_the_head(tmp_path, config, is_tied):
    (path := tmp_path / "config.json").write_text(json.dumps(config))
    assert read_shape(read_config(path)).tied_embedding == is_tied


@pytest.mark.parametrize("config", [{"num_hidden_layers": 10**9}, {"text_config": {"n_layer": 1001}}])
def test_too_many_layers_are_refused_before_transformers_lists_them(tmp_path, config):
    (path := tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", **config}))
    with pytest.raises(InputError, match="the limit is 1,000 layers"):
        read_config(path)


def test_attention_kinds():
    shapes = [read_shape(config_of(family).to_dict()) for family in ("llama", "mistral", "falcon", "deepseek_v3")]
    assert [(shape.kv_heads, shape.latent_size) for shape in shapes] == [(32, None), (8, None), (1, None), (128, 576)]


def test_windows():
    assert read_shape(config_of("mistral").to_dict()).windows == (4096,) * 4
    assert read_shape(config_of("gemma2").to_dict()).windows == (4096, None, 4096, None)
    assert read_shape(config_of("qwen2", sliding_window=4096).to_dict()).windows == (None,) * 4


def test_a_nested_config_gives_its_language_model():
    config = CONFIG_MAPPING["gemma3"]()
    shape = read_shape(config.to_dict())
    assert shape.parameters == read_shape(config.text_config.to_dict()).parameters
    assert shape.family == "gemma3_text"


def test_a_known_model_inside_an_unknown_one_gets_its_defaults(tmp_path):
    (path := tmp_path / "config.json").write_text(
        json.dumps({"model_type": "new", "text_config": {"model_type": "gemma"}})
    )
    assert read_shape(read_config(path)).parameters == 8_537_680_896


NEW = {"model_type": "new", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 100}


def test_an_unknown_decoder_is_a_guess():
    assert read_shape(NEW).is_guess


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CONFIG_MAPPING["mamba"]().to_dict(), "no KV cache"),
        (CONFIG_MAPPING["gpt2"](add_cross_attention=True).to_dict(), "output of an encoder"),
        (NEW | {"layer_types": ["full_attention", "novel"]}, "layers of the kind novel"),
        (NEW | {"layer_types": ["full_attention"]}, "malformed"),
        (NEW | {"num_hidden_layers": 10**9}, "the limit is 1,000"),
        (CONFIG_MAPPING["t5"]().to_dict(), "has an encoder"),
        (CONFIG_MAPPING["bert"]().to_dict(), "it is an encoder"),
        (NEW | {"moe_expert_count": 8}, "experts"),
        (NEW | {"num_experts": 8}, "experts"),
        (NEW | {"hidden_size": None}, "hidden_size is missing"),
        (NEW | {"num_attention_heads": -4}, "num_attention_heads is -4"),
    ],
)
def test_what_is_not_a_decoder_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        read_shape(config)


# DeepSeek-V4's shape, against transformers' own model and the published sizes of V4-Flash.


def test_every_kind_of_layer_has_exact_parameters():
    assert compare("deepseek_v4", {"num_hidden_layers": 3, "compress_ratios": [0, 4, 128]}) == ("exact", "")


def test_the_experts_take_four_bits_and_the_cache_is_compressed():
    shape = read_shape(model("deepseek-v4-flash").config)
    layout = Layout.usual(shape, {"dtype": "bf16"})
    assert shape.parameters == pytest.approx(284e9, rel=0.005)
    assert 4.25 < 8 * layout.weight_bytes / shape.parameters < 4.5
    entries = 43 * 128 * 512 + 21 * 2**18 * (512 + 128) + 20 * 2**13 * 512
    assert layout.cache_bytes(1, 2**20, within_windows=True) == 2 * entries
