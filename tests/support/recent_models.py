"""Recent architectures whose cache or quantized weights vLLM treats in ways of their own."""

import copy
import functools

from transformers import CONFIG_MAPPING

from search_spaces.model.source import ModelSource
from tests.support import estimates

FP8_BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
_QWEN_27B = estimates.CONFIGS["qwen3.5-27b"]
_QWEN_TEXT = _QWEN_27B["text_config"] | {"mamba_ssm_dtype": "float32", "max_position_embeddings": 262_144}
_QWEN_4B = {"hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32, "num_attention_heads": 16}
_QWEN_4B_VISION = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560}
_QWEN3 = {"num_attention_heads": 32, "head_dim": 128, "vocab_size": 151_936, "max_position_embeddings": 40_960}
_V4_LAYERS = {"compress_ratios": [0, 0, *[4, 128] * 20, 4], "expert_dtype": "fp4"}

CONFIGS = estimates.CONFIGS | {
    "qwen3.6-27b-fp8": _QWEN_27B | {"text_config": _QWEN_TEXT, "quantization_config": FP8_BLOCKS},
    "qwen3.5-4b": {
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        "text_config": _QWEN_TEXT | _QWEN_4B | {"linear_num_value_heads": 32},
        "vision_config": _QWEN_4B_VISION,
    },
    "qwen3-8b": {"model_type": "qwen3", "intermediate_size": 12_288, "num_hidden_layers": 36, **_QWEN3}
    | {"num_key_value_heads": 8},
    "qwen3-30b-a3b": {"model_type": "qwen3_moe", "num_hidden_layers": 48, **_QWEN3},
    "llama-4-scout": {"model_type": "llama4_text"},
    "glm-5": {"model_type": "glm_moe_dsa"},
    "deepseek-v4-flash": {"model_type": "deepseek_v4", **_V4_LAYERS, "quantization_config": FP8_BLOCKS},
}


@functools.cache
def _completed(name):
    return CONFIG_MAPPING[CONFIGS[name]["model_type"]].from_dict(copy.deepcopy(CONFIGS[name])).to_dict()


def model(name, quantization=None):
    return ModelSource(name, _completed(name) | ({"quantization_config": quantization} if quantization else {}))
