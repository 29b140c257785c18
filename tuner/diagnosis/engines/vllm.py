"""How vLLM fails, from its V0 engine to 0.36."""

import math

from compile_backends.base.log_figures import quoting, sizes
from compile_backends.base.outcome import Blame, Outcome
from compile_backends.base.signature import Depth, Signature, any_of
from tuner.diagnosis.engine import KnownEngine, Remedy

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

_SMALLER_WEIGHTS = "use a quantized checkpoint, or raise tensor_parallel_size"
_STARTUP_FIGURES = sizes(r"\([\d.]+, SIZE\)", free=r"\(SIZE/", capacity=r"/SIZE\)", unit="G")


def _utilization_that_is_free(report: str) -> str:
    figures = _STARTUP_FIGURES(report)
    share = math.floor(100 * (figures.free_bytes or 0) / (figures.capacity_bytes or math.inf)) / 100
    return f"what is free allows a gpu_memory_utilization of {share} at most" if share >= 0.1 else ""


_SIGNATURES = (
    Signature(
        Outcome.DEVICE_OOM,
        any_of(
            r"larger than the available KV cache memory|To serve at least one request with the model\S* max seq len",
            r"larger than the maximum number of tokens that can be stored in",
        ),
        "one request of the full length does not fit in the KV cache: lower max_model_len, raise "
        f"gpu_memory_utilization, or set kv_cache_dtype to fp8. Failing that, {_SMALLER_WEIGHTS}",
        figures=sizes("SIZE KV cache is needed", free=r"available KV cache memory \(SIZE", lines=3),
        correction=quoting(
            r"(?:stored in\s+KV cache \(|estimated maximum model length is )([1-9]\d*)",
            "set max_model_len to {} or less",
        ),
    ),
    Signature(
        Outcome.DEVICE_OOM,
        any_of(
            r"No available memory for the cache blocks|Cannot auto-fit max_model_len",
            r"exceed the desired GPU memory utilization",
        ),
        "the weights and activations leave nothing for the KV cache: raise gpu_memory_utilization. If it is already "
        f"0.9 or more, lower max_model_len, max_num_batched_tokens or max_num_seqs, {_SMALLER_WEIGHTS}",
    ),
    Signature(
        Outcome.DEVICE_OOM,
        r"exceeds available Mamba cache blocks",
        "each sequence needs a block for its state: lower max_num_seqs, or raise gpu_memory_utilization",
        correction=quoting(r"cache blocks \((\d+)\)", "set max_num_seqs to {} or less"),
    ),
    Signature(
        Outcome.DEVICE_OOM,
        r"(?i:out of memory) (?:occurred when|while) warming up|Failed to load model - not enough GPU memory",
        depth=Depth.SYMPTOM,  # PyTorch's own report has the sizes, if the log includes it
    ),
    Signature(
        Outcome.HOST_OOM,
        any_of(
            r"less than requested memory for kv|leaving none for the KV cache|Too large swap space",
            r"Available memory on node .*less than desired CPU memory utilization",
        ),
        "vLLM asked for more RAM than the host has free: lower kv_cache_memory_bytes, VLLM_CPU_KVCACHE_SPACE or "
        "swap_space. On a CPU, gpu_memory_utilization is the share of RAM, and must also cover the weights",
        figures=sizes(r"memory for kv \(SIZE|space\. SIZE|\([\d.]+, SIZE\)", free=r"node \d+ \(SIZE/", unit="G"),
    ),
    Signature(
        Outcome.DEVICE_BUSY,
        r"Free memory on device .*on startup is less than",
        "another process holds part of the device's memory: end it (`nvidia-smi` shows it), or lower "
        "gpu_memory_utilization",
        figures=_STARTUP_FIGURES,
        correction=_utilization_that_is_free,
    ),
    Signature(
        Outcome.DEVICE_BUSY,
        r"Error in memory profiling\. Initial free memory",
        "another process used the device while vLLM measured its memory: give vLLM the device alone, start servers "
        "one after another, or set kv_cache_memory_bytes to skip the measurement",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"User-specified max_model_len \(\d+\) is greater than",
        "the model was not trained for that length: lower max_model_len, or give it rope scaling in hf_overrides",
        correction=quoting(r"derived max_model_len \(\w+=(\d+)", "set max_model_len to {} or less"),
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"max_num_batched_tokens \(\d+\) (?:is smaller than|must be greater than or equal to) max_",
        "raise max_num_batched_tokens, or lower the other limit that the message names",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"block_size \(\d+\) must be <= max_num_batched_tokens",
        "a step must hold one whole block of a hybrid model's cache: raise max_num_batched_tokens, or turn "
        "enable_prefix_caching off",
        correction=quoting(r"block_size \((\d+)\)", "raise max_num_batched_tokens to {} or more"),
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"No common block size for|share no supported KV cache block size|needs \d+-token kernel blocks",
        "the attention kernels do not take this block_size: leave it to vLLM, or choose another attention_backend",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"attention heads \(\d+\) must be divisible by tensor parallel size",
        "choose a tensor_parallel_size that divides the model's attention heads, or use pipeline_parallel_size",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"Bfloat16 is only supported on GPUs|have bfloat16 accuracy known issue",
        "this GPU cannot compute in bf16: set dtype to float16",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"size is not aligned with the quantized weight shape|is not divisible by (?:weight quantization|min_thread)",
        "the quantized weights cannot be split that many ways: lower tensor_parallel_size, or for a mixture of experts "
        "set enable_expert_parallel",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"Quantization method specified in the model|Unknown quantization method|Cannot find the config file for",
        "leave the quantization option out, so that the checkpoint's own is used; a new method needs a newer release",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"No valid attention backend found|Selected backend \S+ is not valid|Sinks are only supported in FlashAtt"
        r"|No valid (?:CPU )?MLA prefill backend found|Invalid attention backend for",
        "choose another attention_backend (TRITON_ATTN runs on most GPUs), kv_cache_dtype or block_size",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"model's maximum context length is \d+ tokens|is longer than the maximum model length",
        "a request was longer than the context: raise max_model_len, or shorten the prompt or max_tokens",
        Depth.HINT,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Model architectures \[.*\] are not supported for now|has no (?:vLLM|SGL\w+) implementation",
        "this release does not know the model's architecture: upgrade the engine (vLLM or SGLang) and transformers",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"is larger than the number of available GPUs|number of required \w+ exceeds the total number of available",
            r"Cannot provide a placement group|Current node has no GPU available",
            r"local[ _]rank \d+ is out of bounds|--device-ids index \d+ is out of range",
        ),
        "vLLM sees fewer GPUs than it needs: lower tensor_parallel_size or pipeline_parallel_size, or give it more "
        "(CUDA_VISIBLE_DEVICES, Docker's --gpus, the pod's nvidia.com/gpu, the Ray cluster)",
        blame=Blame.DEVICE,
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"Inconsistent GPU visibility env vars",
        "set only one of HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, or give both the same value",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        any_of(
            r"Cannot find any model weights with|Could not detect config format|Failed to load mistral '\S+' config",
            r"Can't load (?:tokenizer|image processor|video processor|feature extractor|processor) for ",
            r"Invalid repository ID or local directory|Error: .*does not appear to have a file named",
            r"LocalEntryNotFoundError: |Error: We couldn't connect to '",
        ),
        "a file of the model is missing: check the model's name, and download all of its files where vLLM runs",
    ),
    Signature(
        Outcome.ENVIRONMENT,
        r"VLLM_PORT '[^']*' appears to be a URI|invalid literal for int\(\) with base 10: 'tcp://",
        "Kubernetes has set VLLM_PORT for a Service named vllm: rename the Service, or set enableServiceLinks to false",
    ),
    Signature(
        Outcome.TIMEOUT,
        r"Timed out waiting for (?:new )?engine",
        "the engine did not start in time, often because the weights load slowly: raise VLLM_ENGINE_READY_TIMEOUT_S",
        Depth.SYMPTOM,
    ),
    Signature(Outcome.TIMEOUT, r"RPC call to \w+ timed out|Engine iteration timed out", depth=Depth.SYMPTOM),
    Signature(Outcome.TIMEOUT, r"No available shared memory broadcast block found", depth=Depth.HINT),
    Signature(
        Outcome.CRASH,
        r"Worker proc \S+ died unexpectedly|Engine core proc \S+ died unexpectedly",
        "a vLLM process died without saying why: see whether `dmesg` or the pod's status shows that RAM ran out, and "
        "run again with VLLM_LOGGING_LEVEL=DEBUG",
        Depth.HINT,
    ),
    Signature(Outcome.CRASH, r"EngineCore encountered a fatal error|Engine background task failed", depth=Depth.HINT),
)

_REMEDIES = (
    Remedy(
        Outcome.DEVICE_OOM,
        "the KV cache left too little room for sampling: lower gpu_memory_utilization (by 0.05, say) or max_num_seqs",
        when=r"warming up (?:the )?(?:sampler|pooler)|in _dummy_sampler_run",
    ),
    Remedy(
        Outcome.DEVICE_OOM,
        f"the weights do not fit, and gpu_memory_utilization does not change that: {_SMALLER_WEIGHTS}, or set "
        "cpu_offload_gb. Check also that no other process holds the device",
        when=r", in (?:create_weights|load_weights|load_model|process_weights_after_loading)$|not enough GPU memory\.",
    ),
    Remedy(
        Outcome.DEVICE_OOM,
        "the CUDA graphs do not fit beside the KV cache: lower gpu_memory_utilization, max_num_seqs or "
        "max_cudagraph_capture_size, or set enforce_eager",
        when=r", in (?:capture_model|_capture_cudagraphs|capture_end)$",
    ),
    Remedy(
        Outcome.DEVICE_OOM,
        "the largest batch does not fit beside the weights: lower max_num_batched_tokens, max_model_len, max_num_seqs "
        f"or limit_mm_per_prompt. Failing that, {_SMALLER_WEIGHTS}",
        when=r", in profile_run$",
    ),
    Remedy(
        Outcome.DEVICE_OOM,
        "lower gpu_memory_utilization to leave room beside the KV cache, or lower max_num_seqs, max_num_batched_tokens "
        f"or max_model_len. If the weights were still loading, {_SMALLER_WEIGHTS}",
    ),
    Remedy(
        Outcome.HOST_OOM,
        "the host's RAM ran out: add RAM or raise the container's memory limit, or lower swap_space, cpu_offload_gb or "
        "mm_processor_cache_gb. On a CPU, lower kv_cache_memory_bytes",
    ),
    Remedy(
        Outcome.COMPILE_ERROR, "set enforce_eager to skip torch.compile, or try another attention_backend or release"
    ),
    Remedy(
        Outcome.CRASH, "probably a bug in vLLM or a kernel: try enforce_eager, another attention_backend or release"
    ),
    Remedy(
        Outcome.TIMEOUT,
        "a worker hung or died: look for its earlier error. With several GPUs, try disable_custom_all_reduce and "
        "NCCL_P2P_DISABLE=1. If the step is only slow, raise VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS "
        "(VLLM_ENGINE_ITERATION_TIMEOUT_S in the V0 engine)",
    ),
)

ENGINE = KnownEngine(
    any_of(
        r"\bvllm[/.](?:v1|engine|worker|model_executor|entrypoints|executor|distributed)\b|\bvllm serve |vLLM API",
        r"\((?:EngineCore|APIServer|VllmWorker|Worker_[TPD]P|RayWorkerWrapper)|gpu_memory_utilization|max_num_seqs",
        r"(?:INFO|ERROR) \d\d-\d\d \d\d:\d\d:\d\d \[?[\w/.]+\.py:\d+\]|not enough GPU memory\.",
        r"shm_broadcast\.py|RPC call to \w+ timed out|Engine iteration timed out",
    ),
    (*KERNELS, *_SIGNATURES, *OTHER_REFUSALS),
    _REMEDIES,
    {
        "batch_size": "max_num_seqs",
        "prefill_chunk": "max_num_batched_tokens",
        "tp_degree": "tensor_parallel_size",
        "kv_dtype": "kv_cache_dtype",
        "attention": "attention_backend",
    },
)
