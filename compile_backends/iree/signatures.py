"""How IREE's compiler and runtime fail."""

import re

from compile_backends.iree.toolchain import new_name
from compile_backends.plugin import ONE_LARGE_BUFFER, Blame, Depth, Outcome, Signature, any_of, log_figures


def _flag_to_use(report: str) -> str:
    refused, guess = re.search(r"argument '(-[^'=]+)", report), re.search(r"Did you mean '(-[^'=]+)", report)
    if refused and (name := new_name(refused[1])):
        return f"{refused[1]} is now called {name}"
    return f"the closest flag is {guess[1]}" if guess else ""


SIGNATURES = (
    Signature(
        Outcome.DEVICE_OOM,
        r"RESOURCE_EXHAUSTED; .*(?i:out.?of.?(?:device.)?memory|alloc)",
        ONE_LARGE_BUFFER,
        figures=log_figures.sizes("buffer of length SIZE"),
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"Unknown command line argument '--?iree-",
        "this IREE does not have the flag: correct it, or drop it",
        correction=_flag_to_use,
    ),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"Unknown CPU for target|error: unregistered device alias|error: target backend '\S+' not registered",
            r"(?i:unknown|missing) (?:HIP|ROCM|CUDA) target|INVALID_ARGUMENT; .*\bflag\b",
        ),
        "IREE does not know this target or flag: correct it",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"cannot be converted to LLVM IR: missing|failed to legalize operation '(?:torch|onnx|stablehlo|tosa)\.",
            r"\bUNIMPLEMENTED; |error: .*(?:F8|f8)E\w+ .*not supported",
        ),
        "IREE has no code for this operation or number format on this target: change dtype, kv_dtype or attention",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"bytecode version mismatch|required module features .*not available|module \S+ version mismatch",
        "install iree-base-compiler and iree-base-runtime of the same version, and compile again",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"UNAVAILABLE; .*(?:library|driver)|NOT_FOUND; no driver '\S+' registered",
        "install the device's driver and runtime library, where the loader finds them",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        r"bytes of shared memory; exceeded the limit",
        "a kernel needs more shared memory than the GPU has: change attention, dtype or --iree-opt-level",
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        r"multiple exports with different subgroup sizes",
        "a tuning spec sets another subgroup size than this GPU has: use a spec that was made for it",
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        r"exceeded stack allocation limit",
        "raise --iree-llvmcpu-stack-allocation-limit, or change attention or --iree-opt-level",
    ),
    Signature(Outcome.CRASH, r"Please report issues to https://github.com/\w+(?:-org)?/iree", depth=Depth.WRAPPER),
    Signature(Outcome.COMPILE_ERROR, r"<unknown>:0: error: ", depth=Depth.SYMPTOM),
    Signature(Outcome.COMPILE_ERROR, r"failed to (?:translate|serialize) executables", depth=Depth.WRAPPER),
)
