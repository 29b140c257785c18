"""The memory profile of an engine that fills its device whatever the batch.

The profile's total is not what vLLM takes, which is always nearly everything. It is the least that the device could
have for this config to start: the weights, the profiling pass, what vLLM withholds from the pool, and the smallest
pool that vLLM accepts. That holds one request of `max_model_len`, and for a hybrid one block for each sequence.
"""

from dataclasses import replace

from compile_backends.plugin import Allocation, Config, MemoryProfile, Span
from compile_backends.vllm.memory.budget import (
    OVERHEADS,
    DeviceBudget,
    activation_bytes,
    budget_of,
    logits_bytes,
    scaled,
)
from compile_backends.vllm.memory.drafter import drafter_of
from compile_backends.vllm.memory.paging import (
    batch_state_bytes,
    logged_tokens_per_block,
    longest_request_bytes,
    paging_of,
)
from compile_backends.vllm.memory.weights import (
    entry_bytes,
    layout_of,
    on_a_stage,
    picks_fp8_cache,
    repacked_bytes,
    weight_bytes,
)
from compile_backends.vllm.startup_log import cold_start_shrinks_pool
from compile_backends.vllm.target import Target, captures_graphs, devices_of, flag_options, offloaded_cache_bytes
from search_spaces.arithmetic import round_up
from search_spaces.memory.decoder import Prefill, decoder_profile
from search_spaces.memory.layout import Layout
from search_spaces.memory.profile import KVPool
from search_spaces.units import GIB, MIB, format_size

_WEIGHTS_RANGE = (0.995, 1.01)
_DRAFTER_RANGE = (-0.1, 0, 1)  # on top of its weights: it may be left unquantized, or load tables of its own
# Only vLLM's own GPU worker has been compared with logs.
_GPU_PASS_RANGE, _OTHER_PASS_RANGE = (0.6, 1.25), (0.1, 2)
_SMALLEST_NEURON_POOL = GIB
_CPU_POOL_STEP = 64 * MIB
_SHRINK_WEIGHTS = ("quantization", "quantization-config", "cpu-offload-gb", "offload-group-size")
_SHRINK_THE_CACHE = ("kv-cache-dtype", "decode-context-parallel-size")


def memory_profile(target: Target, config: Config) -> MemoryProfile:
    return _profile(target, config, smallest_pool_bytes(target, config))


def peak_for_one_request(target: Target, config: Config) -> Span:
    """The peak that `max_model_len` alone calls for. A shorter context is no cure for a hybrid's batch of states."""
    return _profile(target, config, longest_request_bytes(target, config)).total


def smallest_pool_bytes(target: Target, config: Config) -> int:
    return max(longest_request_bytes(target, config), batch_state_bytes(target, config))


def _profile(target: Target, config: Config, smallest_pool: int) -> MemoryProfile:
    layout = layout_of(target, config)
    weights = Span.around(weight_bytes(target, layout, config), *_WEIGHTS_RANGE)
    drafter = drafter_of(target, layout, config)
    weights += Span(*(round(share * drafter.weight_bytes) for share in _DRAFTER_RANGE))
    drafted_bytes = sum(entry_bytes(target, layout, cache) // cache.compression for cache in drafter.caches)
    activations = _activations(target, layout, config)
    if target.family == "qaic":  # the program is compiled with a whole context for each sequence
        pool = config["batch_size"] * layout.cache_bytes(1, config["max_model_len"])
        budget = DeviceBudget(pool, OVERHEADS["plugin_runtime"], is_fixed=True)
    else:
        used = weights.likely + activations.likely
        budget = budget_of(target, config, used, activations.likely, repacked_bytes(target, layout))
    kv_cache, runtime = _cache_to_start(target, budget, smallest_pool), budget.withheld
    if target.device.is_cpu:  # every worker is on the one host
        weights, kv_cache, activations = (scaled(each, devices_of(config)) for each in (weights, kv_cache, activations))
        runtime = scaled(runtime, devices_of(config)) + OVERHEADS["cpu_server"]
    prefill = Prefill(layout, batch=1, tokens=1, attended=1, stores_scores=False, all_logits=False)
    profile = decoder_profile(prefill, 1, weights=weights, kv_cache=kv_cache, activations=activations, runtime=runtime)
    logits = Allocation("logits", logits_bytes(target, config))
    return replace(
        profile,
        kv_bytes_per_token=on_a_stage(target, config, layout.kv_bytes_per_token + drafted_bytes),
        largest_allocation=max(profile.largest_allocation, logits, key=lambda allocation: allocation.size_bytes),
        notes=(*_notes(target, config, budget), *profile.notes),
        kv_pool=_pool(target, config, budget),
        host_cache_bytes=offloaded_cache_bytes(config),
    )


def cpu_pool_bytes(target: Target, config: Config) -> int:
    """Room for a full batch of the workload's longest requests, as far as the memory goes."""
    paging = paging_of(target, config)
    spare_block = paging.block_bytes  # vLLM never hands out its first block
    least = longest_request_bytes(target, config) + spare_block
    wanted = config["batch_size"] * paging.request_bytes(target.subject.workload.context) + spare_block
    room = target.capacity - memory_profile(target, {**config, "kv_cache_memory_bytes": 1}).total.high
    most = room // devices_of(config) // _CPU_POOL_STEP * _CPU_POOL_STEP
    return max(round_up(least, _CPU_POOL_STEP), min(round_up(wanted, _CPU_POOL_STEP), most))


def _activations(target: Target, layout: Layout, config: Config) -> Span:
    if target.is_gpu:
        warm = Span.around(activation_bytes(target, layout, config), *_GPU_PASS_RANGE) + OVERHEADS["pass_buffers"]
        may_be_cold = cold_start_shrinks_pool(target) and captures_graphs(config)
        return warm + OVERHEADS["cold_compile"] if may_be_cold and not config.get("kv_cache_memory_bytes") else warm
    if target.family in ("neuron", "qaic"):  # they sample on the host, and Qualcomm's takes one chunk at a time
        config = {**config, "batch_size": 1}
        config["max_num_batched_tokens"] = config.get("prefill_chunk", config["max_num_batched_tokens"])
    return Span.around(activation_bytes(target, layout, config), *_OTHER_PASS_RANGE)


def _cache_to_start(target: Target, budget: DeviceBudget, smallest_pool: int) -> Span:
    if budget.is_fixed:
        return Span.exactly(budget.pool_bytes)
    needed = max(smallest_pool, _SMALLEST_NEURON_POOL if target.family == "neuron" else 0)
    # The pool does not give way to what comes after it. Where that overflows, the whole pool counts.
    ends = (budget.overflow.low, budget.overflow.likely, budget.overflow.high)
    return Span(*(max(needed, budget.pool_bytes) + excess if excess > 0 else needed for excess in ends))


def _pool(target: Target, config: Config, budget: DeviceBudget) -> KVPool:
    paging = paging_of(target, config)
    return KVPool(
        size_bytes=max(0, budget.pool_bytes),
        block_bytes=paging.block_bytes,
        tokens_per_block=logged_tokens_per_block(target, config, paging),
        request_bytes=paging.request_bytes(target.subject.workload.context),
        is_fixed=budget.is_fixed,
    )


def _notes(target: Target, config: Config, budget: DeviceBudget) -> list[str]:
    notes = ["vLLM keeps this model's KV cache in fp8 by default."] if picks_fp8_cache(target) else []
    if offloaded := offloaded_cache_bytes(config):
        notes.append(f"The offloaded KV cache takes another {format_size(offloaded)}, of the host's memory.")
    if budget.is_fixed:
        return notes
    cache = f"one request of max_model_len ({config['max_model_len']:,} tokens)"
    if batch_state_bytes(target, config) > longest_request_bytes(target, config):
        cache = f"one block for the state of each of {config['batch_size']:,} sequences"
    notes.append(
        "vLLM gives the KV pool all the memory that is left, so the peak is the least that it needs to start: the KV"
        f" cache is {cache}, and the runtime includes what vLLM withholds from the pool."
    )
    if target.is_gpu and budget.overflow.high > 0:
        notes.append(
            "Once the pool is allocated, vLLM captures graphs and warms up its sampler again, with"
            f" {config['batch_size']:,} sequences. That may need {format_size(budget.overflow.high)} more than"
            " gpu_memory_utilization leaves free; lower it."
        )
    return notes


def allowing_for_flags(target: Target, config: Config, profile: MemoryProfile) -> MemoryProfile:
    """Takes away the lower bound of each part that a flag may shrink, so that the config is not screened out."""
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
