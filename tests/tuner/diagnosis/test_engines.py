import pytest

from compile_backends.registry import all_signatures
from tuner.diagnosis.classifier import diagnose_text
from tuner.diagnosis.matcher import BLOCK_BYTES

GIB, MIB = 1 << 30, 1 << 20
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 786.00 MiB."
VLLM, SGLANG = "(EngineCore pid=7) ", "[2026-01-02 03:04:05 TP0] "
GGML_OOM = (
    "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 96.00 MiB on device 1: cudaMalloc failed: out of memory"
)
NO_SHARED_MEMORY = (
    "shm.h:28 NCCL WARN Call to posix_fallocate failed: No space left on device\n"
    "shm.h:48 NCCL WARN Error while creating shared memory segment nccl-shm-recv-0-1-3 (size 9637888)"
)
FREE_AT_START = (
    "Free memory on device cuda:1 (60/80 GiB) on startup is less than desired GPU memory utilization (0.95, 76 GiB)."
)
KV_TOO_SMALL = (
    "ValueError: To serve at least one request with the model's max seq len (262144), (24.0 GiB KV cache is needed, "
    "which is larger than the available KV cache memory (3.5 GiB). The estimated maximum model length is 34736."
)
TILES = "OutOfResources: out of resource: shared memory, Required: 98304, Hardware limit: 49152."
POD = "Last State: Terminated\n  Reason: OOMKilled\n  Exit Code: 137\nLimits:\n  cpu: 4\n  memory: 16Gi"

# For each kind: a log, and words that its advice must have.
ADVICE = {
    "device_oom": [
        (OOM, "lower batch_size"),
        (VLLM + OOM, "lower gpu_memory_utilization"),
        (f'{VLLM}  File "linear.py", line 9, in create_weights\n{OOM}', "the weights do not fit"),
        (f'{VLLM}  File "runner.py", line 9, in capture_model\n{OOM}', "enforce_eager"),
        (f'{VLLM}  File "runner.py", line 9, in profile_run\n{OOM}', "lower max_num_batched_tokens"),
        (f"{OOM}\nCUDA out of memory occurred when warming up sampler. Lower `max_num_seqs`", "room for sampling"),
        ("ValueError: No available memory for the cache blocks.", "raise gpu_memory_utilization"),
        ("is larger than the maximum number of tokens that can be stored in KV cache (23648).", "len to 23648 or less"),
        (KV_TOO_SMALL, "max_model_len to 34736 or less"),
        ("ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (300).", "max_num_seqs to 300"),
        (f"{VLLM}PT_DEVMEM Allocation failed for size::512", "raise tensor_parallel_size"),
        (SGLANG + OOM, "lower --mem-fraction-static"),
        (f'{SGLANG}File "/lib/vllm/model_executor/a.py"\n{OOM}', "lower --mem-fraction-static"),
        ("Exception: Capture cuda graph failed: CUDA out of memory.", "--cuda-graph-max-bs"),
        ("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.", "raise --mem-fraction"),
        ("RuntimeError: Prefill out of memory. Try to lower your batch size.", "--max-running-requests"),
        (GGML_OOM, "--n-gpu-layers"),
        (f"{GGML_OOM}\nllama_init_from_model: failed to allocate buffer for kv cache", "KV cache does not fit"),
        (f"{GGML_OOM}\ngraph_reserve: failed to allocate compute buffers", "--ubatch-size"),
        ("error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)", "--ctx-size"),
        ("[TensorRT-LLM][ERROR] CUDA runtime error in cudaMalloc(p, n): out of memory", "kv_cache_free_gpu_mem"),
        ("RuntimeError: Native API failed. Native API returns: -999 (Unknown PI error)", "IPEX_LLM_LOW_MEM"),
        (f"{OOM} total capacity of 80 GiB of which 0 bytes is free. 9 GiB is allocated by PyTorch", "another process"),
        (f"{OOM} (16 GiB total capacity; 9 GiB already allocated; 0 bytes free; 15 GiB reserved in total", "fragment"),
    ],
    "host_oom": [
        (POD, "raise the pod's memory limit"),
        ("command terminated with exit code 137", "raise the pod's memory limit"),
        ("The node was low on resource: memory. Container main was using 900Mi", "resources.requests.memory"),
        ("ggml_backend_cpu_buffer_type_alloc_buffer: failed to allocate buffer of size 1374", "lower --ctx-size"),
        ("on kv cache allocation is less than requested memory for kv (40.0 GiB).", "kv_cache_memory_bytes"),
    ],
    "device_busy": [
        (FREE_AT_START, "gpu_memory_utilization of 0.75 at most"),
        ("ValueError: The memory capacity is unbalanced.", "another process"),
    ],
    "unsupported": [
        ("User-specified max_model_len (9000) is greater than the derived max_model_len (n=4096 or", "to 4096 or less"),
        (f"{VLLM}Total number of attention heads (9) must be divisible by tensor parallel", "tensor_parallel_size"),
        ("ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0", "float16"),
        ("llama_init_from_model: V cache quantization requires flash_attn", "--flash-attn on"),
        ("srv send_error: error: the request exceeds the available context size", "raise --ctx-size"),
        ("RuntimeError: Found Tesla P100 which is too old to be supported by the triton GPU compiler", "enforce_eager"),
    ],
    "environment": [
        (NO_SHARED_MEMORY, "--shm-size"),
        ("UNAVAILABLE: Internal: Unable to initialize shared memory key 'region_3'", "--shm-size"),
        ("RuntimeError: NCCL error: unhandled system error", "NCCL_DEBUG=INFO"),
        ("NCCL WARN Bootstrap : no socket interface found", "NCCL_SOCKET_IFNAME"),
        ("NCCL WARN Call to ibv_modify_qp failed with error Connection timed out", "NCCL_IB_HCA"),
        ("error loading model architecture: unknown model architecture: 'qwen3'", "upgrade llama.cpp"),
        ("error loading model: tensor 'a' data is not within the file bounds", "download it again"),
        ("has model type `gemma4` but Transformers does not recognize this architecture.", "upgrade transformers"),
        ("ValueError: Model architectures ['New'] are not supported for now.", "upgrade the engine"),
        ("main.c:5:10: fatal error: Python.h: No such file or directory", "python3-dev"),
        ("ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'", "TRITON_PTXAS_PATH"),
        ("Warning  FailedScheduling  0/6 nodes are available: 6 Insufficient nvidia.com/gpu.", "device plugin"),
        ("Warning  Evicted  The node was low on resource: ephemeral-storage.", "persistent volume"),
    ],
    "compile_error": [(TILES, "num_stages")],
    "crash": [
        (f"{VLLM}Segmentation fault", "enforce_eager"),
        (f"{SGLANG}Scheduler hit an exception: Traceback\nIndexError: list index out of range", "last line"),
        ("Bus error (core dumped)", "--shm-size"),
        ("srv send_error: the request exceeds the available context size\nGGML_ASSERT(n > 0) failed", "newer build"),
    ],
    "timeout": [
        (f"{SGLANG}Watchdog timeout (self.watchdog_timeout=300)\nKilled", "--watchdog-timeout"),
        ("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1", "NCCL_P2P_DISABLE"),
        ("Exit Code: 137\nNormal  Killing  Container main failed liveness probe, will be restarted", "startupProbe"),
    ],
}


def explain(text):
    return diagnose_text(text, all_signatures())


@pytest.mark.parametrize(("kind", "log", "words"), [(kind, *case) for kind, cases in ADVICE.items() for case in cases])
def test_advice_is_in_the_engines_own_options(kind, log, words):
    failure = explain(log)
    assert failure.kind == kind
    assert words in f"{failure.correction}; {failure.advice}"


@pytest.mark.parametrize(
    ("log", "requested", "free", "capacity"),
    [
        (KV_TOO_SMALL, 24 * GIB, 3.5 * GIB, None),
        (FREE_AT_START, 76 * GIB, 60 * GIB, 80 * GIB),
        (GGML_OOM, 96 * MIB, None, None),
        ("ggml_vulkan: Device memory allocation of size 118497280 failed.", 118497280, None, None),
        (NO_SHARED_MEMORY, 9637888, None, None),
        (TILES, 98304, None, 49152),
        (POD, None, None, 16 * GIB),
        (
            "[NCC_EVRF009] Too large.\nNeeded 3,771,172 bytes (3 MB) vs. available 2,097,152 bytes",
            3771172,
            None,
            2 * MIB,
        ),
    ],
)
def test_sizes_are_read_from_the_message(log, requested, free, capacity):
    figures = explain(log).figures
    assert (figures.requested_bytes, figures.free_bytes, figures.capacity_bytes) == (requested, free, capacity)


@pytest.mark.parametrize(
    "log",
    [
        f"{GGML_OOM}\n" + "more\n" * 9 + "W sched_reserve: allocation failed, retrying without pipeline parallelism",
        f"{OOM}\nRetrying with batch size 4\ndone",
        "ERROR Failed to import kernels: No module named 'x'\nINFO:     Application startup complete.",
        f"{GGML_OOM}\n" + "." * BLOCK_BYTES + "\nmain: server is listening on http://127.0.0.1:8080",
        "ggml_vulkan: Failed to allocate pinned memory.\nggml_vulkan: allocateMemory: ErrorOutOfDeviceMemory",
        f"{SGLANG}Decode out of memory happened. #retracted_reqs: 1",
        "NCCL INFO NET/Plugin : dlerror=libnccl-net.so: cannot open shared object file",
    ],
    ids=range(7),
)
def test_an_error_that_the_program_recovered_from_is_no_failure(log):
    assert explain(log) is None


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (f"INFO:     Application startup complete.\n{OOM}", "device_oom"),
        (f"{GGML_OOM}\nretrying without pipeline parallelism\n{GGML_OOM}", "device_oom"),
        (f"{GGML_OOM}\nmain: server is listening on :8080\nSegmentation fault", "crash"),
        (f"{OOM}\nRuntimeError: Engine core initialization failed.\nApplication startup complete.", "device_oom"),
    ],
)
def test_a_recovery_excuses_neither_a_later_error_nor_a_death(log, kind):
    assert explain(log).kind == kind


# Starts of vLLM that fail. The messages are worded as in its source.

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
