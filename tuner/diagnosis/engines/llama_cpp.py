"""How llama.cpp and its ggml backends fail."""

from compile_backends.base.log_figures import sizes
from compile_backends.base.outcome import Outcome
from compile_backends.base.signature import Depth, Signature, any_of
from tuner.diagnosis.engine import KnownEngine, Remedy

_FIGURES = sizes(r"of size SIZE|allocating SIZE|size = +SIZE|allocate SIZE")
_DEVICE = r"(?:CUDA|ROCm|Vulkan|SYCL|Metal|MTL|MUSA|CANN|OpenCL)\d*"
_KV_CACHE = r"failed to allocate buffer for (?:kv|rs) cache|failed for self-attention cache"
_COMPUTE_BUFFERS = r"failed to allocate compute (?:\w+ )?buffers"
_FEWER_LAYERS = "put fewer layers on the GPU with a lower --n-gpu-layers (-ngl)"
_SMALLER_CACHE = "lower --ctx-size (-c), or set --cache-type-k and --cache-type-v to q8_0"

_SIGNATURES = (
    Signature(
        Outcome.DEVICE_OOM,
        any_of(
            r"ggml_vulkan: Device memory allocation of size|MiB on device \d+: \w+ failed: out of memory",
            rf"failed to allocate {_DEVICE} buffer of size|ggml_\w*metal\w+: error: failed to allocate buffer",
            r"can't (?:allocate|malloc) \d+ Bytes (?:of )?memory on device|CallbackErrorOutOfMemory",
            r"ggml_backend_(?:opencl|sycl|cann)\w+: failed to allocate",
        ),
        figures=_FIGURES,
    ),
    Signature(Outcome.DEVICE_OOM, rf"unable to allocate {_DEVICE} buffer", depth=Depth.SYMPTOM),
    Signature(Outcome.DEVICE_OOM, r"ggml_metal\w+: .*command buffer \d+ failed with status 5", depth=Depth.WRAPPER),
    Signature(
        Outcome.HOST_OOM,
        any_of(
            r"ggml_backend_cpu\w+: failed to allocate buffer|ggml_aligned_malloc: insufficient memory",
            r"(?:failed|unable) to allocate (?:CPU\w*|\w+_Host) buffer",
        ),
        figures=_FIGURES,
    ),
    Signature(
        Outcome.DEVICE_OOM,
        any_of(
            _KV_CACHE, _COMPUTE_BUFFERS, "unable to allocate backend buffer|error loading model: failed to allocate"
        ),
        depth=Depth.HINT,  # these do not say whose memory ran out
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"(?:V cache quantization|quantized V cache).* requires (?i:flash.att)",
        "set --flash-attn on, or leave --cache-type-v at f16",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"exceeds the available context size|prompt is too long \(\d+ tokens|Context size has been exceeded",
            r"Requested tokens \(\d+\) exceed context window",
        ),
        "a request did not fit in the context: raise --ctx-size (-c), or lower --parallel, whose slots share it",
        Depth.HINT,
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"too large to process\. increase the physical batch size",
        "raise --ubatch-size (-ub) and --batch-size (-b) to the length of the input",
        Depth.HINT,
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"error while handling argument \"-|error: invalid (?:parameter for )?argument: -",
        "this build of llama.cpp does not take that flag or value: compare it with --help",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"unknown (?:model architecture|pre-tokenizer type|projector type)|(?:has invalid|invalid) ggml type",
            r"wrong number of tensors; expected",
        ),
        "this llama.cpp is older than the model: upgrade llama.cpp, or the program that bundles it",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"not within the file bounds|invalid magic (?:char|number)|failed to read (?:magic|tensor data)",
        "the file is incomplete or is not GGUF: download it again, or convert the model with convert_hf_to_gguf.py",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"failed to open GGUF file|error loading model: failed to open|illegal split file",
        "check the path given to --model (-m); for a split model, name the first part and keep the others beside it",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"error loading model.*(?:missing tensor|tensor '[^']*' (?:not found|is missing|has wrong)|key not found)",
        "the GGUF file and llama.cpp do not match: upgrade llama.cpp, or convert or download the model again",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"error loading model: |exiting due to model loading error",
        "llama.cpp could not load the model: check the path and that the download is complete, and upgrade llama.cpp. "
        "With --verbose it says more",
        Depth.HINT,
    ),
    Signature(Outcome.CRASH, r"not enough space in the context's memory pool", depth=Depth.SYMPTOM),
    Signature(Outcome.CRASH, r"ggml[\w./-]*\.\w+:\d+: (?:CUDA|ROCm|SYCL|fatal) error", depth=Depth.WRAPPER),
)

_REMEDIES = (
    Remedy(Outcome.DEVICE_OOM, f"the KV cache does not fit: {_SMALLER_CACHE}, or {_FEWER_LAYERS}", when=_KV_CACHE),
    Remedy(
        Outcome.DEVICE_OOM,
        "the compute buffers do not fit: lower --ubatch-size (-ub) or --ctx-size (-c), set --flash-attn on, or "
        + _FEWER_LAYERS,
        when=_COMPUTE_BUFFERS,
    ),
    Remedy(
        Outcome.DEVICE_OOM,
        f"{_FEWER_LAYERS}, keep experts on the CPU with --n-cpu-moe, or use a smaller quantization. If the weights "
        f"fit, {_SMALLER_CACHE}",
    ),
    Remedy(
        Outcome.HOST_OOM,
        f"the host's RAM ran out: {_SMALLER_CACHE}. If the weights do not fit, use a smaller quantization, drop "
        "--no-mmap and --mlock, or raise --n-gpu-layers",
    ),
    Remedy(
        Outcome.CRASH, "probably a bug in llama.cpp: try a newer build, --flash-attn off, or a lower --n-gpu-layers"
    ),
)

ENGINE = KnownEngine(
    any_of(
        r"\b(?:ggml|gguf|llama|llm_load)_\w+(?:\(\))?: |GGML_ASSERT|\bllama-(?:server|cli|bench)\b|ggml-\w+\.c",
        rf"CallbackErrorOutOfMemory|allocate {_DEVICE} buffer|cudaMalloc failed: out of|{_KV_CACHE}|{_COMPUTE_BUFFERS}",
    ),
    _SIGNATURES,
    _REMEDIES,
    {
        "batch_size": "--ubatch-size",
        "prefill_chunk": "--batch-size",
        "kv_dtype": "--cache-type-k",
        "dtype": "quantization",
        "attention": "--flash-attn",
        "tp_degree": "--tensor-split",
    },
)
