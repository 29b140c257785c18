import tracemalloc

import iree.runtime as rt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compile_backends.iree.model.reference import reference_perplexity
from compile_backends.iree.weights.checkpoint import Checkpoint
from compile_backends.iree.weights.codecs import CODECS, NF4_LEVELS
from compile_backends.iree.weights.convert import convert, write_archive
from compile_backends.iree.weights.layout import PADDING, Sharding, WeightLayout
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for
from tests.support.oracle import Oracle, rounded


def decode_nf4(words, scales):
    codes = np.stack([words.view(np.uint8) & 15, words.view(np.uint8) >> 4], axis=-1)
    return NF4_LEVELS[codes].reshape(len(words), -1) * scales.repeat(64, axis=1)


def decode_mx6(words, scales):
    """From the OCP's definitions: a sign, two exponent bits with bias 1, three mantissa bits; a scale with bias 127."""
    first, second, third = words.view(np.uint16).astype(int).reshape(len(words), -1, 3).transpose(2, 0, 1)
    spread = (first & 15) << 8 | (second & 15) << 4 | third & 15
    codes = np.stack([*(w >> shift for w in (first, second, third) for shift in (10, 4)), spread >> 6, spread], -1)
    sign, exponent, mantissa = codes >> 5 & 1, codes >> 3 & 3, codes & 7
    values = (-1.0) ** sign * np.where(exponent, 2.0 ** (exponent - 1) * (1 + mantissa / 8), mantissa / 8)
    return values.reshape(len(words), -1) * 2.0 ** (scales.view(np.uint8).astype(int) - 127).repeat(32, axis=1)


@pytest.mark.parametrize(("dtype", "decode"), [("nf4", decode_nf4), ("mx6", decode_mx6)])
@given(seed=st.integers(0, 2**32 - 1), magnitude=st.integers(-20, 20))
def test_codecs_agree_with_bitsandbytes_and_ml_dtypes(dtype, decode, seed, magnitude):
    weight = (np.random.default_rng(seed).standard_t(3, (3, 192)) * 2.0**magnitude).astype(np.float32)
    weight[1, 64:128] = 0
    np.testing.assert_allclose(decode(*CODECS[dtype].encode(weight)), rounded(weight, dtype), rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "bits"), [("fp32", 32), ("bf16", 16), ("int8", 8.125), ("mx6", 6.25), ("int5", 5.25), ("nf4", 4.5)]
)
def test_weights_are_really_packed(dtype, bits):
    words, scales = CODECS[dtype].encode(np.ones((4, 256), np.float32))
    assert 8 * (words.nbytes + (0 if scales is None else scales.nbytes)) / (4 * 256) == bits


@pytest.mark.parametrize("devices", range(1, 14))
def test_shards_hold_every_head_and_unit_once(tiny_llama, devices):
    model = backend_for(tiny_llama).architecture
    sharding = Sharding(model, devices, 16)
    for members_of, total in ((sharding.heads_of, model.heads), (sharding.units_of, model.feed_forward)):
        held = [member for device in range(devices) for member in members_of(device) if member != PADDING]
        assert sorted(held) == list(range(total))
    for device in range(devices):
        for place, head in enumerate(sharding.heads_of(device)):
            assert head == PADDING or sharding.kv_heads_of(device)[place // sharding.queries_per_kv_head] == head // 2


def test_iree_reads_the_archive_and_its_size_is_as_planned(tiny_llama, tmp_path):
    model = backend_for(tiny_llama).architecture
    layout = WeightLayout(model, "mx6", 16, True, 2)
    arrays = dict(convert(Checkpoint(tiny_llama, model), layout))
    write_archive(tmp_path / "weights.irpa", arrays.items())
    index = rt.ParameterIndex()
    index.load(str(tmp_path / "weights.irpa"))
    assert {key: bytes(entry.file_view) for key, entry in index.items()} == {k: a.tobytes() for k, a in arrays.items()}
    assert sum(array.nbytes for array in arrays.values()) == layout.size_bytes(0) + layout.size_bytes(1)


def test_converting_and_the_reference_hold_a_few_tensors_not_the_model(tmp_path):
    folder = write_checkpoint(tmp_path / "model", num_hidden_layers=60, intermediate_size=512, shards=4)
    model = backend_for(folder).architecture
    checkpoint = Checkpoint(folder, model)
    tracemalloc.start()
    write_archive(tmp_path / "weights.irpa", convert(checkpoint, WeightLayout(model, "fp32", 16, True, 1)))
    reference_perplexity(checkpoint, model, [list(range(20))])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "weights.irpa").stat().st_size / 10


@pytest.mark.parametrize("family", [{"model_type": "mistral", "sliding_window": 9}, {"model_type": "qwen2"}])
def test_the_reference_agrees_with_transformers(tmp_path, family):
    folder, windows = write_checkpoint(tmp_path, **family), [list(range(40)), list(range(200, 217))]
    model = backend_for(folder).architecture
    found = reference_perplexity(Checkpoint(folder, model), model, windows)
    assert found == pytest.approx(Oracle(folder).perplexity(windows), rel=1e-4)


# For each codec: how to decode it, its block, and its largest error as a share of a block's largest weight.
QUANTIZED = {
    "int8": (lambda words, scales: words * scales, 128, 0.5 / 127),
    "mx6": (decode_mx6, 32, 1 / 16),
    "nf4": (decode_nf4, 64, 0.152),
}
WEIGHTS = st.builds(
    lambda seed, magnitude: (np.random.default_rng(seed).standard_t(2, (3, 128)) * 2.0**magnitude).astype(np.float32),
    st.integers(0, 2**32),
    st.integers(-40, 40),
)


@pytest.mark.parametrize("dtype", QUANTIZED)
@given(WEIGHTS)
def test_a_codec_keeps_its_error_bound_the_order_of_weights_and_its_own_output(dtype, weights):
    (decode, block, bound), encode = QUANTIZED[dtype], CODECS[dtype].encode
    weights[1], weights[2] = 0, np.sort(weights[2])
    decoded = decode(*encode(weights)).astype(np.float32)
    blocks, errors = weights.reshape(-1, block), np.abs(decoded - weights).reshape(-1, block)
    assert (errors.max(axis=1) <= 1.001 * bound * np.abs(blocks).max(axis=1)).all()
    assert (np.diff(decoded[2].reshape(-1, block)) >= 0).all()
    np.testing.assert_allclose(decode(*encode(decoded)), decoded, rtol=1e-6)
