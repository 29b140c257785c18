"""Starts of vLLM that fail. The messages are worded as in its source."""

import pytest

from compile_backends.registry import all_signatures
from tuner.diagnosis.classifier import diagnose_text

WARNING = "WARNING 06-01 09:58:00 [cuda.py:289] "
BROKEN = f"{WARNING}Failed to import from vllm._C_stable_libtorch: ImportError('_C.abi3.so: undefined symbol: _ZN3c10')"
ABSENT = f"{WARNING}Failed to import from vllm._C with ModuleNotFoundError(\"No module named 'vllm._C'\")"
NO_TRITON = (
    "ERROR 06-01 09:58:00 [config.py:44] Failed to import Triton kernels. Please make sure your triton version is "
    "compatible. Error: No module named 'triton.language.target_info'"
)
NO_KERNEL = "AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'"


def failed_start(*errors):
    lines = ["EngineCore failed to start.", "Traceback (most recent call last):", *errors]
    in_engine = "".join(f"(EngineCore pid=101) ERROR 06-01 10:00:00 [core.py:1100] {line}\n" for line in lines)
    return f"{in_engine}(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above."


def refused_config(message):
    return (
        f"ValidationError: 1 validation error for VllmConfig\n  {message} [type=value_error, input_value=ArgsKwargs()]"
    )


def diagnose(*parts):
    return diagnose_text("\n".join(parts), all_signatures())


@pytest.mark.parametrize(
    ("warning", "later"),
    [
        (BROKEN, failed_start(NO_KERNEL)),
        (ABSENT, failed_start(NO_KERNEL)),
        (BROKEN, failed_start("NotImplementedError: Could not run '_C::silu_and_mul' with arguments from 'CUDA'")),
        (BROKEN, failed_start("TypeError: 'NoneType' object is not callable")),
        (BROKEN, f"INFO: Application startup complete.\n{NO_KERNEL}"),
    ],
)
def test_kernels_that_fail_to_import_are_the_cause_of_what_follows(warning, later):
    failure = diagnose(NO_TRITON, warning, later)
    assert (failure.kind, failure.evidence) == ("environment", warning)
    assert "driver" not in failure.advice


@pytest.mark.parametrize("harmless", [NO_TRITON, ABSENT])
@pytest.mark.parametrize(("error", "kind"), [("KeyError: 'gate_proj'", "crash"), ("ValueError: bad", "unsupported")])
def test_the_import_errors_of_a_healthy_start_are_not_blamed(harmless, error, kind):
    assert diagnose(harmless) is None
    failure = diagnose(harmless, failed_start(error))
    assert failure.kind == kind
    assert error in failure.evidence


@pytest.mark.parametrize(
    ("log", "kind", "advice"),
    [
        (
            refused_config(
                "Assertion failed, In Mamba cache align mode, "
                "block_size (2096) must be <= max_num_batched_tokens (2048)."
            ),
            "unsupported",
            "raise max_num_batched_tokens to 2096 or more",
        ),
        (refused_config("Value error, --enable-hc-sp requires PP=1"), "unsupported", "the message names"),
        (failed_start("ValueError: No common block size for 48 ()."), "unsupported", "block_size"),
        (failed_start("ValueError: Bfloat16 is only supported on GPUs with"), "unsupported", "float16"),
        (failed_start("RuntimeError: vLLM on x86 CPUs requires Triton (triton-cpu)."), "environment", "triton-cpu"),
        (failed_start("FileNotFoundError: [Errno 2] No such file or directory: 'ninja'"), "environment", "PATH"),
        (failed_start("OSError: Can't load image processor for '/m'."), "environment", "a file of the model"),
        (
            failed_start("RuntimeError: Ninja build failed.", "a.cu(7): error: no such name"),
            "compile_error",
            "attention",
        ),
        *(
            (
                failed_start("RuntimeError: Ninja build failed.", f"a.h:5:1: fatal error: {name}: No such file or"),
                "environment",
                f"{toolkit}'s headers",
            )
            for name, toolkit in [
                ("curand_kernel.h", "CUDA toolkit"),
                ("nv/target", "CUDA toolkit"),
                ("hip/hip.h", "ROCm"),
            ]
        ),
    ],
)
def test_a_refusal_to_start_has_its_kind_and_remedy(log, kind, advice):
    failure = diagnose(log)
    assert failure.kind == kind
    assert advice in f"{failure.correction} {failure.advice}"


def test_a_value_error_outside_a_start_is_no_refusal():
    assert diagnose("(APIServer pid=1) ValueError: the request has no prompt") is None
