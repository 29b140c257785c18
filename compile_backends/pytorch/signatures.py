"""How PyTorch fails, and the libraries built on it: transformers, bitsandbytes and ipex-llm."""

from compile_backends.plugin import Blame, Depth, Outcome, Signature, any_of, log_figures
from search_spaces.units import GIB, format_size

_ALLOCATOR_FIGURES = log_figures.sizes(
    requested="Tried to allocate SIZE",
    held="SIZE is allocated by PyTorch|SIZE already allocated",
    free="of which SIZE is free|SIZE free",
    capacity="total capaci?ty of SIZE|SIZE total capacity",
)


def _memory_held_elsewhere(report: str) -> str:
    """Points out memory that the program's tensors do not explain, because then a smaller config is not the cure."""
    figures, line = _ALLOCATOR_FIGURES(report), report.partition("\n")[0]
    held, free, capacity = figures.held_bytes, figures.free_bytes, figures.capacity_bytes
    if held is None or free is None or not capacity:
        return ""
    reserved = log_figures.find_size("SIZE reserved in total", line) or held + (
        log_figures.find_size("SIZE is reserved by", line) or 0
    )
    others = capacity - free - (log_figures.find_size("this process has SIZE", line) or reserved)
    if others > max(2 * GIB, capacity / 5):
        return f"{format_size(others)} is held outside this program's allocator: look for another process on the GPU"
    if reserved - held > max(figures.requested_bytes or 0, capacity / 10):
        return (
            f"{format_size(reserved - held)} is reserved but unused, which suggests fragmentation: try "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
        )
    return ""


SIGNATURES = (
    Signature(
        Outcome.DEVICE_OOM,
        r"\b(?:CUDA|HIP|XPU|NPU|MPS backend) out of memory[. ]+(?:Tried|\(MPS)",
        figures=_ALLOCATOR_FIGURES,
        correction=_memory_held_elsewhere,
    ),
    Signature(Outcome.DEVICE_OOM, r"\b(?:CUDA|HIP|XPU|MPS backend) out of memory"),
    Signature(
        Outcome.DEVICE_OOM,
        r"can NOT allocate memory block with size larger than 4GB",
        "one allocation is limited to 4 GiB: set prefill_chunk, set prefill_logits to last, or lower batch_size",
        figures=_ALLOCATOR_FIGURES,
    ),
    Signature(
        Outcome.DEVICE_OOM,
        r"Allocation is out of device memory",
        "if the config should fit, unset SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS; "
        "otherwise lower batch_size, set prefill_chunk, or use a smaller dtype",
    ),
    Signature(Outcome.DEVICE_OOM, r"torch\.(?:cuda\.)?OutOfMemoryError: ", figures=_ALLOCATOR_FIGURES),
    Signature(
        Outcome.UNSUPPORTED,
        r"[Bb]float16 is only supported on|Feature '\.bf16' requires|Device does not support bfloat16",
        "this GPU has no bfloat16: set dtype to float16 (fp16)",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"is not supported for the current GPU|only supported on (?:CUDA )?devices with compute capability",
            r"type fp8\w+ not supported|fp8\w+ data type is not supported",
        ),
        "this GPU is too old for that number format: use a checkpoint in another quantization, another dtype or "
        "kv_dtype, or a newer GPU. Most FP8 kernels need compute capability 8.9",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        any_of(
            r"uses-fp64-math|[Aa]spect fp64 is not supported|(?:Double|FP64 data) type is (?:not |un)supported",
            r"not implemented for '\w+'",
            r"Unknown load_in_low_bit value|currently not supported on CPU|CUBLAS_STATUS_NOT_SUPPORTED",
        ),
        "the device lacks this number format, or a kernel for it: change dtype or kv_dtype",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"FlashAttention only supports?|does not support Flash Attention|No available kernel\. +Aborting",
        "FlashAttention cannot run this model on this GPU: choose another attention (in a study, plain) or dtype",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"must be divisible by (?:the )?tensor.parallel|AssertionError: \d+ is not divisible by \d",
        "choose a tp_degree that divides the number of heads",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Transformers does not recognize this architecture",
        "the installed transformers is older than the model: upgrade transformers, and the engine if it pins it",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"(?:set the option|pass the argument) `trust_remote_code=True`",
        "the model brings its own code: upgrade transformers, or, if you trust the code, set trust_remote_code",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Error while deserializing header",
        "a weights file is incomplete, or is a Git LFS pointer: download the model again",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"Torch not compiled with \w+ enabled|not linked with support for \w+ devices|XPU device count is zero",
            r"No XPU devices are available|Failed to infer device type|CUDA Setup failed",
            r"operator torchvision::nms does not exist",
        ),
        "check that the device is visible and has its driver, and that PyTorch and its libraries are built for it",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"could not create (?:a primitive *$|an engine)",
        "oneDNN cannot use the GPU: check the driver and the OpenCL runtime, and that oneAPI matches PyTorch's build",
        Depth.SYMPTOM,
        blame=Blame.DEVICE,
    ),
    Signature(Outcome.UNSUPPORTED, r"could not create a primitive descriptor", depth=Depth.SYMPTOM),
    Signature(
        Outcome.COMPILE_ERROR,
        r"BackendCompilerFailed: |InductorError: |InternalTorchDynamoError: ",
        depth=Depth.WRAPPER,
    ),
)
