"""How each platform decides the size of the KV pool, once the weights are loaded and the profiling pass has run."""

from dataclasses import dataclass, replace

from compile_backends.plugin import Config, Span
from compile_backends.vllm.memory.weights import (
    entry_bytes,
    expert_slices,
    has_sparse_latents,
    layout_of,
    repacked_bytes,
    weight_bytes,
)
from compile_backends.vllm.target import Target, captures_graphs, devices_of
from search_spaces.arithmetic import ceil_div
from search_spaces.memory.layout import Layout
from search_spaces.memory.profile import overheads
from search_spaces.shapes.fields import Fields
from search_spaces.units import GIB

OVERHEADS = overheads(__package__)
NOTHING = Span.exactly(0)
_PLUGIN = OVERHEADS["plugin_runtime"]
_USUAL_GRAPHS = 51
_SECOND_RUNNERS_GRAPHS = 0.5  # of the first runner's, by start-up logs of 0.29 and later
_WITH_NVLINK = (80, 90, 100)  # compute capabilities
_MARGIN_SHARE = 0.75  # of the profiling pass's peak
# An allowance for the gaps that repacking leaves in PyTorch's allocator, which vLLM's profiling does not count.
_REPACKING_GAPS = 0.2


@dataclass(frozen=True)
class DeviceBudget:
    pool_bytes: int  # negative if the model does not fit
    withheld: Span  # what is neither weights, activations nor pool, up to the study's capacity
    is_fixed: bool = False  # the config sets the size of the pool, which does not shrink to fit
    # How far what vLLM takes after it has sized the pool goes past the capacity; negative if it leaves room.
    overflow: Span = NOTHING


def budget_of(target: Target, config: Config, used: int, activations: int, repacked: int) -> DeviceBudget:
    """`used` is the weights and the activations together. `repacked` is the weights that are copied as they load."""
    if pool := config.get("kv_cache_memory_bytes"):
        runtime = _gpu_runtime(target, config) if target.is_gpu else OVERHEADS["cpu_worker"]
        return DeviceBudget(pool, runtime, is_fixed=True)
    if target.family == "gaudi":
        return _gaudi(target, config, used)
    if target.family == "neuron":
        return _neuron(target, config, used)
    if target.sizes_pool_after_warm_up:
        return _after_warm_up(target, config, used, activations)
    return _before_warm_up(target, config, used, Span(0, 0, round(_REPACKING_GAPS * repacked)))


def utilization_within_limit(target: Target, config: Config) -> float:
    """vLLM's default share of the device, unless that would break the study's memory limit."""
    if target.capacity == target.device.memory_bytes:
        return target.plain_utilization
    allowed, whole = (
        target.capacity - (_on_top(target, config).high if target.is_gpu else 0),
        target.device.memory_bytes,
    )
    if target.family == "gaudi":  # its share is of what the model leaves
        layout = layout_of(target, config)
        held = weight_bytes(target, layout, config) + activation_bytes(target, layout, config) + _PLUGIN.high
        allowed, whole = allowed - held, max(1, whole - held)
    percent = 100 * allowed // whole
    return min(target.plain_utilization, max(1, percent) / 100)


def _before_warm_up(target: Target, config: Config, used: int, gaps: Span) -> DeviceBudget:
    """The pool is what the profiling pass leaves of the share."""
    share, on_top = _share(target, config), _on_top(target, config) + gaps
    inside = _non_torch(target, config) + (_graphs(target, config) if counts_graphs(target) else NOTHING)
    spare = target.capacity - share
    withheld = inside + Span.exactly(max(0, spare))
    return DeviceBudget(share - used - inside.likely, withheld, overflow=on_top + Span.exactly(-spare))


def _after_warm_up(target: Target, config: Config, used: int, activations: int) -> DeviceBudget:
    """The pool is what is really free once the graphs are captured, less a margin, and at most the share."""
    margin = max((3 if target.family == "amd" else 1) * GIB, round(_MARGIN_SHARE * activations))
    usable = min(_share(target, config), target.device.memory_bytes - context_of(target, config).likely - margin)
    inside = _non_torch(target, config) + _graphs(target, config)
    return DeviceBudget(usable - used - inside.likely, inside + Span.exactly(max(0, target.capacity - usable)))


def _gaudi(target: Target, config: Config, used: int) -> DeviceBudget:
    """The share is of what is still free, and graphs take their part of it."""
    free = target.device.memory_bytes - used - _PLUGIN.likely
    for_graphs = 0 if config["enforce_eager"] else config["graph_reserved_mem"]
    return _plugin_budget(target, used, min(free, round(free * config["gpu_memory_utilization"] * (1 - for_graphs))))


def _neuron(target: Target, config: Config, used: int) -> DeviceBudget:
    """The pool is capped at a fraction of the share, because the compiler refuses a larger one."""
    share = _share(target, config)
    return _plugin_budget(target, used, min(share - used - _PLUGIN.likely, round(share * config["kv_cap_fraction"])))


def _plugin_budget(target: Target, used: int, pool: int) -> DeviceBudget:
    spare = target.capacity - used - _PLUGIN.likely - pool
    return DeviceBudget(pool, _PLUGIN + Span.exactly(max(0, spare)), overflow=Span.exactly(-spare))


def context_of(target: Target, config: Config) -> Span:
    """What the driver and the communicators hold before vLLM first looks at a GPU."""
    communicators = 0 if devices_of(config) == 1 else 3 if target.has_experts else 2
    each = OVERHEADS["communicator_over_pcie" if _has_only_pcie(target) else "communicator"]
    return sum([each] * communicators, OVERHEADS["context"])


def _on_top(target: Target, config: Config) -> Span:
    """What a GPU holds beyond vLLM's share."""
    return context_of(target, config) + (NOTHING if counts_graphs(target) else _graphs(target, config))


def _share(target: Target, config: Config) -> int:
    return int(target.device.memory_bytes * config["gpu_memory_utilization"])


def _gpu_runtime(target: Target, config: Config) -> Span:
    return context_of(target, config) + _non_torch(target, config) + _graphs(target, config)


def _non_torch(target: Target, config: Config) -> Span:
    if config["tp_degree"] * config.get("data_parallel_size", 1) == 1:
        return OVERHEADS["non_torch"]
    return OVERHEADS["non_torch_over_pcie" if _has_only_pcie(target) else "non_torch_with_nccl"]


def _has_only_pcie(target: Target) -> bool:
    return target.family == "nvidia" and target.compute_capability not in _WITH_NVLINK


def _graphs(target: Target, config: Config) -> Span:
    if not captures_graphs(config):
        return NOTHING
    usual = min(2 * config["batch_size"], 1024 if target.compute_capability >= 100 else 512)
    largest = config["max_cudagraph_capture_size"] or (1024 if target.shape.family == "gpt_oss" else usual)
    largest = min(largest, config["max_num_batched_tokens"])
    count = 3 + min(largest, 256) // 8 + max(0, largest - 256) // 16  # 1, 2, 4, then steps of 8, from 256 of 16
    layers = target.shape.layers // config["pipeline_parallel_size"]
    graphs = scaled(OVERHEADS["graphs"] + scaled(OVERHEADS["graphs_per_layer"], layers), count / _USUAL_GRAPHS)
    return replace(scaled(graphs, _SECOND_RUNNERS_GRAPHS), high=graphs.high) if has_second_runner(target) else graphs


def scaled(span: Span, factor: float) -> Span:
    return Span(round(span.low * factor), round(span.likely * factor), round(span.high * factor))


# The peak of the pass that vLLM measures at start-up: its largest step through the model, and then the sampler.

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
    rows = config["batch_size"] * (1 + config.get("num_speculative_tokens", 0))  # each guess is checked
    return int(min(rows, config["max_num_batched_tokens"]) * target.shape.vocabulary * _FP32)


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
