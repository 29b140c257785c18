"""What the compiler makes of the modules for GPUs, read from its own output."""

import re

import pytest

from benchmarks.memory import gpu
from benchmarks.memory.stream_ir import peak_bytes, stream_ir
from compile_backends.iree.memory.buffers import GpuBuffers
from search_spaces.study_file.space_parser import parse_space
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, config_for
from tests.support.iree_dumps import dispatches_of

# Neither the heads, nor the MLP, nor the vocabulary are a whole number of tiles.
ODD = {"hidden_size": 576, "intermediate_size": 1000, "num_attention_heads": 9, "head_dim": 64, "tokenizer": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("odd"), **ODD)


@pytest.mark.parametrize(
    ("device", "knobs"),
    [("mi300x", {}), ("h100", {"dtype": "mx6", "kv_dtype": "fp8", "tp_degree": 2, "batch_size": 3})],
)
def test_products_and_attention_use_matrix_instructions(model, tmp_path, device, knobs):
    backend = backend_for(model, device=device)
    products = [d for d in dispatches_of(backend, config_for(backend, **knobs), tmp_path) if d.is_product]
    kinds = {(d.name.split("_")[0], d.operation, bool(d.matrix_instructions)) for d in products}
    assert kinds == {
        ("prefill", "matmul_like", True),
        ("prefill", "attention", True),
        ("logits", "matmul_like", True),
        ("decode", "online_attention", True),
        ("decode", "matmul_like", True),
    }


def test_only_a_batch_of_one_with_whole_weights_gets_matrix_vector_products(tmp_path):
    backend = backend_for(write_checkpoint(tmp_path, hidden_size=1536, tokenizer=False), device="h100")
    cases = [{}, {"dtype": "int8"}, {"dtype": "nf4"}, {"batch_size": 2}, {"batch_size": 17}]
    assert [backend.plan(config_for(backend, **knobs)).decode_batch for knobs in cases] == [1, 1, 16, 16, 32]


@pytest.mark.parametrize(
    ("device", "knobs"),
    [("mi300x", {"dtype": "mx6"}), ("h100", {"dtype": "nf4", "kv_dtype": "int8"})],
)
def test_neither_the_cache_nor_the_weights_are_copied_and_the_host_is_not_awaited(model, device, knobs):
    backend = backend_for(model, device=device)
    config = config_for(backend, batch_size=2, **knobs)
    ir, plan = stream_ir(backend, config), backend.plan(config)

    short, long = (peak_bytes(ir, "decode", (2, 3 + pages), 1) for pages in (8, 1032))
    assert long - short == 2 * 1024 * 4  # only the table of pages grows with the context
    assert short < 576 * 576 * 2  # less than the queries' matrix in fp16
    initializer = re.search(r"util\.initializer.*?\n  }", ir, re.DOTALL)[0]
    assert "dispatch" not in initializer  # nothing is unpacked ahead of time
    assert "stream.timepoint.await" not in ir.replace(initializer, "")
    errors = gpu.errors(GpuBuffers(plan), ir, 2, 4000)
    assert errors == {
        "prefill": pytest.approx(0, abs=0.03),
        "logits": pytest.approx(0, abs=0.01),
        "decode": pytest.approx(0, abs=0.2),
    }


@pytest.mark.parametrize("device", ["mi300x", "h100", "a10"])
def test_the_recommended_formats_and_pages_are_legal_and_the_bucket_needs_no_build(model, device):
    backend = backend_for(model, device=device)
    space = parse_space(backend.knobs(), backend.recommended_space())
    for knob in ("dtype", "kv_dtype", "block_seq_stride", "context_bucket"):
        assert not any(backend.why_illegal(config_for(backend, **{knob: value})) for value in space.dimensions[knob])
    small, large = (config_for(backend, context_bucket=size) for size in (64, 1024))
    assert backend.plan(small) == backend.plan(large)
    assert backend.settings(small).context_bucket == 64
