"""Well-known architectures, and estimates for them without a child process to complete each config."""

import copy
import functools
from pathlib import Path
from unittest import mock

from transformers import CONFIG_MAPPING

from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import parse_definition
from tuner.planning.estimation import estimate_config
from tuner.study.problem import make_planner


def _dense(family, hidden, mlp, layers, heads, kv_heads, vocabulary, **more):
    names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
    sizes = (hidden, mlp, layers, heads, kv_heads, vocabulary)
    return {
        "model_type": family,
        "max_position_embeddings": 65536,
        **dict(zip(names.split(), sizes, strict=True)),
        **more,
    }


_LITE_EXPERTS = {"moe_intermediate_size": 1408, "num_experts_per_tok": 6, "first_k_dense_replace": 1}
CONFIGS = {
    "smollm2-135m": _dense("llama", 576, 1536, 30, 9, 3, 49152, tie_word_embeddings=True, dtype="bfloat16"),
    "llama-2-7b": _dense("llama", 4096, 11008, 32, 32, 32, 32000),  # and Amber
    "llama-2-13b": _dense("llama", 5120, 13824, 40, 40, 40, 32000),
    "llama-2-70b": _dense("llama", 8192, 28672, 80, 64, 8, 32000),
    "llama-3.1-8b": _dense("llama", 4096, 14336, 32, 32, 8, 128256),
    "llama-3.1-70b": _dense("llama", 8192, 28672, 80, 64, 8, 128256),
    "mistral-7b": _dense("mistral", 4096, 14336, 32, 32, 8, 32000, sliding_window=None),
    "mixtral-8x7b": _dense("mixtral", 4096, 14336, 32, 32, 8, 32000),
    "qwen-7b": _dense("qwen2", 4096, 11008, 32, 32, 32, 151936),
    "qwen2.5-7b": _dense("qwen2", 3584, 18944, 28, 28, 4, 152064),
    "gemma-2-9b": _dense("gemma2", 3584, 14336, 42, 16, 8, 256000),
    "deepseek-v2-lite": _dense("deepseek_v2", 2048, 10944, 27, 16, 16, 102400, q_lora_rank=None, **_LITE_EXPERTS),
    "gpt-j-6b": {"model_type": "gptj"},
    "codegen-6b": {"model_type": "codegen", "n_layer": 33, "vocab_size": 51200},
    "opt-13b": {"model_type": "opt", "hidden_size": 5120, "ffn_dim": 20480, "num_hidden_layers": 40}
    | {"num_attention_heads": 40},
    "mamba": {"model_type": "mamba"},
    "unknown": _dense("novel", 4096, 11008, 32, 32, 32, 32000),
}


_DELTA_NET = {"linear_num_value_heads": 48, "linear_num_key_heads": 16, "head_dim": 256}
_QWEN_VISION = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "out_hidden_size": 5120}
_GEMMA_4 = {"head_dim": 256, "global_head_dim": 512, "num_global_key_value_heads": 4, "attention_k_eq_v": True}
_FP8_BY_ROW = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", "strategy": "channel"}}
CONFIGS |= {
    "qwen3.5-27b": {
        "model_type": "qwen3_5",
        "text_config": _dense("qwen3_5_text", 5120, 17408, 64, 24, 4, 248320, **_DELTA_NET),
        "vision_config": _QWEN_VISION,
    },
    "gemma-3-27b": {
        "model_type": "gemma3",
        "text_config": _dense("gemma3_text", 5376, 21504, 62, 32, 16, 262208, head_dim=128, sliding_window=1024),
        "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27},
    },
    "gemma-4-31b": _dense("gemma4_text", 5376, 21504, 60, 32, 16, 262144, hidden_size_per_layer_input=0, **_GEMMA_4),
    "nemotron-3-nano": {
        **_dense("nemotron_h", 2688, 1856, 52, 32, 2, 131072, head_dim=128, mamba_num_heads=64, n_routed_experts=128),
        "moe_intermediate_size": 1856,
        "moe_shared_expert_intermediate_size": 3712,
        "hybrid_override_pattern": "MEMEM*E" * 5 + "MEMEMEM*EMEMEMEME",
    },
    "minimax-m2": _dense("minimax_m2", 3072, 1536, 62, 48, 8, 200064, head_dim=128, num_local_experts=256),
    "gpt-oss-20b": _dense("gpt_oss", 2880, 2880, 24, 64, 8, 201088, num_local_experts=32)
    | {"quantization_config": {"quant_method": "mxfp4"}},
    "qwen2.5-32b-awq": _dense("qwen2", 5120, 27648, 64, 40, 8, 152064)
    | {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}},
    "llama-3.3-70b-fp8": CONFIGS["llama-3.1-70b"]
    | {
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "ignore": ["lm_head"],
            "config_groups": {"group_0": _FP8_BY_ROW},
        }
    },
}


@functools.cache
def model(name):
    config = CONFIGS[name]
    if config["model_type"] in CONFIG_MAPPING:
        config = CONFIG_MAPPING[config["model_type"]].from_dict(copy.deepcopy(config)).to_dict()
    return ModelSource(name, config)


def _definition(name, device, tokens, **more):
    workload = {"input_tokens": tokens[0], "output_tokens": tokens[1]}
    return parse_definition({"model": name, "device": device, "workload": workload, **more})


def planner(name, device, tokens=(128, 64), backend=None):
    return make_planner(_definition(name, device, tokens, backend=backend), Path(), model(name))


def estimate(name, device, tokens=(128, 64), backend=None, memory=None, concurrency=None, **knobs):
    """What `tuner estimate --json` prints."""
    definition = _definition(name, device, tokens, backend=backend, limits={"memory": memory})
    with mock.patch("tuner.planning.estimation.find_model", return_value=model(name)):
        found = estimate_config(definition, knobs)
    return (found.with_speed(concurrency) if concurrency else found).as_json()
