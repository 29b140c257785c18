import pytest

from compile_backends.iree.tuning.analysis import Product, analyze, products
from compile_backends.iree.tuning.dumps import Dispatch, ThreadUsage
from search_spaces.workload import Request
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for, config_for

WORK = [
    Product("prefill", 600, outputs=512, inputs=256),
    Product("prefill", 200, outputs=256, inputs=512),
    Product("prefill", 200),
    Product("decode", 900, outputs=512, inputs=256),
    Product("decode", 100),
]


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
        products(backend.plan(config_for(backend)).weights, [Request(input_tokens=7, output_tokens=3, weight=2)])
    )
    layer, head, pair = 96 * (2 * 96 + 2 * 48 + 3 * 160), 96 * 259, 2 * 96
    multiplications = {
        "prefill": 2 * (7 * layer + (1 + 2 + 3 + 4 + 5 + 5 + 5) * pair) + head,
        "decode": 2 * (2 * layer + (5 + 5) * pair) + 2 * head,
    }
    for phase, count in multiplications.items():
        assert sum(product.flops for product in work if product.phase == phase) == 2 * 2 * count
