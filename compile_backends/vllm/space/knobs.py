"""vLLM's knobs. One that means the same on other backends has the shared name, and vLLM's own as an alias."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from compile_backends.plugin import Config, Knob, Space, Span, shared_knob
from compile_backends.vllm.memory.budget import utilization_within_limit
from compile_backends.vllm.memory.paging import longest_request_bytes, plain_block_size, plain_prefix_caching
from compile_backends.vllm.memory.profile import cpu_pool_bytes, peak_for_one_request
from compile_backends.vllm.space.speculation import speculation_knobs
from compile_backends.vllm.target import FLOATS, Target, captures_graphs, devices_of, plain_length
from search_spaces.knobs import KnobValue
from search_spaces.units import GIB, parse_size, parse_whole

SWITCH = (False, True)
GRAPH_RESERVED_MEM, KV_CAP_FRACTION = 0.1, 0.3  # the defaults of the Gaudi and Neuron plugins


def vllm_knobs(target: Target) -> list[Knob]:
    def length(chosen: Config) -> int:
        return default_length(target.loading(chosen), chosen, Space(knobs, {}).complete)

    platform_knobs = {"gaudi": _gaudi, "neuron": _neuron, "qaic": _qaic}.get(target.family, _in_tree)
    knobs = [
        *_formats(target),
        *_parallelism(target),
        *_scheduler(target, length),
        *speculation_knobs(target),
        *platform_knobs(target),
    ]
    if target.family != "qaic":  # its plugin keeps one whole context for each sequence, and reuses no prefix
        knobs += _cache(target)
    return knobs


def _formats(target: Target) -> list[Knob]:
    platform = target.platform
    weights = (*target.floats, *(() if target.shape.quantization else platform.weight_formats))
    ours = {theirs: name for name, theirs in platform.cache_formats.items()} | {"fp8_e4m3": "fp8"}
    activations = Knob(
        "activation_dtype",
        "the format of the activations beside quantized weights",
        lambda config: config["dtype"] if config["dtype"] in FLOATS else target.plain_dtype,
        target.floats,
        active=lambda config: config["dtype"] not in FLOATS,
    )
    return [
        shared_knob("checkpoint"),
        shared_knob(
            "dtype",
            default=lambda config: target.loading(config).plain_dtype,
            active=lambda config: not (config.get("checkpoint") and target.loading(config).shape.quantization),
            choices=weights,
            aliases=("quantization",),
            convert=_respelling({"auto": target.plain_dtype, "fp8_per_tensor": "fp8", "inc": "fp8"}),
        ),
        *([activations] if target.is_gpu and weights != target.floats else []),
        shared_knob(
            "kv_dtype",
            default=target.activations,
            choices=(*target.floats, *platform.cache_formats, "auto"),
            aliases=("kv_cache_dtype",),
            convert=_respelling(ours),
        ),
    ]


def _parallelism(target: Target) -> list[Knob]:
    knobs = [shared_knob("tp_degree", aliases=("tensor_parallel_size",))]
    if target.family not in ("neuron", "qaic"):
        knobs.append(Knob("pipeline_parallel_size", "groups of devices that each hold some layers", 1, minimum=1))
    if target.is_gpu and target.has_experts:  # without experts, the groups would be separate replicas
        about = "groups of devices that each take their own requests, and share the experts"
        knobs.append(Knob("data_parallel_size", about, 1, minimum=1))
    if target.family != "qaic":
        about = "give each device whole experts, and not a slice of every expert"

        def are_experts_split(config: Config) -> bool:
            return target.has_experts and bool(config["tp_degree"] * config.get("data_parallel_size", 1) > 1)

        knobs.append(Knob("enable_expert_parallel", about, False, SWITCH, active=are_experts_split))
    return knobs


def _scheduler(target: Target, length: Callable[[Config], int]) -> list[Knob]:
    context = target.subject.workload.context
    knobs = [
        Knob(
            "max_model_len",
            "tokens in the longest request accepted",
            length,
            minimum=1,
            savings=(*(usual for usual in (131_072, 32_768, 8192) if usual > context), context),
            former_defaults=(context,),
        ),
        shared_knob("batch_size", default=target.plain_batch_size, aliases=("max_num_seqs",)),
        Knob("enable_chunked_prefill", "split a long prompt over several steps", True, SWITCH, compile_time=False),
        Knob(
            "max_num_batched_tokens",
            "tokens in one step, of all sequences",
            target.plain_batched_tokens,
            minimum=1,
            savings=(2048, 512),
        ),
    ]
    if target.family not in ("neuron", "qaic"):
        about = "prompt tokens of one sequence in one step; 0 means no limit"
        knobs.append(Knob("long_prefill_token_threshold", about, 0, minimum=0, compile_time=False))
    return knobs


def _cache(target: Target) -> list[Knob]:
    about = "reuse the KV cache of a prefix seen before"
    blocks = [
        shared_knob("block_seq_stride", default=plain_block_size(target), aliases=("block_size",)),
        Knob("enable_prefix_caching", about, plain_prefix_caching(target), SWITCH, compile_time=False),
    ]
    size = Knob("kv_cache_memory_bytes", "the size of the KV pool on a device", None, compile_time=False, convert=_size)
    if target.device.is_cpu:
        return [
            *blocks,
            replace(size, default=lambda config: cpu_pool_bytes(target.loading(config), config), convert=_given_size),
        ]
    share = Knob(
        "gpu_memory_utilization",
        "the share of the device's memory that vLLM fills",
        lambda config: utilization_within_limit(target.loading(config), config),
        compile_time=target.family == "neuron",  # there, the size of the cache is compiled in
        active=lambda config: not config.get("kv_cache_memory_bytes"),
        convert=_share,
        savings=(0.95, 0.9, 0.85, 0.8),  # more enlarges the pool, and less leaves room for what comes on top of it
    )
    offloading = Knob(
        "kv_offloading_size",
        "GiB of the host's memory that keep prefixes which the pool has evicted",
        None,
        compile_time=False,
        active=lambda config: bool(config["enable_prefix_caching"]),
        convert=_gibibytes,
    )
    return [*blocks, size, share, offloading] if target.is_gpu else [*blocks, share]


def _in_tree(target: Target) -> list[Knob]:
    about = "0: no compiling and no graphs; 1: compile, and graphs between attention layers; 2: also whole graphs"
    knobs = [
        Knob("enforce_eager", "neither compile nor capture graphs", False, SWITCH),
        Knob("optimization_level", about, 2, (0, 1, 2, 3), active=lambda config: not config["enforce_eager"]),
    ]
    if not target.is_gpu:
        return knobs
    return [
        *knobs,
        Knob(
            "max_cudagraph_capture_size",
            "tokens in the largest step that gets a graph; null leaves it to vLLM",
            None,
            active=captures_graphs,
            convert=_count,
        ),
        Knob("attention_backend", "the attention kernels; null leaves it to vLLM", None, convert=_capitals),
        Knob("async_scheduling", "plan the next step while the device works", True, SWITCH, compile_time=False),
    ]


def _gaudi(_: Target) -> list[Knob]:
    return [
        Knob("enforce_eager", "neither compile nor capture graphs", False, SWITCH),
        Knob("bucketing_strategy", "how the shapes that are warmed up are spaced", "exp", ("exp", "lin", "pad")),
        Knob(
            "graph_reserved_mem",
            "the share of the usable memory that is kept for graphs",
            GRAPH_RESERVED_MEM,
            compile_time=False,
            active=lambda config: not config["enforce_eager"],
            convert=_share,
        ),
    ]


def _neuron(_: Target) -> list[Knob]:
    sizes, lengths = ("powers_of_two", "largest"), ("largest", "powers_of_two")
    return [
        Knob("optimization_level", "the Neuron compiler's level", 1, (1, 2, 3)),
        Knob("num_seqs_buckets", "the batch sizes that decoding is compiled for", sizes[0], sizes),
        Knob("num_batched_tokens_buckets", "the token counts that prefill is compiled for", sizes[0], sizes),
        Knob("decode_context_length_buckets", "the context lengths that decoding is compiled for", lengths[0], lengths),
        Knob("kv_cap_fraction", "the KV cache's largest share of vLLM's memory", KV_CAP_FRACTION, convert=_share),
    ]


def _qaic(target: Target) -> list[Knob]:
    return [
        shared_knob("num_cores", default=min(16, target.device.cores or 16)),
        shared_knob(
            "prefill_chunk",
            help="prompt tokens of one sequence in one call",
            default=lambda config: min(128, config["max_model_len"]),
            minimum=1,
            aliases=("prefill_seq_len",),
        ),
        Knob("mos", "the most cores that one weight matrix is split over; null leaves it open", None, convert=_count),
        Knob("aic_enable_depth_first", "compile the graph depth first", True, SWITCH),
    ]


def _respelling(ours: dict[str, Any]) -> Callable[[KnobValue], KnobValue]:
    return lambda given: ours.get(str(given).strip().lower(), given)


def _share(given: KnobValue) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(str(given))) <= 1:
            return share
    raise ValueError(f"must be a number above 0 and at most 1, such as 0.9, not {given!r}")


def _count(given: KnobValue) -> int | None:
    if given is not None and parse_whole(given) < 1:
        raise ValueError(f"must be at least 1, or null, not {given}")
    return None if given is None else parse_whole(given)


def _size(given: KnobValue) -> int | None:
    return parse_size(given) if isinstance(given, str) and not given.isdigit() else _count(given)


def _gibibytes(given: KnobValue) -> float | None:
    if isinstance(given, bool) or (isinstance(given, int | float) and given < 0):
        raise ValueError(f"must be a number of GiB, a size such as 64GiB, or null, not {given}")
    if isinstance(given, str):
        return (float(given) if given.replace(".", "", 1).isdigit() else parse_size(given) / GIB) or None
    return given or None


def _given_size(given: KnobValue) -> int | None:
    if given is None:
        raise ValueError("needs a size on a CPU, where vLLM would otherwise take nearly all of the host's memory")
    return _size(given)


def _capitals(given: KnobValue) -> str | None:
    return None if given is None or str(given).lower() == "auto" else str(given).upper()


# The default of `max_model_len`: the model's own context where that fits, and else as much of it as fits.

_COMPILE_THE_LENGTH = ("neuron", "qaic")  # their programs grow with `max_model_len`, whatever the requests
_STEP = 256  # a shortened context is a multiple of this
_HOST_SHARE = 0.8  # a CPU's memory is not vLLM's alone


def default_length(target: Target, chosen: Config, complete: Callable[[Config], Config]) -> int:
    """`chosen` has the knobs that are set, and `complete` adds the defaults of the others."""
    own, needed = plain_length(target, chosen), target.subject.workload.context
    if needed >= own or _is_asked_for(target) or target.family in _COMPILE_THE_LENGTH:
        return needed

    def excess(length: int) -> Span:
        return _excess(target, {**chosen, "max_model_len": length}, complete)

    if (at_own := excess(own)).high <= 0:
        return own
    if (at_needed := excess(needed)).low > 0:  # no context would help
        return own

    def over(span: Span) -> int:
        """Where not even the workload is sure to fit, the context may take half of the likely room."""
        return span.high if at_needed.high < 0 else span.likely - min(0, at_needed.likely) // 2

    length = own
    room = -over(at_needed)
    lacking = over(at_own)
    while lacking > 0 and length > needed:  # memory grows almost in proportion, so a few steps do
        length = (needed + (length - needed) * max(0, room) // (max(0, room) + lacking)) // _STEP * _STEP
        lacking = over(excess(max(length, needed)))
    return max(length, needed)


def _excess(target: Target, chosen: Config, complete: Callable[[Config], Config]) -> Span:
    """The bytes by which a config is too big. Negative if there is room."""
    if pool := chosen.get("kv_cache_memory_bytes"):
        return Span.exactly(longest_request_bytes(target, complete(chosen)) - pool + 1)  # vLLM keeps a block back
    if not target.device.is_cpu:
        return peak_for_one_request(target, complete(chosen)) + Span.exactly(-target.capacity)
    config = complete({**chosen, "kv_cache_memory_bytes": 1})
    pools = longest_request_bytes(target, config) * devices_of(config)
    return peak_for_one_request(target, config) + Span.exactly(pools - round(_HOST_SHARE * target.capacity))


def shortened_context(target: Target, config: Config) -> str | None:
    own, length = plain_length(target, config), config["max_model_len"]
    if length >= own:
        return None
    if _is_asked_for(target):
        default = "the workload's max_context"
    elif target.family in _COMPILE_THE_LENGTH:
        default = "the workload's, since this device compiles for one length; max_context raises it"
    else:
        default = "the most that is predicted to fit in memory"
    return (
        f"The context is {length:,} of the model's {own:,} tokens, and vLLM refuses a longer request."
        f" Unless max_model_len is set, it is {default}."
    )


def _is_asked_for(target: Target) -> bool:
    """A trace sets `max_context` to its longest request, which nobody asked for."""
    workload = target.subject.workload
    longest = max(request.tokens for request in workload.requests)
    return bool(workload.max_context) and not (workload.trace and workload.max_context == longest)
