"""How vLLM stores a model on its fullest device: its weights, and the format and bytes of what one layer caches."""

from dataclasses import replace

from compile_backends.plugin import Config, ModelShape
from compile_backends.vllm.memory.drafter import drafter_of
from compile_backends.vllm.target import Target, flag_options
from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.memory.layout import VOCABULARY_TABLES, Layout
from search_spaces.shapes.quantization import asks_for_fp8_cache
from search_spaces.shapes.shape import KVCache, Role, State

_FP32 = 4
_SCALED_NUMBERS = 128  # in an fp8 entry of sparse attention, this many numbers share an fp32 scale
_ALWAYS_FP32_STATE = ("kimi_linear", "bailing_hybrid")

_MXFP4_HIDDEN_MULTIPLE, _MXFP4_WIDTH_MULTIPLE = 256, 128
_MROPE_POSITIONS = 4  # a model that takes video keeps this many times its positions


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


def layout_of(target: Target, config: Config) -> Layout:
    """One slice of a tensor-parallel group, with all the layers."""
    usual = Layout.usual(target.shape, {**config, "kv_dtype": cache_format(target, config)})
    return replace(
        usual,
        loads_towers=not flag_options(config).get("language-model-only"),
        data_parallel=config.get("data_parallel_size", 1),
    )


def on_a_stage(target: Target, config: Config, size: int) -> int:
    """The share that falls to the fullest stage of a pipeline, of something that grows with the layers."""
    layers = target.shape.layers
    return size * ceil_div(layers, config.get("pipeline_parallel_size", 1)) // layers


def expert_slices(config: Config) -> int:
    """The devices that each hold a slice of one expert."""
    return 1 if config.get("enable_expert_parallel") else int(config["tp_degree"] * config.get("data_parallel_size", 1))


def weight_bytes(target: Target, layout: Layout, config: Config) -> int:
    """A stage of a pipeline holds its share of the layers, and the first and last hold a vocabulary table each."""
    shape, stages = target.shape, config.get("pipeline_parallel_size", 1)
    total = layout.weight_bytes + _mxfp4_padding(target, layout, config) + _absorbed_projections(target, layout)
    if stages > 1:
        table = ceil_div(shape.vocabulary, layout.devices) * shape.hidden * layout.float_bytes
        tables = table * sum(tensor.role in VOCABULARY_TABLES for tensor in shape.tensors)
        towers = layout.tower_bytes // layout.devices if layout.loads_towers else 0
        total = on_a_stage(target, config, total - tables - towers) + table + towers
    return total + _rotary_table(target) * layout.float_bytes + drafter_of(target, layout, config).weight_bytes


def repacked_bytes(target: Target, layout: Layout) -> int:
    """The MXFP4 experts on one device. vLLM loads them, and then copies them into its kernel's layout."""
    shape = target.shape
    if not (shape.quantization and shape.quantization.dtype == "mxfp4"):
        return 0
    experts = (tensor for tensor in shape.tensors if tensor.role == Role.EXPERT)
    return round(sum((tensor.stored_bytes or 0) * tensor.copies for tensor in experts) / layout.expert_devices)


def _mxfp4_padding(target: Target, layout: Layout, config: Config) -> int:
    if not (stored := repacked_bytes(target, layout)):
        return 0
    hidden, width = target.shape.hidden, ceil_div(target.expert_width, expert_slices(config))
    padded = round_up(hidden, _MXFP4_HIDDEN_MULTIPLE) * round_up(width, _MXFP4_WIDTH_MULTIPLE)
    return stored * padded // (hidden * width) - stored


def _absorbed_projections(target: Target, layout: Layout) -> int:
    """Latent attention (MLA) keeps a second copy of the matrix that expands its latents, laid out for decoding."""
    shape, fields = target.shape, target.fields
    if not shape.latent_size:
        return 0
    numbers = fields.size("kv_lora_rank", 0) * layout.heads * (fields.size("qk_nope_head_dim", 0) + shape.value_size)
    return len(shape.kv_caches) * numbers * layout.float_bytes


def _rotary_table(target: Target) -> int:
    """The numbers in the table of cosines and sines. It covers all positions, whatever `max_model_len` is."""
    fields, shape = target.fields, target.shape
    rope = fields["rope_parameters"] or fields["rope_scaling"] or {}
    rope = rope.get("full_attention") or rope
    if not rope and not fields.mention("rope", "rotary"):
        return 0
    positions = target.model_length
    if (rope.get("rope_type") or rope.get("type")) == "linear":
        positions = int(positions * rope.get("factor", 1))
    elif "mrope_section" in rope:
        positions *= _MROPE_POSITIONS
    share = rope.get("partial_rotary_factor") or fields["partial_rotary_factor"] or 1
    return positions * int(fields.size("qk_rope_head_dim", 0) or shape.key_size * share)
