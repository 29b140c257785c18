"""How GPU drivers fail under any toolchain: CUDA, HIP, Level Zero, OpenCL and Vulkan."""

from dataclasses import replace

from compile_backends.base.log_figures import sizes
from compile_backends.base.outcome import Blame, MemoryFigures, Outcome
from compile_backends.base.signature import ONE_LARGE_BUFFER, Depth, Signature, any_of

_LEVEL_ZERO = r"\b(?:PI|UR_RESULT|ZE_RESULT)_ERROR_"


def _hip_figures(report: str) -> MemoryFigures:
    """HIP does not say which process holds the used memory, so all of it is counted: a trial runs alone."""
    figures = sizes("required *: *SIZE", free="free *: *SIZE", capacity="total *: *SIZE")(report)
    if figures.capacity_bytes is None or figures.free_bytes is None:
        return figures
    return replace(figures, held_bytes=figures.capacity_bytes - figures.free_bytes)


SIGNATURES = (
    Signature(Outcome.DEVICE_OOM, r"Allocation failed *: *Device memory", ONE_LARGE_BUFFER, figures=_hip_figures),
    Signature(
        Outcome.DEVICE_OOM,
        any_of(
            r"(?i:\b(?:CUDA|HIP|ROCm|XPU|GPU|device)(?: runtime| driver)?(?: error| failure)?"
            r"\W{1,4}(?:\d+ ')?out of memory)",
            r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|HSA_STATUS_ERROR_OUT_OF_RESOURCES",
            r"(?:CUBLAS|CUDNN|CUSOLVER|HIPBLAS)_STATUS_ALLOC_FAILED|(?:cuda|hip)Malloc\w* failed|Failed to CUDA .alloc",
            r"OUT_OF_DEVICE_MEMORY|ErrorOutOfDeviceMemory|CL_MEM_OBJECT_ALLOCATION_FAILURE",
            r"(?i:out of (?:device|GPU) memory)|(?i:cuda)\w* ?(?i:error)\b.{0,12}\(out of memory\)",
            r"Video memory allocation failed|Fail allocation local memory|RESOURCE_EXHAUSTED: (?:Out of memory|.*hbm)",
        ),
        figures=sizes(r"allocating SIZE|to allocate SIZE|[cm]alloc(?: async)? SIZE"),
    ),
    Signature(
        Outcome.DEVICE_OOM,
        rf"{_LEVEL_ZERO}OUT_OF_RESOURCES|CL_OUT_OF_RESOURCES",
        "this usually means that device memory ran out: lower batch_size, set prefill_chunk, or use a smaller dtype",
        Depth.SYMPTOM,
        generic=True,
    ),
    Signature(
        Outcome.DEVICE_OOM,
        r"Native API returns: -999\b",
        "on Intel GPUs this usually means that memory ran out: shorten the context, lower batch_size, or use a 16-bit "
        "or smaller dtype. With ipex-llm, set IPEX_LLM_LOW_MEM=1",
        Depth.SYMPTOM,
    ),
    Signature(Outcome.HOST_OOM, r"OUT_OF_HOST_MEMORY|ErrorOutOfHostMemory|cuda(?:HostAlloc|MallocHost) failed"),
    Signature(
        Outcome.DEVICE_BUSY,
        r"busy or unavailable|cudaErrorDevicesUnavailable|CUDA_ERROR_DEVICE_UNAVAILABLE|exclusive-thread device",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"CUDA driver version is insufficient|Driver/library version mismatch|Found no NVIDIA driver",
            r"NVIDIA driver on your system is too old|couldn't communicate with the NVIDIA driver",
            r"no (?:CUDA|ROCm)-capable device is detected|No (?:CUDA|HIP) GPUs are available|CUDA unknown error",
            r"CUDA_ERROR_(?:NO_DEVICE|SYSTEM_\w+|UNSUPPORTED_PTX_VERSION)|hipError(?:NoDevice|InsufficientDriver)",
            r"Failed to initialize NVML: ",
            r"system not yet initialized|unsupported display driver|forward compatibility was attempted",
            r"PTX was compiled with an unsupported toolchain|CUDA driver initialization failed",
            r"Cannot read \S+TensileLibrary|Could not initialize Tensile|Could not find nvcc|CUDA_HOME.* is not set",
            r"ROCk module is NOT loaded|Unable to open /dev/kfd|VK_ERROR_INCOMPATIBLE_DRIVER",
            rf"{_LEVEL_ZERO}(?:DEVICE_NOT_FOUND|UNINITIALIZED)|No device of requested type available",
        ),
        "check that the device is attached and visible, and that its driver and toolkit are installed and new enough",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"no kernel image is available|[Nn]oBinaryForGpu|NO_BINARY_FOR_GPU|error: invalid device function",
        "the code was built for another GPU architecture: install or compile a build for this GPU (a new GPU needs a "
        "recent CUDA or ROCm build), or correct the study's `device`",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"invalid device ordinal|Duplicate GPU detected",
        "the program uses more devices than it can see: check tp_degree, and CUDA_VISIBLE_DEVICES or its equivalent",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.CRASH,
        any_of(
            r"an illegal (?:memory access|instruction) was encountered|CUDA_ERROR_(?:ILLEGAL_\w+|LAUNCH_FAILED)",
            r"unspecified launch failure|device-side assert triggered|error: misaligned address|hipErrorIllegalAddress",
            r"Memory access fault by GPU|HSA_STATUS_ERROR_(?:MEMORY_\w+|EXCEPTION)|HW Exception by GPU",
        ),
        "a kernel faulted: try other flags, another attention, or a smaller batch_size",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.CRASH,
        r"ERROR_DEVICE_LOST|ErrorDeviceLost|uncorrectable ECC error|fallen off the bus",
        "the device was lost, and may need a reset; overfilling it can do that, so try a lower batch_size",
        Depth.SYMPTOM,
    ),
    Signature(Outcome.COMPILE_ERROR, r"\b(?:ptxas|nvcc|nvrtc).*(?:fatal|error) *: |ERROR_BUILD_PROGRAM_FAILURE"),
    Signature(
        Outcome.TIMEOUT,
        r"the launch timed out|CUDA_ERROR_LAUNCH_TIMEOUT",
        "a kernel ran for longer than the display's watchdog allows: lower batch_size, or use a GPU with no display",
        Depth.SYMPTOM,
    ),
    Signature(Outcome.CRASH, r"\b(?:CUDA|HIP|ROCm) error: \w|Triton Error \[(?:CUDA|HIP)\]", depth=Depth.HINT),
)
