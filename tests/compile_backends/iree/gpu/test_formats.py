"""The fp8 conversions and products of GPUs, compiled for this machine's CPU, against ml_dtypes."""

import iree.compiler
import iree.runtime
import numpy as np
import pytest

from compile_backends.iree.kernels.gpu.bytes import from_byte, to_bytes
from compile_backends.iree.kernels.gpu.linear import GpuLinear
from compile_backends.iree.kernels.operands import Matrix
from compile_backends.iree.mlir.module import Module
from compile_backends.iree.mlir.tensors import TensorType, compute
from compile_backends.iree.mlir.values import F32, I8
from compile_backends.iree.targets import target_flags
from compile_backends.iree.weights.codecs import CODECS, FLOAT8
from compile_backends.iree.weights.layout import MatrixLayout
from tests.support.iree import backend_for, config_for


def rounded(x, variant):
    scales = np.abs(x).max(axis=1, keepdims=True) / np.float32(variant.largest)
    return (x / scales).astype(variant.numpy_type).astype(np.float32) * scales


@pytest.mark.parametrize("name", FLOAT8)
def test_fp8_rounds_and_multiplies_as_ml_dtypes_does(tiny_llama, name):
    variant, module, square = FLOAT8[name], Module(), TensorType((32, 32), F32)
    layout = MatrixLayout(("q",), 32, 32, CODECS[name], 0)

    def round_trip(x):
        return compute("mk,m->mk", lambda code, scale: from_byte(code, scale, name), *to_bytes(x, name))

    def project(x, **arrays):
        return GpuLinear(F32, 0, 1).project(x, Matrix(layout, arrays))

    module.export("round_trip", round_trip, x=square)
    module.export("project", project, x=square, words=TensorType((32, 32), I8), scales=TensorType((32, 1), F32))
    flags = target_flags(backend_for(tiny_llama).subject.device, 1)
    compiled = iree.runtime.load_vm_flatbuffer(
        iree.compiler.compile_str(str(module), extra_args=flags), driver="local-sync"
    )

    # Every code, and the points a third and a half of the way to the next, with both signs.
    levels = np.arange(127, dtype=np.uint8).view(variant.numpy_type).astype(np.float32)
    between = np.concatenate([levels[:-1] + np.diff(levels) * share for share in (0, 1 / 3, 1 / 2)])
    x = np.resize(np.concatenate([between, -between]), (32, 31))
    x = np.hstack([x, np.full((32, 1), variant.largest)]).astype(np.float32)
    np.testing.assert_allclose(compiled.round_trip(x).to_host(), rounded(x, variant), rtol=1e-6)

    weights = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    product = compiled.project(x, *CODECS[name].encode(weights)).to_host()
    np.testing.assert_allclose(product, rounded(x, variant) @ rounded(weights, variant).T, atol=2e-3)


@pytest.mark.parametrize(
    ("device", "codec"), [("mi300x", "fp8_fnuz"), ("mi355x", "fp8_fn"), ("h100", "fp8_fn"), ("a100-80gb", None)]
)
def test_fp8_is_the_variant_that_the_gpu_has_or_is_refused(tiny_llama, device, codec):
    backend = backend_for(tiny_llama, device=device)
    config = config_for(backend, dtype="fp8", kv_dtype="fp8")
    assert ("fp8" in backend.recommended_space()["dtype"]) == bool(codec)
    if codec:
        assert not backend.why_illegal(config)
        assert backend.plan(config).weights.dtype == backend.plan(config).kv_dtype == codec
    else:
        assert ["needs fp8 instructions" in reason for reason in backend.why_illegal(config)] == [True, True]
