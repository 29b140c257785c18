"""int5 against unquantized arithmetic, which knows nothing of its packing, balancing or rotation."""

import random

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from compile_backends.iree.model.plan import VectorPlan
from compile_backends.iree.runtime.engine import Generation
from compile_backends.iree.weights import int5
from compile_backends.iree.weights.codecs import CODECS
from compile_backends.iree.weights.layout import MatrixLayout
from search_spaces.machine import Machine
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, compiled_product, config_for, load_engine
from tests.support.oracle import Oracle

HERE = Machine.here()
OUTPUTS, INPUTS = 75, 900
needs_avx2 = pytest.mark.skipif(not HERE.has_avx2, reason="needs AVX2")


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@needs_avx2
@pytest.mark.parametrize(
    ("activations", "vnni", "bits", "width"),
    [("int8", True, 512, 32), ("int8", False, 256, 16), ("int16", False, 256, 8)],
)
def test_a_product_has_the_error_of_five_bits_despite_outliers(tiny_llama, activations, vnni, bits, width):
    plan = VectorPlan(3, activations, bits if HERE.has_avx512 else 256, vnni and HERE.has_vnni)
    layout = MatrixLayout(("o",), OUTPUTS, INPUTS, CODECS["int5"], width)
    product = compiled_product(layout, plan, backend_for(tiny_llama).subject.device)
    generator = np.random.default_rng(0)
    weight = generator.standard_t(3, (OUTPUTS, INPUTS)).astype(np.float32)
    weight[2] = 0
    ones = np.ones(layout.padded_inputs, np.float32)
    for rows in (1, 2, 3, 5, 300):
        x = generator.standard_t(3, (rows, INPUTS)).astype(np.float32)
        # Rounding a normal variable to 32 even levels errs by 4% to 6%. Heavy tails would double that.
        assert relative_error(product(x, weight, ones), x @ weight.T) < 0.065
    sizes = ones.copy()
    sizes[::100] = 100  # as in a real model, the large inputs meet small weights
    x, weight = x * sizes[:INPUTS], weight / sizes[:INPUTS]
    errors = [relative_error(product(x, weight, balance), x @ weight.T) for balance in (int5.balance(sizes), ones)]
    assert errors[0] < 0.12 < 0.3 < errors[1]


def with_large_inputs(folder):
    """Makes some inputs of the projections 64 times as large, and their weights as much smaller."""
    tensors = load_file(file := folder / "model.safetensors")
    makers = {"input_layernorm": "q k v", "post_attention_layernorm": "gate up", "up_proj": "down"}
    for name, tensor in tensors.items():
        module, kind = name.split(".")[-2:]
        if module in makers:
            tensor[5::29] *= 64
        if kind == "weight" and module.removesuffix("_proj") in " ".join(makers.values()).split():
            tensor[:, 5::29] /= 64
    save_file(tensors, file)
    return folder


def logits_of(engine, tokens):
    """A copy, because no buffer may outlive its engine."""
    hidden = engine.prefill_padded([Generation(tokens)], [len(tokens)])
    return engine.model.to_host(engine.model.call("logits", hidden)).copy()


@needs_avx2
@pytest.mark.parametrize("devices", [1, 2])
def test_a_model_with_large_inputs_stays_closer_to_transformers_than_with_mx6(tmp_path, devices):
    folder = with_large_inputs(write_checkpoint(tmp_path / "model", mlp_bias=True, hidden_size=84))
    backend = backend_for(folder, workload={"input_tokens": 40, "output_tokens": 2})
    engine = load_engine(backend, config_for(backend, dtype="int5", tile_rows=2, tp_degree=devices), tmp_path)
    tokens = random.Random(0).choices(range(259), k=40)
    actual, expected = logits_of(engine, tokens), Oracle(folder).logits(tokens)
    assert relative_error(actual, expected) < relative_error(Oracle(folder, "mx6").logits(tokens), expected)


def test_inputs_that_never_stir_get_a_finite_balance():
    assert np.isfinite(int5.balance(np.array([0, 1, 1, 1e9], np.float32))).all()
    assert (int5.balance(np.zeros(4, np.float32)) == 1).all()


@pytest.mark.parametrize("knobs", [{"activations": "fp32"}, {"weight_layout": "rows"}])
def test_only_integer_products_read_it(tiny_llama, knobs):
    backend = backend_for(tiny_llama)
    assert any("int5 needs" in reason for reason in backend.why_illegal(config_for(backend, dtype="int5", **knobs)))
