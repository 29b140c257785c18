import json
import operator
import statistics
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.memory import cpu
from compile_backends.iree.memory.replay import PoolUsage, SlabPool
from compile_backends.iree.runtime.devices import GpuPeak
from search_spaces.units import MIB
from tests.support.iree import backend_for, config_for
from tests.support.waiting import wait_until

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
SMOLLM = {"model_type": "llama", "vocab_size": 49152, "tie_word_embeddings": True}
SIZE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SMOLLM_SIZES = dict(zip(cpu.MODELS, [(576, 1536, 30, 9, 3), (960, 2560, 32, 15, 5)], strict=True))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    (path := tmp_path_factory.mktemp("llama") / "config.json").write_text(json.dumps(LLAMA_8B))
    return path


def profile(model, device, prompt, **knobs):
    backend = backend_for(model, device=device, workload={"input_tokens": prompt, "output_tokens": 32})
    return backend.memory_profile(config_for(backend, **knobs))


def test_logits_for_every_padded_position_are_the_largest_allocation(llama):
    knobs = {"tp_degree": 8, "batch_size": 4, "block_seq_stride": 48, "prefill_logits": "all"}
    largest = profile(llama, "mi300x", 11478, **knobs).largest_allocation
    assert (largest.what, largest.size_bytes) == ("logits", 11_820_072_960)


def test_weights_and_cache(llama):
    whole = profile(llama, "h100", 100)
    assert whole.weights.likely == pytest.approx(2 * 8_030_261_248, rel=1e-4)
    assert profile(llama, "h100", 100, tp_degree=8).weights.likely == pytest.approx(whole.weights.likely / 8, rel=2e-3)
    assert whole.kv_bytes_per_token == 131072
    assert profile(llama, "h100", 100, tp_degree=16).kv_bytes_per_token == 131072 / 8  # KV heads are copied
    assert profile(llama, "cpu", 100, tp_degree=2).kv_bytes_per_token == 131072  # one process holds both halves


@settings(max_examples=30, derandomize=True)
@given(
    st.sampled_from(["cpu", "h100"]),
    st.fixed_dictionaries(
        {
            "dtype": st.sampled_from(["fp32", "fp16", "int8", "nf4"]),
            "attention": st.sampled_from(["plain", "fused"]),
            "prefill_chunk": st.sampled_from([0, 64]),
            "prefill_logits": st.sampled_from(["last", "all"]),
        }
    ),
    st.integers(1, 32),
    st.integers(1, 4000),
)
def test_more_work_never_lowers_the_low_end(llama, device, knobs, batch, prompt):
    """The likely figure can fall on a CPU, when a buffer outgrows the slabs whose pages stay resident."""
    smaller = profile(llama, device, prompt, batch_size=batch, **knobs).total
    assert smaller.low <= smaller.likely <= smaller.high
    assert profile(llama, device, prompt, batch_size=batch + 1, **knobs).total.low > smaller.low
    assert profile(llama, device, prompt + 40, batch_size=batch, **knobs).total.low > smaller.low


def test_the_pool_keeps_the_pages_of_small_buffers_but_not_of_large_ones():
    pool = SlabPool(usage := PoolUsage())
    for size in (50, 20, 100):
        pool.allocate(size * MIB).free()
    assert (usage.resident, usage.resident_peak, usage.live_peak) == (50 * MIB, 150 * MIB, 100 * MIB)


def test_a_buffer_that_does_not_fit_beside_the_cache_opens_another_slab():
    pool = SlabPool(usage := PoolUsage())
    pool.allocate(30 * MIB)
    for size in (30, 40):
        pool.allocate(size * MIB).free(by_module=True)
    assert usage.resident == 100 * MIB


def errors_on(cases, folder):
    files = {name: folder / f"{number}.json" for number, name in enumerate(SMOLLM_SIZES)}
    for name, sizes in SMOLLM_SIZES.items():
        files[name].write_text(json.dumps(SMOLLM | dict(zip(SIZE_KEYS, sizes, strict=True))))
    for case in cases:
        backend = backend_for(files[case["model"]], device="cpu", workload=case["workload"])
        knobs = {name: str(files[value]) if value in files else value for name, value in case["knobs"].items()}
        total = backend.memory_profile(config_for(backend, **knobs)).total
        assert total.low <= case["peak_bytes"] <= total.high, case
        yield abs(total.likely / case["peak_bytes"] - 1)


def test_the_recorded_peaks_are_the_seeded_draw_and_are_predicted(tmp_path):
    files = (Path(cpu.__file__).with_name(name) for name in ("cpu_peaks.jsonl", "cpu_other_peaks.jsonl"))
    recorded, others = ([json.loads(line) for line in file.read_text().splitlines()] for file in files)
    assert len(recorded) >= 30
    assert all(row.items() >= case.items() for row, case in zip(recorded, cpu.cases(), strict=False))
    errors = list(errors_on(recorded + others, tmp_path))
    assert statistics.median(errors) < 0.01
    assert sorted(errors)[-4] < 0.02  # three runs with shared layers took more, which only their ranges allow for


def test_a_gpu_s_peak_is_the_most_that_its_driver_reported(monkeypatch):
    free = iter([90, 40, 70])

    def query(free_out, total_out):
        free_out._obj.value, total_out._obj.value = next(free, 100), 100
        return 0

    monkeypatch.setattr("ctypes.CDLL", lambda _: mock.Mock(hipSetDevice=lambda _: 0, hipMemGetInfo=query))
    peak = GpuPeak("hip", 1)
    wait_until(lambda: operator.length_hint(free) == 0)
    assert peak.bytes == 60
