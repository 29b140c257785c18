"""What a config of the IREE backend holds in memory.

The weights and the KV cache are counted from their layouts. On a CPU, the activations come from a replay of the trial's
allocations. On a GPU they are the buffers of the largest calls.
"""

import functools
import statistics
from collections import Counter
from dataclasses import replace

from compile_backends.iree.kernels.cpu.panel_linear import input_row_bytes, workgroup_rows
from compile_backends.iree.memory.buffers import F32_BYTES, Buffers, GpuBuffers, Step
from compile_backends.iree.memory.replay import SLAB_BYTES, AllocationReplay, Batch
from compile_backends.iree.model.plan import ROW_TILE, ModulePlan
from compile_backends.iree.runtime.settings import MOST_SPECULATIVE_ROWS, IreeSettings
from compile_backends.plugin import Allocation, MemoryProfile, Span, Workload
from search_spaces.arithmetic import ceil_div, round_up
from search_spaces.units import MIB

_CPU_RUNTIME = Span(30 * MIB, 37 * MIB, 48 * MIB)  # Python, numpy and IREE after one tiny call, on Linux x86-64
# The driver's context and the module's code. vLLM's logs give 0.51 GiB for a bare CUDA context on an H100; smaller GPUs
# need less. The figures for HIP are assumed.
_GPU_RUNTIME = {"cuda": Span(200 * MIB, 540 * MIB, 1024 * MIB), "hip": Span(200 * MIB, 600 * MIB, 2048 * MIB)}
_QUEUED_COMMANDS = 53 * 1024  # bytes for each command buffer that waits in a queue; measured with tiny calls
_MOST_REPLAYS, _ENOUGH_RACES = 5, 400  # these bound the time, because the sampler asks for hundreds of profiles
_WARM_UP_PROMPT, _WARM_UP_OUTPUT = 8, 2
_ROUNDS = 2  # of a trial's workload; later rounds repeat the places of the second


def memory_profile(plan: ModulePlan, settings: IreeSettings, workload: Workload) -> MemoryProfile:
    """On a CPU this is the whole process. On GPUs it is device 0, which also holds the residual stream and logits."""
    layout, buffers = plan.weights, GpuBuffers(plan) if plan.on_gpu else Buffers(plan)
    devices = 1 if plan.on_gpu else layout.devices
    planes = [plane.size_bytes for plane in plan.cache_planes.values()]
    per_token = layout.model.layers * sum(planes)
    slots = settings.batch_size * round_up(settings.max_context, plan.page_size) + plan.page_size
    largest = _largest_step(settings, workload.hardest.input_tokens)
    logits_rows = largest.tokens if settings.prefill_logits == "all" else settings.batch_size
    allocations = [
        Allocation("logits", buffers.logits_row * round_up(logits_rows, ROW_TILE if plan.on_gpu else 1)),
        Allocation("attention scores", buffers.scores(largest)),
        Allocation("activations of the MLP", largest.tokens * buffers.units_row),
        Allocation("one layer's keys", slots * max(planes)),
        Allocation("embedding", layout.embedding.arrays["words"].size_bytes),
    ]
    if isinstance(buffers, GpuBuffers):
        activations = _gpu_activations(buffers, settings, largest, logits_rows)
    else:
        # The table of rotations, its copy on the device, and numpy's temporaries.
        inputs = Span.exactly(largest.tokens * 3 * layout.model.head_size * F32_BYTES)
        activations = _cpu_activations(buffers, settings, workload, slots * per_token) + inputs
    return MemoryProfile(
        weights=Span.exactly(sum(layout.size_bytes(device) for device in range(devices))),
        kv_cache=Span.exactly(devices * slots * per_token),
        activations=activations,
        runtime=_GPU_RUNTIME[settings.driver] if plan.on_gpu else _cpu_runtime(plan) + _stacks(plan, settings, largest),
        kv_bytes_per_token=devices * per_token,
        largest_allocation=max(allocations, key=lambda allocation: allocation.size_bytes),
    )


def with_speculation(model: MemoryProfile, settings: IreeSettings, draft: MemoryProfile | None) -> MemoryProfile:
    """Each guess needs a row of logits. A draft has a cache and a pool of buffers of its own, in the same process."""
    further_rows = max(MOST_SPECULATIVE_ROWS - settings.batch_size, 0)
    logits = Span.around(further_rows * settings.vocabulary * F32_BYTES, 0, 1)
    if not draft:
        return replace(model, activations=model.activations + logits)
    return replace(
        model,
        weights=model.weights + draft.weights,
        kv_cache=model.kv_cache + draft.kv_cache,
        activations=model.activations + logits + draft.activations,
        kv_bytes_per_token=model.kv_bytes_per_token + draft.kv_bytes_per_token,
    )


def _largest_step(settings: IreeSettings, prompt: int) -> Step:
    """A full batch of the longest chunk, at the end of the longest prompt."""
    chunk = min(prompt, settings.prefill_chunk or prompt)
    return Step(settings.batch_size, round_up(chunk, settings.prompt_multiple), round_up(prompt, settings.page_size))


def _cpu_runtime(plan: ModulePlan) -> Span:
    """A call queues all its command buffers at once. Unrolled layers on one device make only one."""
    devices = plan.weights.devices
    per_layer = 2 * devices + 1 if devices > 1 else 1 if plan.shared_layer else 0
    return _CPU_RUNTIME + Span.around(plan.weights.model.layers * per_layer * _QUEUED_COMMANDS, 0.5, 1.5)


def _stacks(plan: ModulePlan, settings: IreeSettings, step: Step) -> Span:
    """Each thread keeps some rows of a projection's input on its stack."""
    if not plan.vectors:
        return Span.exactly(0)
    most = max(
        min(step.tokens, workgroup_rows(matrix, plan.vectors)) * input_row_bytes(matrix, plan.vectors)
        for matrix in plan.weights.layer_matrices.values()
    )
    threads = sum(int(flag.partition("=")[2]) for flag in settings.runtime_flags if "group_count" in flag)
    return Span.around(threads * most, 0.5, 1.5)


def _cpu_activations(buffers: Buffers, settings: IreeSettings, workload: Workload, cache_bytes: int) -> Span:
    """Where races between threads decide the peak, the likely figure is the median of several replays."""
    caches, peaks, races = settings.devices * cache_bytes, [], 0
    for seed in range(_MOST_REPLAYS):
        replay = AllocationReplay(buffers, settings, cache_bytes, seed)
        for batch in _trial_batches(workload, settings.batch_size):
            replay.generate(batch)
        peaks.append(replay.usage.resident_peak - caches)
        races += replay.races
        if not 0 < races < _ENOUGH_RACES:
            break
    # At best the pool wastes nothing. Where the order of the calls or the frees is open, it may fill one more slab.
    is_open = buffers.plan.shared_layer or settings.devices > 1 or workload.is_served
    high = round(1.05 * max(peaks)) + (min(max(peaks), SLAB_BYTES) if is_open else 0)
    return Span(round(0.9 * (replay.usage.live_peak - caches)), statistics.median_low(peaks), high)


@functools.lru_cache(maxsize=256)
def _trial_batches(workload: Workload, batch_size: int) -> list[Batch]:
    """Follows `harness.measure`: a warm-up, the timed rounds with each kind of batch once, and the hardest batch."""
    hardest = ((workload.hardest.input_tokens, workload.hardest.output_tokens, batch_size),)
    if workload.is_served:  # a server's batches depend on when the requests arrive
        return [hardest] * _ROUNDS
    counted = (Counter((r.input_tokens, r.output_tokens) for r in batch) for batch in workload.batches(batch_size))
    kinds = list(dict.fromkeys(tuple((*shape, count) for shape, count in batch.items()) for batch in counted))
    warm_up = [(min(given, _WARM_UP_PROMPT), min(wanted, _WARM_UP_OUTPUT), count) for given, wanted, count in kinds[0]]
    return [warm_up, *kinds * _ROUNDS, *([] if hardest in kinds else [hardest])]


def _gpu_activations(buffers: GpuBuffers, settings: IreeSettings, step: Step, logits_rows: int) -> Span:
    context = round_up(settings.max_context, settings.page_size)
    buckets = ceil_div(context, max(settings.context_bucket, settings.page_size))
    prefill, logits = buffers.prefill(step), buffers.logits(logits_rows)
    decode = buffers.decode(settings.batch_size, context, buckets)
    live = max(prefill, step.tokens * buffers.hidden_row + logits, decode)
    kept = max(prefill + logits, decode)  # if the driver keeps the scratch buffer of prefill for the next call
    likely = kept if "--hip_async_caching=true" in settings.runtime_flags else live
    # A shared layer's output is freed only when the GPU has finished with it, and HIP allocates ahead of the GPU.
    is_ahead = buffers.plan.shared_layer and settings.driver == "hip"
    outputs = buffers.plan.weights.model.layers * step.tokens * buffers.residual_row if is_ahead else 0
    return Span(round(0.85 * live), likely, round(1.15 * (kept + decode)) + outputs)
