"""The model families for which optimum-habana 1.21 implements each option. Other families silently ignore it."""

from collections.abc import Mapping
from typing import Any

_WITH_ALL = frozenset(
    {"llama", "mistral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "gemma2", "starcoder2"}
    | {"baichuan", "chatglm", "deepseek_v2"}
)
WITH_TRIMMED_LOGITS = _WITH_ALL | {"gemma3_text", "phi", "deepseek_v3"}
WITH_FLASH_ATTENTION = _WITH_ALL | {"gemma3_text", "gemma", "falcon", "gpt_bigcode", "mpt"}
WITH_CACHE_REUSE = _WITH_ALL | {"gemma", "falcon", "phi", "gptj", "mixtral"}
WITH_FP8_CACHE = WITH_CACHE_REUSE | {"gemma3_text"}
WITH_INTERNAL_BUCKETS = WITH_FP8_CACHE | {"gpt_bigcode", "mpt"}
WITH_STATIC_SHAPES = (
    WITH_INTERNAL_BUCKETS
    | {"bloom", "gpt2", "opt", "gpt_neo", "gpt_neox", "gpt_oss", "codegen", "persimmon", "stablelm", "cohere"}
    | {"xglm", "deepseek_v3"}
)
# Without `reuse_cache`, these create their KV cache in the dtype of the weights, even if it has no FP8 scales.
WITH_CACHE_LIKE_WEIGHTS = (WITH_FP8_CACHE - {"llama", "deepseek_v2"}) | {"gpt_oss"}
_FP32_PRODUCTS = {"codegen": "attention", "gpt_neo": "attention", "deepseek_v3": "expert router"}


def fp32_product(family: str, config: Mapping[str, Any]) -> str | None:
    """The part of the model that multiplies in FP32 whatever the dtype."""
    return "attention" if config.get("reorder_and_upcast_attn") else _FP32_PRODUCTS.get(family)
