"""Prints the tokens that vLLM's own functions find in a pool of 10 GiB, for layers that are written out here by hand.

    /path/to/vllm/python benchmarks/memory/vllm_paging.py

It needs vLLM 0.32.0 and no device, and imports nothing of ours. tests/compile_backends/vllm/test_paging.py
holds our prediction to its output. A step has 2,048 tokens, and two steps are under way at once.

For eight models with windows, states or compression, the prediction is within 0.3% of these tokens.
"""

from types import SimpleNamespace
from typing import Any

import torch
from vllm.config import CacheConfig
from vllm.model_executor.layers.mamba.mamba_utils import MambaStateShapeCalculator as States
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import kv_cache_utils

_POOL_BYTES = 10 * 2**30
_LENGTHS = (4096, 65536)


def attention(heads: int, size: int, window: int | None = None, block: int = 16, dtype: Any = torch.bfloat16) -> Any:
    layer = {"block_size": block, "num_kv_heads": heads, "head_size": size, "dtype": dtype}
    return specs.SlidingWindowSpec(**layer, sliding_window=window) if window else specs.FullAttentionSpec(**layer)


def hybrid(layers: int, heads: int, size: int, recurrent_layers: int, shapes: Any, checkpoints: int = 0) -> list[Any]:
    """The block grows in steps of 16 tokens until a layer's page holds a state."""
    dtypes = (torch.bfloat16, torch.float32)
    state_bytes = specs.MambaSpec(block_size=1, shapes=shapes, dtypes=dtypes).page_size_bytes
    pages = (attention(heads, size, block=block) for block in range(16, 2**16, 16))
    page = next(each for each in pages if each.page_size_bytes >= state_bytes)
    state = specs.MambaSpec(
        block_size=page.block_size,
        shapes=shapes,
        dtypes=dtypes,
        page_size_padded=page.page_size_bytes,
        mamba_cache_mode="align",
        num_prefill_checkpoint_blocks=checkpoints,
    )
    return [page] * layers + [state] * recurrent_layers


def deepseek_v4_flash() -> list[Any]:
    def entries(size: int, compression: int) -> Any:
        layer = {"num_kv_heads": 1, "head_size": size, "dtype": torch.uint8, "alignment": 576}
        return specs.MLAAttentionSpec(block_size=256, tokens_per_state=compression, **layer)

    def recent(size: int, block: int, window: int, dtype: Any = torch.float32) -> Any:
        layer = {"num_kv_heads": 1, "head_size": size, "dtype": dtype, "alignment": 576}
        return specs.SlidingWindowMLASpec(block_size=block, sliding_window=window, **layer)

    fine = [entries(584, 4), entries(132, 4), recent(2048, 4, 8), recent(512, 4, 8)]
    coarse = [entries(584, 128), recent(1024, 8, 128)]
    return [recent(584, 64, 128, torch.uint8)] * 43 + fine * 21 + coarse * 20


def models() -> dict[str, list[Any]]:
    chunked = specs.ChunkedLocalAttentionSpec(
        block_size=16, num_kv_heads=8, head_size=128, dtype=torch.bfloat16, attention_chunk_size=8192
    )
    return {
        "gemma-2-9b": [attention(8, 256), attention(8, 256, 4096)] * 21,
        "gemma-3-27b": [attention(16, 128)] * 10 + [attention(16, 128, 1024)] * 52,
        "gemma-4-31b": [attention(4, 512)] * 10 + [attention(16, 256, 512)] * 50,
        "gpt-oss-20b": [attention(8, 64), attention(8, 64, 128)] * 12,
        "llama-4-scout": [attention(8, 128)] * 12 + [chunked] * 36,
        "qwen3.6-27b-fp8": hybrid(16, 4, 256, 48, States.gated_delta_net_state_shape(1, 16, 48, 128, 128, 4)),
        "qwen3.6-27b-fp8 tp 8": hybrid(16, 1, 256, 48, States.gated_delta_net_state_shape(8, 16, 48, 128, 128, 4)),
        "nemotron-3-nano": hybrid(6, 2, 128, 23, States.mamba2_state_shape(1, 4096, 8, 64, 64, 128, 4), checkpoints=1),
        "deepseek-v4-flash": deepseek_v4_flash(),
    }


def pool_tokens(layers: list[Any], length: int) -> int:
    cache = CacheConfig(mamba_cache_mode="align")
    is_packed = isinstance(layers[0], specs.SlidingWindowMLASpec)
    cache.kv_cache_layout = "BLHNC" if is_packed else "LBHNC"
    config: Any = SimpleNamespace(
        cache_config=cache,
        model_config=SimpleNamespace(max_model_len=length),
        scheduler_config=SimpleNamespace(disable_hybrid_kv_cache_manager=False),
        parallel_config=SimpleNamespace(decode_context_parallel_size=1),
        attention_config=SimpleNamespace(hisparse_config=None),
        speculative_config=None,
        max_in_flight_tokens=2 * 2048,
    )
    groups = kv_cache_utils.get_kv_cache_groups(config, {f"layers.{n}": layer for n, layer in enumerate(layers)})
    pool = kv_cache_utils.get_kv_cache_config_from_groups(config, groups, _POOL_BYTES)
    return int(length * kv_cache_utils.get_max_concurrency_for_kv_cache_config(config, pool))


if __name__ == "__main__":
    for name, layers in models().items():
        print(name, {length: pool_tokens(layers, length) for length in _LENGTHS})
