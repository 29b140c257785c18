"""What the compiler makes of the modules for GPUs, read from its own output."""

import re
import shutil

import pytest

from benchmarks.memory import gpu
from benchmarks.memory.stream_ir import peak_bytes, stream_ir
from compile_backends.iree.memory.buffers import GpuBuffers
from compile_backends.iree.tuning.analysis import Product, analyze, products
from compile_backends.iree.tuning.dumps import Dispatch, ThreadUsage, read_dispatches
from search_spaces.study_file.space_parser import parse_space
from search_spaces.workload import RequestLengths
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, config_for
from tests.support.iree_dumps import dispatches_in, dispatches_of

# Neither the heads, nor the MLP, nor the vocabulary are a whole number of tiles.
ODD = {"hidden_size": 576, "intermediate_size": 1000, "num_attention_heads": 9, "head_dim": 64, "tokenizer": False}

PRODUCT = """
util.func public @{name}(%x: tensor<{m}x256xf16>, %w: tensor<256x512xf16>, %y: tensor<{m}x512xf32>)
    -> tensor<{m}x512xf32> {{
  %sum = linalg.matmul ins(%x, %w : tensor<{m}x256xf16>, tensor<256x512xf16>) outs(%y : tensor<{m}x512xf32>)
    -> tensor<{m}x512xf32>
  util.return %sum : tensor<{m}x512xf32>
}}
"""
COPY = """
util.func public @widen(%x: tensor<64xf16>) -> tensor<64xf32> {
  %y = arith.extf %x : tensor<64xf16> to tensor<64xf32>
  util.return %y : tensor<64xf32>
}
"""
SOURCE = PRODUCT.format(name="known", m=64) + PRODUCT.format(name="unknown", m="?") + COPY

WORK = [
    Product("prefill", 600, outputs=512, inputs=256),
    Product("prefill", 200, outputs=256, inputs=512),
    Product("prefill", 200),
    Product("decode", 900, outputs=512, inputs=256),
    Product("decode", 100),
]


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


@pytest.mark.parametrize(("device", "instruction"), [("mi300x", "v_mfma_f32"), ("h100", "mma.sync")])
def test_each_dispatch_has_its_arithmetic_instructions_and_registers(tiny_llama, tmp_path, device, instruction):
    found = dispatches_in(backend_for(tiny_llama, device=device), SOURCE, tmp_path)
    known, unknown, widen = sorted(found, key=lambda dispatch: dispatch.name)
    assert (known.operation, known.sizes) == ("matmul", (64, 512, 256))
    assert [name[: len(instruction)] for name in known.matrix_instructions] == [instruction]
    assert "mma_kind" in known.source
    assert (unknown.sizes, unknown.is_product, unknown.matrix_instructions) == ((None, 512, 256), True, ())
    assert not widen.is_product
    if device == "mi300x" or shutil.which("ptxas"):
        assert 0 < widen.usage.registers < known.usage.registers
        assert widen.usage.spilled_bytes == 0


def test_without_ptxas_nvidias_registers_are_unknown(tmp_path, monkeypatch):
    (tmp_path / "module.ptx").write_text(".visible .entry by_hand(\n) { mma.sync.aligned.m16n8k16 {%r1}; }")
    monkeypatch.setenv("PATH", str(tmp_path))
    (kernel,) = read_dispatches(tmp_path, "sm_90")
    assert (kernel.name, kernel.usage, kernel.is_product) == ("by_hand", ThreadUsage(None, None), True)


def kernel(name, operation, *sizes, on_matrix_units=False, usage=(64, 0)):
    return Dispatch(name, operation, sizes, ("mma",) * on_matrix_units, ThreadUsage(*usage), "")


KERNELS = [
    kernel("prefill_up", "matmul_like", None, 128, 512, 8, 32, on_matrix_units=True),
    kernel("prefill_down", "matmul_like", None, 128, 256, 512, usage=(255, 48)),
    kernel("prefill_attention", "attention", None, 64, on_matrix_units=True),
    kernel("prefill_unpack", "elementwise", 512, 256),
    kernel("decode_up", "reduction", 512, 256),
    kernel("decode_scores", "batch_matmul", 4, None, 64, on_matrix_units=True),
    kernel("decode_attention", "attention", None, 64, on_matrix_units=True),
]


def test_each_kernel_counts_by_the_arithmetic_that_it_does():
    found = analyze(WORK, KERNELS)
    assert found.matrix_share_by_phase == pytest.approx({"prefill": 0.8, "decode": 0.1})
    assert found.matrix_share == pytest.approx(0.45)
    assert (found.registers, found.spilled_bytes, found.spilling_kernel, found.notes) == (255, 48, "prefill_down", [])


def test_what_the_dumps_do_not_tell_is_unknown():
    found = analyze(WORK, [kernel(k.name, k.operation, *k.sizes, usage=()) for k in KERNELS if "down" not in k.name])
    assert (found.matrix_share, found.matrix_share_by_phase) == (None, {"decode": 0})
    assert (found.registers, found.spilled_bytes) == (None, None)
    assert "ptxas" in found.notes[0]


def test_the_arithmetic_is_that_of_the_model_and_the_request(tmp_path):
    backend = backend_for(write_checkpoint(tmp_path, model_type="mistral", sliding_window=5))
    work = list(
        products(backend.plan(config_for(backend)).weights, [RequestLengths(input_tokens=7, output_tokens=3, weight=2)])
    )
    layer, head, pair = 96 * (2 * 96 + 2 * 48 + 3 * 160), 96 * 259, 2 * 96
    multiplications = {
        "prefill": 2 * (7 * layer + (1 + 2 + 3 + 4 + 5 + 5 + 5) * pair) + head,
        "decode": 2 * (2 * layer + (5 + 5) * pair) + 2 * head,
    }
    for phase, count in multiplications.items():
        assert sum(product.flops for product in work if product.phase == phase) == 2 * 2 * count
