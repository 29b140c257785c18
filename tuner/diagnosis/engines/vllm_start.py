"""How vLLM fails to start when its kernels are missing or cannot be built, or when it refuses its settings."""

from compile_backends.base.outcome import Outcome
from compile_backends.base.signature import Depth, Signature, any_of

_START_FAILED = any_of(
    r"Engine core initialization failed|EngineCore failed to start|WorkerProc failed to start",
    r"Engine process failed to start|, in (?:create_engine_config|build_async_engine_client\w*|init_app_state)$",
)
_KERNELS_NOT_IMPORTED = r"Failed to import from vllm\._(?:\w+_)?C\w*"
# Plugins and Intel's build have no vllm._C, and warn of that on every start.
_KERNELS_BROKEN = any_of(
    rf"{_KERNELS_NOT_IMPORTED}(?::| with) (?:ImportError|OSError)",
    r"Failed to import from vllm\._C_\w+",
)
_KERNEL_MISSING = any_of(
    r"'_OpNamespace' '_(?:\w+_)?C\w*' object has no attr|Could not run '_(?:\w+_)?C\w*::",
    r"[Oo]perator _(?:\w+_)?C\w*::\w+ does not exist",
)
_REINSTALL = (
    "vLLM's compiled kernels cannot be imported: install the build of vLLM for this hardware into a fresh environment, "
    "with the PyTorch that it requires"
)
_REFUSED = "vLLM refuses these settings for this model or device: change the one that the message names"

# vLLM only warns when its kernels fail to import, and dies much later, at the first use of one.
KERNELS = (
    Signature(Outcome.ENVIRONMENT, _KERNELS_BROKEN, _REINSTALL, when=_KERNEL_MISSING, is_warning=True),
    Signature(Outcome.ENVIRONMENT, _KERNELS_NOT_IMPORTED, _REINSTALL, when=_KERNEL_MISSING, is_warning=True),
    Signature(Outcome.ENVIRONMENT, _KERNELS_BROKEN, _REINSTALL, Depth.SYMPTOM, when=_START_FAILED, is_warning=True),
    Signature(
        Outcome.ENVIRONMENT,
        r"Could not run '(?:_C|_moe_C|sgl_kernel)::\w+' with arguments|'_OpNamespace' '\w+' object has no attr",
        "a compiled kernel is missing: install the engine's build for this hardware, with the PyTorch that it requires",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"fatal error: (?:cu\w+|nv\w+|nccl|(?:cuda|cub|thrust|crt|nv)/\S+?)(?:\.\w+)?: No such file",
        "kernels are compiled at start-up: install the CUDA toolkit's headers, or put them on nvcc's include path "
        "(CUDA_HOME, CPATH)",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"fatal error: '?(?:hip|roc)[\w/]*\.\w+(?:: No such file|' file not found)",
        "kernels are compiled at start-up: install ROCm's headers, or put them on hipcc's include path (ROCM_PATH)",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"No such file or directory: '(?:\S*/)?(?:ninja|nvcc|hipcc)'|Ninja is required to load C\+\+ extensions",
            r"\b(?:ninja|nvcc|hipcc): (?:command )?not found|\bld: cannot find -l(?:cudart|cublas\w*|nvrtc)",
        ),
        "kernels are compiled at start-up: install ninja and the CUDA or ROCm toolkit, and put them on the PATH",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"vLLM on x86 CPUs requires Triton|vLLM's model runner requires Triton",
        "install Triton beside vLLM; on a CPU the package is triton-cpu",
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        r"Ninja build failed",
        "a kernel that is compiled at start-up did not build: try another attention_backend, or another CUDA toolkit",
        Depth.WRAPPER,
    ),
)

# vLLM checks hundreds of things as it starts. These take the refusals that have no signature of their own.
OTHER_REFUSALS = (
    Signature(
        Outcome.UNSUPPORTED,
        r"(?:Value error|Assertion failed), |\[type=\w+, input_value=",
        _REFUSED,
        Depth.WRAPPER,
        when=r"\d validation errors? for \w*Config",
    ),
    Signature(Outcome.UNSUPPORTED, r"\b(?:Value|VLLMValidation)Error: \S", _REFUSED, Depth.WRAPPER, when=_START_FAILED),
    Signature(
        Outcome.CRASH,
        r"\b(?:Assertion|Attribute|Index|Key|Type|ZeroDivision)Error(?::|$)",
        depth=Depth.HINT,
        when=_START_FAILED,
    ),
)
