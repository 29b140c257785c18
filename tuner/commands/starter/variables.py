"""Which of a command's variables go into a study. Only those known to matter do: any other may be a key."""

import re

from search_spaces.privacy.keys import looks_secret

_OF_AN_ENGINE = re.compile(
    r"(VLLM|SGLANG|SGL|LLAMA_ARG|GGML|LMCACHE|FLASHINFER|FLASH_ATTENTION|TRITON|DG|PYTORCH|TORCH|TORCHINDUCTOR|TORCHDYNAMO"
    r"|CUDA|CUBLAS|CUDNN|NCCL|NVSHMEM|UCX|HIP|HSA|ROCM|ROCBLAS|HIPBLASLT|RCCL|AITER|MIOPEN|GPU|AMDGCN|CCL|SYCL|ZE|ONEDNN"
    r"|PT_HPU|HABANA|NEURON|QAIC|OMP|MKL|KMP|GOMP|OPENBLAS|SAFETENSORS|TOKENIZERS|RAYON)_\w+|QUANT_CONFIG"
)
_OF_THE_MACHINE = re.compile(
    r"\w+_(VISIBLE_\w+|AFFINITY_MASK|PORT|HOST|IP|IFNAME|HCA|ORDINAL|DEVICE_ORDER|CACHE_ROOT|CACHE_DIR|RANK\w*)"
    r"|VLLM_DP_\w+|VLLM_(NO_USAGE_STATS|DO_NOT_TRACK)"
)
_LOGS = re.compile(r"\w+_(LOG|LOGS|LOGGING|DEBUG|TRACE|VERBOSE|VERBOSITY|DUMP|DEV_MODE)(_\w+)?")
_OF_A_KEY = re.compile(r"\w+_(KEYS?|TOKEN|SECRET|PASSWORD|PIN|AUTH)")
_NUMBER_OR_SWITCH = re.compile(r"(-?\d{1,12}(\.\d+){0,2}|true|false|on|off|auto|none|)", re.IGNORECASE)
_TAKES_TEXT = re.compile(
    r"\w+_(BACKEND|METHOD|MODE|STRATEGY|POLICY|ALGO|PROTO|LEVEL|PRECISION|DTYPE|TYPE(_[KV])?|QUANTIZATION|LAYOUT|SERDE"
    r"|CONF|CONFIG|CONFIG_(FILE|FOLDER)|FLAGS|PLUGINS|KERNELS|PARTITION|BIND|AFFINITY|PLACES|ARCH|ARCH_LIST|DEVICE|TLS"
    r"|TRANSPORT|EXCHANGE|LOCAL_DISK|MODEL|HF_REPO|HF_FILE|TENSOR_SPLIT)"
)


def matters(name: str, value: str) -> bool:
    if not _OF_AN_ENGINE.fullmatch(name) or looks_secret(name, value):
        return False
    if any(pattern.fullmatch(name) for pattern in (_OF_THE_MACHINE, _LOGS, _OF_A_KEY)):
        return False
    return bool(_NUMBER_OR_SWITCH.fullmatch(value) or _TAKES_TEXT.fullmatch(name) or value.startswith("$"))
