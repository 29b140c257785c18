import shutil

import pytest

from compile_backends.iree.tuning.dumps import ThreadUsage, read_dispatches
from tests.support.iree import backend_for
from tests.support.iree_dumps import dispatches_in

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
