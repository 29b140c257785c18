"""The default of `max_model_len`: the model's own context where that fits, and else as much of it as fits."""

from collections.abc import Callable

from compile_backends.plugin import Config, Span
from compile_backends.vllm.memory.paging import longest_request_bytes
from compile_backends.vllm.memory.profile import peak_for_one_request
from compile_backends.vllm.model_length import plain_length
from compile_backends.vllm.target import Target, devices_of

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
