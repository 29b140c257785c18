"""How SGLang fails. --mem-fraction-static is the share of memory for the weights and the KV pool together."""

from compile_backends.base.log_figures import quoting, sizes
from compile_backends.base.outcome import Outcome
from compile_backends.base.signature import Depth, Signature, any_of
from tuner.diagnosis.engine import KnownEngine, Remedy

_SMALLER_WEIGHTS = "use smaller weights (a quantized checkpoint), or raise --tp-size"
_CAPTURE_FAILED = r"Capture (?:\w+ )?(?i:cuda) graph failed"

_SIGNATURES = (
    Signature(
        Outcome.DEVICE_OOM,
        any_of(
            r"Not enough (?:GPU )?memory.*(?:mem.fraction.static|state cache)|leaves no room for the full KV pool",
            r"leaves? no GPU memory for the KV cache|No prompt fits: max_req_input_len",
        ),
        f"the weights leave no room for the KV pool: raise --mem-fraction-static, {_SMALLER_WEIGHTS}",
    ),
    Signature(
        Outcome.DEVICE_OOM,
        r"(?i:out of memory)\. Try to lower your batch size|alloc_req_slots runs out of memory",
        "the KV pool is full: lower --max-running-requests or --chunked-prefill-size, raise "
        "--schedule-conservativeness, or enlarge the pool with a higher --mem-fraction-static",
    ),
    Signature(
        Outcome.DEVICE_OOM,
        r"(?:Failed to allocate|Buffer overflow when allocating) memory for batch_\w+ with size",
        "FlashInfer's workspace is too small: raise SGLANG_FLASHINFER_WORKSPACE_SIZE (in vLLM, "
        "VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE), or lower prefill_chunk",
        figures=sizes("with size SIZE", free="only SIZE available"),
    ),
    Signature(
        Outcome.HOST_OOM,
        r"Not enough host memory available",
        "the cache in host memory is too large: lower --hicache-ratio or --hicache-size",
        figures=sizes("Requesting SIZE", free="only have SIZE"),
    ),
    Signature(
        Outcome.DEVICE_BUSY,
        r"The memory capacity is unbalanced",
        "another process holds memory on some of the GPUs: end it, or choose free ones with CUDA_VISIBLE_DEVICES or "
        "--base-gpu-id",
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"Error: .*context_length \(\d+\) is greater than the derived",
        "the model was not trained for that length: lower --context-length",
        correction=quoting(r"derived context_length \((\d+)", "set --context-length to {} or less"),
    ),
    Signature(
        Outcome.UNSUPPORTED,
        r"is longer than the model's context length|tokens\) exceeds the maximum allowed length",
        "a request was too long: raise --context-length, raise --mem-fraction-static if the KV pool is the limit, or "
        "set --allow-auto-truncate",
        Depth.HINT,
    ),
    Signature(Outcome.TIMEOUT, r"[Ww]atchdog timeout \(self\.watchdog_timeout", depth=Depth.SYMPTOM),
    Signature(
        Outcome.CRASH,
        r"(?:token_to_kv_pool\w*|req_to_token_pool|pool) memory leak detected",
        "SGLang lost track of its KV pool, which is a bug: upgrade it, or try --disable-radix-cache",
        Depth.SYMPTOM,
    ),
    Signature(
        Outcome.CRASH,
        _CAPTURE_FAILED,
        "capturing CUDA graphs failed: try --disable-cuda-graph, a lower --cuda-graph-max-bs or another "
        "--attention-backend",
        Depth.HINT,
    ),
    Signature(
        Outcome.CRASH,
        r"Scheduler hit an exception",
        "SGLang's scheduler raised an exception, which the last line of the traceback names. If it names no option, "
        "try --disable-cuda-graph, --disable-overlap-schedule or another release",
        Depth.HINT,
    ),
)

_REMEDIES = (
    Remedy(
        Outcome.DEVICE_OOM,
        "the CUDA graphs do not fit beside the KV pool: lower --mem-fraction-static or --cuda-graph-max-bs, or as a "
        "last resort set --disable-cuda-graph",
        when=_CAPTURE_FAILED,
    ),
    Remedy(
        Outcome.DEVICE_OOM,
        f"the weights do not fit, and --mem-fraction-static does not change that: {_SMALLER_WEIGHTS}. Check also that "
        "no other process holds the device",
        when=r", in (?:create_weights|load_weights|load_model|process_weights_after_loading)$",
    ),
    Remedy(
        Outcome.DEVICE_OOM,
        "lower --mem-fraction-static to leave room for activations, or lower --chunked-prefill-size (for prefill) or "
        f"--max-running-requests (for decode). If the weights were still loading, {_SMALLER_WEIGHTS}",
    ),
    Remedy(Outcome.HOST_OOM, "the host's RAM ran out: add RAM, raise the container's limit, or lower --hicache-ratio"),
    Remedy(Outcome.COMPILE_ERROR, "drop --enable-torch-compile, or try another --attention-backend or release"),
    Remedy(Outcome.CRASH, "probably a bug: try --disable-cuda-graph, another --attention-backend or another release"),
    Remedy(
        Outcome.TIMEOUT,
        "a rank hung or was slow: look for an earlier error on another rank, and try --disable-custom-all-reduce. If "
        "kernels were still compiling or weights loading, raise --watchdog-timeout or --dist-timeout",
    ),
)

ENGINE = KnownEngine(
    any_of(
        r"\bsglang[/.](?:srt|launch_server)|\bsglang serve |mem.fraction.static|Scheduler hit an exception",
        rf"\d [DTP]P\d+(?: EP\d+)?\] |self\.watchdog_timeout|{_CAPTURE_FAILED}",
    ),
    _SIGNATURES,
    _REMEDIES,
    {
        "batch_size": "--max-running-requests",
        "prefill_chunk": "--chunked-prefill-size",
        "tp_degree": "--tp-size",
        "dtype": "--dtype",
        "kv_dtype": "--kv-cache-dtype",
        "attention": "--attention-backend",
    },
)
