"""The KV pool, against what vLLM 0.19.0 logged on H100s. benchmarks/memory/vllm_startups.py has the source."""

import pytest

from compile_backends.vllm.startup_log import StartUp, read_startup
from search_spaces.memory.estimate import Calibration, Fit, ObservedPeak, estimate
from search_spaces.model.source import ModelSource
from search_spaces.units import GIB
from tests.support import estimates
from tests.support.vllm import config_of, planner
from tuner.planning.what_if import pool_of


def start_up(name, **knobs):
    backend = {"name": "vllm", "version": "0.19.0"}
    return estimates.estimate(name, "h100", (4096, 4096), backend, **{"gpu_memory_utilization": "0.95", **knobs})


def judged(each, calibration=None, **given):
    config = config_of(each, **given)
    return estimate(each.memory_profile(config), each.target.capacity, calibration, config)


@pytest.mark.parametrize(
    ("name", "knobs", "activations_gib", "pool_gib"),
    [
        ("llama-3.1-8b", {}, 1.89, 58.11),
        ("llama-3.1-8b", {"dtype": "fp8"}, 1.89, 64.61),
        ("llama-3.1-8b", {"dtype": "fp32"}, 2.21, 42.8),
        ("llama-3.1-8b", {"tensor_parallel_size": 4}, 1.89, 67.44),
        ("llama-3.3-70b-fp8", {"tp_degree": 2}, 1.96, 37.28),
        ("qwen2.5-7b", {"tp_degree": 2}, 2.21, 63.84),
        ("gemma-2-9b", {}, 3.65, 54.12),
        ("mixtral-8x7b", {"tp_degree": 2}, 1.21, 28.44),
        ("deepseek-v2-lite", {}, 1.93, 43.61),
        ("gpt-oss-20b", {"tp_degree": 2, "gpu_memory_utilization": 0.9}, 2.87, 59.32),
    ],
)
def test_the_pool_of_a_start_up(name, knobs, activations_gib, pool_gib):
    result = start_up(name, **knobs)
    assert result["fit"] == "fits"
    assert result["parts"]["activations"] / GIB == pytest.approx(activations_gib, abs=0.04)
    assert result["kv_pool_bytes"] / GIB == pytest.approx(pool_gib, rel=0.004)
    assert 0 <= result["kv_pool_bytes"] // result["kv_bytes_per_token"] - result["kv_pool_tokens"] < 16


@pytest.mark.parametrize("tp_degree", [1, 2])
def test_the_start_ups_that_died_warming_up_the_sampler(tp_degree):
    result = start_up("gpt-oss-20b", tp_degree=tp_degree)
    assert result["fit"] == "tight"
    assert any("warms up its sampler" in note for note in result["notes"])
    assert {"gpu_memory_utilization": 0.9} in result["suggestions"]


def test_the_rotary_table_counts_as_weights():
    """Llama 4 Scout has this many positions, and vLLM logs 2.5 GiB more weights than its checkpoint has."""
    config = estimates.model("llama-3.1-8b").config
    models = (ModelSource("m", config | {"max_position_embeddings": n}) for n in (1024, 10_485_760))
    short, long = (judged(planner(model, "h100")).profile.weights.likely for model in models)
    assert (long - short) / GIB == pytest.approx(2.5, abs=0.01)


def test_it_starts_if_the_pool_holds_one_request_whatever_the_batch():
    each = planner("llama-3.1-8b", "l4")
    fits = {length: judged(each, batch_size=256, max_model_len=length).fit for length in (8192, 65_536)}
    assert fits == {8192: Fit.FITS, 65_536: Fit.TOO_BIG}
    assert judged(each, gpu_memory_utilization=0.6).fit == Fit.TOO_BIG


def test_an_estimate_says_how_much_of_the_batch_the_pool_holds():
    assert "The KV pool holds only 59 of these" in start_up("llama-3.1-8b", max_num_seqs=64)["notes"][-1]
    assert "holds only" not in start_up("llama-3.1-8b", max_num_seqs=58)["notes"][-1]


def test_later_releases_take_the_graphs_out_of_the_pool():
    def pool(version, **given):
        each = planner("llama-3.1-8b", "h100", version)
        return pool_of(judged(each, gpu_memory_utilization=0.9, **given)).size_bytes / GIB

    assert pool("0.19.0") - pool("0.20.0") == pytest.approx(0.91, abs=0.1)
    assert pool("0.19.0") == pool("0.20.0", enforce_eager=True)
    assert pool("0.35.0") == pool("0.33.0")


def test_the_newest_release_fills_the_device_and_is_not_refused_for_it():
    result = judged(planner("llama-3.1-8b", "h100"))
    assert result.fit == Fit.FITS
    assert 58.11 < pool_of(result).size_bytes / GIB < 79.19 - 14.99 - 1.89 - 1


def test_a_pipeline_stage_holds_half_the_model():
    whole, half = (judged(planner("llama-3.1-8b", "h100"), pipeline_parallel_size=n).profile for n in (1, 2))
    assert half.weights.likely / whole.weights.likely == pytest.approx(0.5, abs=0.005)
    assert half.kv_bytes_per_token * 2 == whole.kv_bytes_per_token


@pytest.mark.parametrize("device", ["h100", "gaudi2", "cpu"])
def test_the_default_pool_keeps_within_the_memory_limit(device):
    each = planner("llama-3.1-8b", device, tokens=(4096, 64), memory_limit_bytes=32 * GIB)
    result = judged(each)
    assert result.fit == Fit.FITS
    assert 5 * GIB < pool_of(result).size_bytes < 32 * GIB - result.profile.weights.likely


def test_a_share_over_the_memory_limit_is_refused():
    each = planner("llama-3.1-8b", "h100", memory_limit_bytes=32 * GIB)
    assert "over the memory limit" in each.why_illegal(config_of(each, gpu_memory_utilization=0.9))[0]
    gaudi = planner("llama-3.1-8b", "gaudi2", memory_limit_bytes=32 * GIB)
    assert judged(gaudi, gpu_memory_utilization=0.9).fit == Fit.TOO_BIG


def test_the_plugins_pools():
    neuron = judged(planner("smollm2-135m", "trn2"))
    assert pool_of(neuron).size_bytes == pytest.approx(24 * GIB * 0.92 * 0.3)
    qaic = pool_of(judged(planner("llama-3.1-8b", "ai100-pro"), batch_size=4))
    assert (qaic.tokens, qaic.requests) == (4 * 192, 4)


def test_the_pool_that_was_logged_on_our_cpu():
    each = planner("smollm2-135m", "cpu", "0.32.0")
    assert pool_of(judged(each, dtype="fp32", max_model_len=512, kv_cache_memory_bytes="1GiB")).tokens == 23_296


def test_calibration_learns_from_a_logged_pool():
    each = planner("llama-3.1-8b", "h100")
    config, before = config_of(each), judged(each)
    logged = pool_of(before).size_bytes - GIB
    peak = each.peak_bytes(config, read_startup(f"Available KV cache memory: {logged / GIB:.2f} GiB"))
    assert peak - before.peak.likely == pytest.approx(GIB, rel=0.01)
    seen = ObservedPeak("m", config, list(before.profile.parts.values()), peak, is_lower_bound=False)
    assert abs(pool_of(judged(each, Calibration("m", [seen]))).size_bytes - logged) < 0.2 * GIB


def test_reading_a_start_up_log():
    log = """(Worker_TP0 pid=7) INFO Model loading took 7.5 GiB memory and 2.100000 seconds
        (Worker_TP1 pid=8) INFO Model loading took 7.75 GiB memory and 2.000000 seconds
        INFO torch.compile took 12.50 s in total
        INFO Available KV cache memory: 63.75 GiB
        INFO GPU KV cache size: 1,044,480 tokens, Maximum concurrency for 8,192 tokens per request: 127.50x
        INFO Graph capturing finished in 4 secs, took 0.75 GiB
        INFO Memory after warmup: 60.0 GiB free, [...]; 15872 KV cache blocks (62.0 GiB) fit within the requested"""
    assert read_startup(log) == StartUp(7.75 * GIB, 0.75 * GIB, 62 * GIB, 1_044_480, 12.5)
    assert read_startup("Explicitly set (1.0/23.54) GiB for KV cache") == StartUp(None, None, GIB, None, None)
