"""Which of a config's settings make vLLM compute with less precision than the checkpoint has."""

from compile_backends.plugin import Config
from compile_backends.vllm.memory.cache_format import picks_fp8_cache
from compile_backends.vllm.target import Target
from search_spaces.knobs import as_text, is_flag, names_quantized_format

_CHOOSES_FORMATS = ("quantization", "dtype", "additional-config", "attention-config")  # parts of options' names
_FORMAT_KNOBS = ("dtype", "kv_dtype")


def lossy_settings(target: Target, config: Config) -> list[str]:
    return [name for name, value in config.items() if value is not None and _is_lossy(target, name, as_text(value))]


def _is_lossy(target: Target, name: str, value: str) -> bool:
    option = name.lstrip("-").replace("_", "-")
    if (name, value) == ("kv_dtype", "fp8") and picks_fp8_cache(target):  # it is the checkpoint's own format
        return False
    if not is_flag(name):
        is_format = name in _FORMAT_KNOBS or (name.isupper() and "/" not in value)  # a variable, unless it is a path
        return is_format and names_quantized_format(value)
    if option.startswith("quantization"):  # for a quantized checkpoint, this only chooses the kernels that read it
        return not target.shape.quantization and value.lower() != "none"
    if option == "kv-cache-dtype":
        return value not in ("auto", "bfloat16", "float16")
    # Other options may name a format without choosing it, as in `--served-model-name llama-fp8`.
    return any(part in option for part in _CHOOSES_FORMATS) and names_quantized_format(value)
