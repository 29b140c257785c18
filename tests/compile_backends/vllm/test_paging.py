"""The tokens of the KV pool, against vLLM's own functions and against public start-up logs."""

import pytest

from search_spaces.memory.estimate import Fit, estimate
from search_spaces.units import GIB
from tests.support.recent_models import FP8_BLOCKS, NVFP4, model
from tests.support.vllm import config_of, planner
from tuner.planning.what_if import pool_of


def judged(source, device, version, memory=None, **given):
    each = planner(model(source) if isinstance(source, str) else source, device, version, memory=memory)
    return estimate(each.memory_profile(config_of(each, **given)), each.target.capacity)


def tokens_in(pool_gib, source, version, **given):
    return pool_of(judged(source, "h100", version, kv_cache_memory_bytes=round(pool_gib * GIB), **given)).tokens


@pytest.mark.parametrize(
    ("name", "tp_degree", "of_short_requests", "of_long_requests"),
    [  # what benchmarks/memory/vllm_paging.py prints
        ("gemma-2-9b", 1, 31_139, 55_454),
        ("gemma-3-27b", 1, 18_662, 89_151),
        ("gemma-4-31b", 1, 11_873, 76_849),
        ("gpt-oss-20b", 1, 218_022, 410_347),
        ("llama-4-scout", 1, 54_612, 139_806),
        ("qwen3.6-27b-fp8", 1, 70_997, 151_460),
        ("qwen3.6-27b-fp8", 8, 394_661, 631_458),
        ("nemotron-3-nano", 1, 243_712, 1_240_715),
        ("deepseek-v4-flash", 1, 26_057, 360_784),
    ],
)
def test_the_tokens_that_vllm_finds_in_a_pool(name, tp_degree, of_short_requests, of_long_requests):
    knobs = {"tp_degree": tp_degree, "max_num_batched_tokens": 2048}
    tokens = [tokens_in(10, name, "0.32.0", max_model_len=length, **knobs) for length in (4096, 65_536)]
    assert tokens == pytest.approx([of_short_requests, of_long_requests], rel=0.003)


def test_old_releases_log_a_tenth_as_many_tokens_for_the_same_pool():
    """Gemma 4 with 50 GiB logged about 55,000 tokens in 0.20, and ten times that in 0.21."""
    knobs = {"max_model_len": 131_072, "max_num_batched_tokens": 2048}
    assert tokens_in(50, "gemma-4-31b", "0.20.0", **knobs) == pytest.approx(55_000, rel=0.02)
    assert tokens_in(50, "gemma-4-31b", "0.21.0", **knobs) == pytest.approx(525_000, rel=0.06)


def test_the_start_up_of_a_hybrid_with_an_image_encoder():
    pool = pool_of(judged("qwen3.5-4b", "l4", "0.29.0", max_model_len=32_768))
    assert (pool.size_bytes / GIB, pool.tokens) == pytest.approx((9.1, 267_842), rel=0.04)
    assert tokens_in(9.1, "qwen3.5-4b", "0.29.0", max_model_len=32_768) == 267_842


@pytest.mark.parametrize(("split", "requests"), [("tp_degree", 20.43), ("data_parallel_size", 156.9 / 8)])
def test_the_start_ups_of_deepseek_v4(split, requests):
    knobs = {"enable_expert_parallel": True, "kv_dtype": "fp8", "batch_size": 256, "max_num_batched_tokens": 8192}
    result = judged("deepseek-v4-flash", "b200", "0.25.0", gpu_memory_utilization=0.95, **knobs, **{split: 8})
    assert result.fit == Fit.FITS
    assert pool_of(result).tokens / 2**20 == pytest.approx(requests, rel=0.05)


def test_old_releases_cache_every_state_of_a_mamba_model_only_if_asked():
    plain = tokens_in(10, "nemotron-3-nano", "0.25.0", max_model_len=65_536)
    asked = tokens_in(10, "nemotron-3-nano", "0.25.0", max_model_len=65_536, enable_prefix_caching=True)
    assert plain / asked == pytest.approx(5 * 32 / (32 + 4), rel=0.01)  # five groups; 32 blocks hold the context


def test_a_checkpoint_may_ask_for_an_fp8_cache():
    asking = model("gemma-4-31b", NVFP4 | {"kv_cache_scheme": {"num_bits": 8, "type": "float", "dynamic": False}})
    assert tokens_in(10, asking, "0.36.0") == tokens_in(
        10, "gemma-4-31b", "0.36.0", kv_dtype="fp8", max_model_len=65_536
    )


def test_an_indexer_keeps_its_keys_in_fp8():
    each = model("glm-5", FP8_BLOCKS)
    per_token = each.config["num_hidden_layers"] * (576 * 2 + 132)
    assert tokens_in(10, each, "0.19.0", max_model_len=8192) == pytest.approx(10 * GIB / per_token, abs=16)


def test_a_start_that_compiles_has_a_smaller_pool():
    """The warm start logged 36,480 tokens. The cold one lost 1 GiB, and failed although its share was larger."""
    setup = ("qwen3-8b", "rtx-4090", "0.32.0", "23.52GiB")
    warm = judged(*setup, max_model_len=32_768, gpu_memory_utilization=0.9)
    assert pool_of(warm).tokens == pytest.approx(36_480, rel=0.03)
    assert judged(*setup, max_model_len=32_768, gpu_memory_utilization=0.92).fit == Fit.TIGHT
