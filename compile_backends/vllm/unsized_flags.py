"""Flags that save memory in ways that the prediction does not know. They must not get a config screened out."""

from dataclasses import replace

from compile_backends.plugin import Config, MemoryProfile
from compile_backends.vllm.flags import flag_options
from compile_backends.vllm.target import Target

_SHRINK_WEIGHTS = ("quantization", "quantization-config", "cpu-offload-gb", "offload-group-size")
_SHRINK_THE_CACHE = ("kv-cache-dtype", "decode-context-parallel-size")


def allowing_for_flags(target: Target, config: Config, profile: MemoryProfile) -> MemoryProfile:
    """Takes away the lower bound of each part that a flag may shrink."""
    sized = {
        "quantization": target.shape.quantization or config["dtype"] == "fp8",
        "kv-cache-dtype": config["kv_dtype"] == "fp8",
    }
    flags = [name for name, value in flag_options(config).items() if value not in (0, 1) and not sized.get(name)]
    if weights := [name for name in flags if name in _SHRINK_WEIGHTS]:
        profile = replace(profile, weights=replace(profile.weights, low=0))
    if cache := [name for name in flags if name in _SHRINK_THE_CACHE]:
        profile = replace(profile, kv_cache=replace(profile.kv_cache, low=0))
    notes = [f"What --{name} saves is not predicted, so the peak may be far lower." for name in (*weights, *cache)]
    return replace(profile, notes=(*notes, *profile.notes))
