"""Makes vLLM start with the same KV pool every time."""

from compile_backends.plugin import Config
from compile_backends.vllm.startup_log import StartUp
from compile_backends.vllm.target import Target

_IGNORES_COMPILING = (0, 36)  # the first release that leaves the compiler's own peak out of its profiling pass


def cold_start_shrinks_pool(target: Target) -> bool:
    """Whether a start that has to compile gets a smaller pool than one that finds its compile cache filled."""
    return target.is_gpu and target.release < _IGNORES_COMPILING


def settled_knobs(target: Target, config: Config, start_up: StartUp) -> Config:
    """The knobs that give every later start of this config the pool that this start had."""
    pool_bytes = start_up.kv_pool_bytes or 0
    if not cold_start_shrinks_pool(target) or config.get("kv_cache_memory_bytes") or pool_bytes <= 0:
        return {}
    return {"kv_cache_memory_bytes": pool_bytes}
