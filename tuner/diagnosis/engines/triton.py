"""How the two programs called Triton fail: the kernel compiler, and NVIDIA's inference server with TensorRT-LLM."""

from compile_backends.base.log_figures import sizes
from compile_backends.base.outcome import Blame, Outcome
from compile_backends.base.signature import Depth, Signature, any_of
from tuner.diagnosis.engine import KnownEngine, Remedy

COMPILER_SIGNATURES = (
    Signature(
        Outcome.COMPILE_ERROR,
        r"out of resource: (?:shared memory|tensor memory|threads|registers)|out of resource: \w+ Required",
        "a Triton kernel's tiles are too large for this GPU's on-chip memory, which a smaller batch does not change: "
        "lower the kernel's block sizes or num_stages, or avoid it with another attention or dtype",
        figures=sizes("memory, Required: SIZE", capacity=r"memory, Required: \d+, Hardware limit: SIZE"),
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"too old to be supported by the triton GPU compiler",
        "Triton does not support this GPU: turn off torch.compile (in vLLM, set enforce_eager), or use a newer GPU",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Python\.h: No such file|Failed to find C compiler",
        "Triton builds a launcher at run time: install a C compiler and Python's headers (gcc and python3-dev), or "
        "set CC",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"cannot find -lcuda\b|libcuda\.so cannot found",
        "Triton cannot link to the driver: put a folder with libcuda.so in TRITON_LIBCUDA_PATH or LIBRARY_PATH, or "
        "run ldconfig",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"is not defined for option 'gpu-name'|Unsupported \.version \d|Unsupported gpu architecture",
            r"device kernel image is invalid|computeCapability not supported|is not a recognized processor.*'sm_",
        ),
        "the CUDA compiler does not match this GPU or its driver: upgrade Triton, PyTorch or the driver, or point "
        "TRITON_PTXAS_PATH at the ptxas of a matching CUDA toolkit",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"0 active drivers \(\[\]\)|Cannot find a working triton installation",
        "Triton finds no GPU that it supports: check that one is visible, and install the Triton that PyTorch expects",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"CalledProcessError: Command '\['\S*(?:gcc|cc|clang)', '\S+(?:main|cuda_utils|launcher)\.c'",
        "Triton could not build its launcher: install Python's headers (python3-dev), and check that the linker finds "
        "libcuda.so",
        Depth.WRAPPER,
    ),
    Signature(
        Outcome.COMPILE_ERROR,
        any_of(
            r"PassManager::run failed|PTXASError|Internal Triton PTX codegen error|\.CompilationError: ",
            r"LLVM Translation failed for operation|Unsupported conversion from \w+ to",
        ),
        "Triton could not compile a kernel for this GPU: try another release of Triton, or another attention or dtype",
        Depth.WRAPPER,
    ),
)

SERVER = KnownEngine(
    r"tritonserver|TRITONBACKEND_|model_lifecycle\.cc|\[TensorRT-LLM\]|tensorrt_llm[/.]",
    (
        Signature(
            Outcome.DEVICE_OOM,
            r"CUDA runtime error in .*: out of memory|Error Code \d+: (?:OutOfMemory|Cuda Runtime \(out of memory)"
            r"|BFCArena::.*Failed to allocate memory for requested buffer",
            figures=sizes("of size SIZE"),
        ),
        Signature(
            Outcome.ENVIRONMENT,
            r"[Vv]ersion tag does not match|engine plan file is (?:not compatible|generated on an incompatible)",
            "the engine was built with another TensorRT or for another GPU: build it again in the server's own image",
        ),
        Signature(
            Outcome.ENVIRONMENT,
            r"unable to find (?:backend library|'libtriton_)|Poll failed for model directory",
            "check the model's config.pbtxt and folder, and use an image that has the backend that it names",
        ),
        Signature(
            Outcome.CRASH,
            r"Stub process (?:'\S+' )?is (?:not healthy|unhealthy)|stub process exited unexpectedly",
            "the Python backend's process died, often because the container's memory limit or /dev/shm (--shm-size) "
            "is too small",
            Depth.HINT,
        ),
        Signature(
            Outcome.ENVIRONMENT,
            r"UNAVAILABLE: (?:Internal|Not found|Invalid arg)|failed to load all models|loading failed with error",
            "the server could not load a model: check its config.pbtxt, and that it was built for this release of the "
            "server. With --log-verbose=1 it says more",
            Depth.HINT,
        ),
    ),
    (
        Remedy(
            Outcome.DEVICE_OOM,
            "lower max_batch_size or the count in instance_group, in config.pbtxt. With TensorRT-LLM, lower "
            "kv_cache_free_gpu_mem_fraction or max_num_tokens",
        ),
    ),
)
