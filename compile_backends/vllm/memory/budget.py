"""How each platform decides the size of the KV pool, once the weights are loaded and the profiling pass has run."""

from dataclasses import dataclass, replace

from compile_backends.plugin import Config, Span
from compile_backends.vllm.memory.profiling_pass import activation_bytes, counts_graphs, has_second_runner
from compile_backends.vllm.memory.weights import layout_of, weight_bytes
from compile_backends.vllm.target import Target, captures_graphs, devices_of
from search_spaces.memory.profile import overheads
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
