"""How vLLM stores what one layer caches: the format that it picks, and the bytes of an entry or a state."""

from compile_backends.plugin import Config, ModelShape
from compile_backends.vllm.flags import flag_options
from compile_backends.vllm.target import Target
from search_spaces.arithmetic import ceil_div
from search_spaces.memory.layout import Layout
from search_spaces.shapes.quantization import asks_for_fp8_cache
from search_spaces.shapes.shape import KVCache, State

_FP32 = 4
_SCALED_NUMBERS = 128  # in an fp8 entry of sparse attention, this many numbers share an fp32 scale
_ALWAYS_FP32_STATE = ("kimi_linear", "bailing_hybrid")


def compresses_tokens(shape: ModelShape) -> bool:
    """Whether the model merges runs of tokens into one entry, as DeepSeek-V4 does."""
    return any(cache.compression > 1 for cache, _ in shape.distinct_caches)


def has_sparse_latents(shape: ModelShape) -> bool:
    """Whether an indexer picks the latents to attend to, as in DeepSeek-V3.2 and GLM-5."""
    return bool(shape.latent_size) and any(cache.is_index for cache, _ in shape.distinct_caches)


def cache_format(target: Target, config: Config) -> str:
    """A cache that the config does not quantize is left to vLLM, which takes fp8 where the model asks for it."""
    if config["kv_dtype"] not in ("auto", target.activations(config)):
        return str(config["kv_dtype"])
    return "fp8" if picks_fp8_cache(target) else target.activations(config)


def picks_fp8_cache(target: Target) -> bool:
    """Whether a plain `vllm serve` quantizes the KV cache."""
    is_asked = bool(target.subject.model and asks_for_fp8_cache(target.subject.model.config))
    has_no_other = compresses_tokens(target.shape) or (has_sparse_latents(target.shape) and _is_sm12(target))
    return target.is_gpu and (is_asked or has_no_other)


def entry_bytes(target: Target, layout: Layout, cache: KVCache) -> int:
    """Sparse latent attention has fp8 formats of its own, which keep the rotary part of a latent in 16 bits."""
    if not has_sparse_latents(target.shape):
        return layout.entry_bytes(cache)
    if cache.is_index:
        return cache.key_size + _FP32 * ceil_div(cache.key_size, _SCALED_NUMBERS)
    latent, rotary = cache.latent_size or 0, target.fields.size("qk_rope_head_dim", 0)
    if compresses_tokens(target.shape):
        return latent + rotary + 8  # the scales are bytes
    is_packed = layout.cache_format.bits == 8 and (target.compute_capability == 90 or _is_sm12(target))
    return latent + rotary + _FP32 * (latent // _SCALED_NUMBERS) if is_packed else layout.entry_bytes(cache)


def state_bytes(target: Target, layout: Layout, config: Config, state: State) -> int:
    """A convolution keeps all but the newest token of its kernel, and any tokens that were guessed."""
    kept_tokens = state.kernel - 1 + config.get("num_speculative_tokens", 0)
    recurrent = state.recurrent * _recurrent_number_bytes(target, layout, config)
    return ceil_div(recurrent + state.channels * kept_tokens * layout.float_bytes, layout.devices)


def _recurrent_number_bytes(target: Target, layout: Layout, config: Config) -> int:
    fields = target.fields
    flag = flag_options(config).get("mamba-ssm-cache-dtype")
    asked = (flag, fields["mamba_ssm_dtype"], fields["mamba_ssm_cache_dtype"])
    if name := next((each for each in asked if each not in (None, "auto")), None):
        return _FP32 if name == "float32" else 2
    return _FP32 if target.shape.family in _ALWAYS_FP32_STATE else layout.float_bytes


def _is_sm12(target: Target) -> bool:
    return target.compute_capability // 10 == 12
