"""The peak of the pass that vLLM measures at start-up: its largest step through the model, and then the sampler."""

from compile_backends.plugin import Config
from compile_backends.vllm.memory.cache_format import entry_bytes, has_sparse_latents
from compile_backends.vllm.memory.weights import expert_slices, repacked_bytes
from compile_backends.vllm.target import Target
from search_spaces.arithmetic import ceil_div
from search_spaces.memory.layout import Layout
from search_spaces.shapes.fields import Fields

_FP32 = 4
_TOP_K_ROWS = 132  # the top-k kernel keeps a row of logits for each multiprocessor; this is an H100's count
_HIDDEN_COPIES = 4  # alive during an MLP: the residual, the attention's output, and the MLP's input and output
_LATENT_WORKSPACE_TOKENS = 64 * 1024
_INDEXER_CONTEXTS = 40
_LARGEST_IMAGE_TOKENS = 16 * 1024  # of an encoder that takes images at their own resolution, as Qwen's do

# The first release with each change. The second model runner took over between 0.25 and 0.29.
_COUNTS_GRAPHS = (0, 20)
_SECOND_FOR_DENSE_MODELS = (0, 25)
_COUNTS_GRAPHS_ON_AMD = (0, 26)
_SECOND_FOR_ALL = (0, 29)
_SECOND_PROFILES_SAMPLER = (0, 33)


def has_second_runner(target: Target) -> bool:
    is_dense = not (target.has_experts or target.shape.states)
    return target.is_gpu and target.release >= (_SECOND_FOR_DENSE_MODELS if is_dense else _SECOND_FOR_ALL)


def counts_graphs(target: Target) -> bool:
    """Whether the memory of the graphs is estimated and taken out of the pool. Otherwise it comes on top."""
    if target.family == "amd" and target.release < _COUNTS_GRAPHS_ON_AMD:
        return False
    return target.release >= (_SECOND_FOR_ALL if has_second_runner(target) else _COUNTS_GRAPHS)


def profiles_whole_sampler(target: Target) -> bool:
    """Whether the profiling pass samples with every option on. Otherwise it only computes the logits."""
    return not has_second_runner(target) or target.release >= _SECOND_PROFILES_SAMPLER


def activation_bytes(target: Target, layout: Layout, config: Config) -> int:
    """The encoder, the layers and the sampler run in turn. Workspaces and encoded images outlast the layers."""
    tokens, shape = config["max_num_batched_tokens"], target.shape
    has_encoder = layout.loads_towers and shape.tower_parameters
    encoder_cache = tokens * shape.hidden * layout.float_bytes if has_encoder else 0
    lasting = _expert_workspace(target, layout, config) + _indexer_workspace(target, layout, config) + encoder_cache
    language_model = lasting + max(_layers(target, layout, config), _sampler(target, layout, config))
    return int(max(language_model, _largest_image(target, layout) if has_encoder else 0))


def logits_bytes(target: Target, config: Config) -> int:
    """One fp32 copy of the logits of a full batch. Every device of a tensor-parallel group gathers all of them."""
    return int(min(config["batch_size"], config["max_num_batched_tokens"]) * target.shape.vocabulary * _FP32)


def _sampler(target: Target, layout: Layout, config: Config) -> int:
    """It holds the logits, their fp32 copy, the probabilities and the random draws, beside the last hidden states."""
    fp32_copy, shape = logits_bytes(target, config), target.shape
    logits = fp32_copy * layout.float_bytes // _FP32
    hidden_states = config["max_num_batched_tokens"] * shape.hidden * layout.float_bytes
    if not profiles_whole_sampler(target):
        return int(logits + hidden_states)
    top_k = min(config["batch_size"], _TOP_K_ROWS) * shape.vocabulary * _FP32
    return int(logits + 3 * fp32_copy + top_k + hidden_states)


def _largest_image(target: Target, layout: Layout) -> int:
    """The pixels, the hidden states and the MLP of an encoder with no fixed resolution. Other encoders need little."""
    vision = Fields(target.subject.model.config.get("vision_config") or {} if target.subject.model else {})
    if not (vision["spatial_merge_size"] and vision["temporal_patch_size"]):
        return 0
    patches = _LARGEST_IMAGE_TOKENS * vision.size("spatial_merge_size") ** 2
    pixels = 3 * vision.size("temporal_patch_size") * vision.size("patch_size", 16) ** 2
    hidden = vision.size("embed_dim", 0) or vision.size("hidden_size", 0)
    mlp = 2 * ceil_div(vision.size("intermediate_size", 4 * hidden), layout.devices)
    return patches * (pixels + _HIDDEN_COPIES * hidden + mlp) * layout.float_bytes


def _layers(target: Target, layout: Layout, config: Config) -> int:
    shape, tokens = target.shape, config["max_num_batched_tokens"]
    routed = target.experts_per_token * target.expert_width  # these go through the experts' workspace
    mlp = tokens * (3 if shape.gated else 2) * ceil_div(max(0, shape.feed_forward - routed), layout.devices)
    attention = tokens * (layout.heads + layout.kv_heads) * (shape.key_size + shape.value_size)
    if shape.latent_size:  # the pass also expands as many cached latents as a real prefill may
        cached = min(8 * config["max_model_len"], _LATENT_WORKSPACE_TOKENS)
        attention += cached * layout.heads * (target.fields.size("qk_nope_head_dim", 0) + shape.value_size)
    return int((max(mlp, attention) + _HIDDEN_COPIES * tokens * shape.hidden) * layout.float_bytes)


def _expert_workspace(target: Target, layout: Layout, config: Config) -> int:
    """Two buffers with a row for each token and chosen expert. The MXFP4 kernels use none."""
    if not target.has_experts or repacked_bytes(target, layout):
        return 0
    hidden = target.shape.hidden
    width = ceil_div(target.expert_width, expert_slices(config))
    row = max(width, hidden) + max(2 * width, hidden)
    tokens = config["max_num_batched_tokens"] * layout.data_parallel  # the experts serve the steps of every copy
    return int(tokens * target.experts_per_token * row * layout.float_bytes)


def _indexer_workspace(target: Target, layout: Layout, config: Config) -> int:
    """Sparse latent attention gathers the index keys of many whole contexts into one buffer."""
    if not has_sparse_latents(target.shape):
        return 0
    index = next(cache for cache, _ in target.shape.distinct_caches if cache.is_index)
    return int(_INDEXER_CONTEXTS * config["max_model_len"] // index.compression * entry_bytes(target, layout, index))
