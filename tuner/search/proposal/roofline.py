"""A first guess at a config's speed: the bytes it must move and the arithmetic it must do."""

import math
from dataclasses import dataclass

from search_spaces.knobs import Config
from search_spaces.memory.layout import WEIGHT_FORMATS
from search_spaces.memory.profile import MemoryProfile
from tuner.study.problem import Problem

# For devices whose rates are unknown: those of one CPU core. Only their ratio matters.
_BANDWIDTH, _FLOPS = 15e9, 50e9
_HOST_BANDWIDTH = 50e9  # at which the weights that a device does not hold are read


@dataclass(frozen=True)
class Speed:
    objective: float
    time_to_first_token: float
    time_per_output_token: float


def roofline(problem: Problem, config: Config, profile: MemoryProfile | None) -> Speed | None:
    """What the device's peak rates would allow."""
    if not profile:
        return None
    device, knobs = problem.device, problem.backend.standard_knobs(config)
    bandwidth, flops = _BANDWIDTH, _FLOPS
    if device.bandwidth_bytes_per_second and device.flops:
        bandwidth, flops = device.bandwidth_bytes_per_second, device.flops
    flops *= knobs.get("num_cores", device.cores or 1) / (device.cores or 1)
    batch, weights = knobs.get("batch_size", 1), profile.weights.likely
    # Scales count as parameters, which stands for the work of unpacking.
    parameters = weights * 8 / WEIGHT_FORMATS.get(knobs.get("dtype", ""), WEIGHT_FORMATS["fp16"]).bits
    arithmetic = 2 * parameters * batch / flops  # seconds, for a token of each sequence
    from_host = profile.offloaded_bytes / _HOST_BANDWIDTH
    tokens = seconds = longest_prefill = longest_step = 0.0
    for request in problem.definition.workload.requests:
        chunks = math.ceil(request.input_tokens / (knobs.get("prefill_chunk") or request.input_tokens))
        cache = batch * (request.input_tokens + request.output_tokens / 2) * profile.kv_bytes_per_token
        # Sums, not the larger of the two: kernels rarely hide one wholly behind the other.
        prefill = chunks * (weights / bandwidth + from_host) + request.input_tokens * arithmetic
        step = (weights + cache) / bandwidth + from_host + arithmetic
        seconds += request.weight * (prefill + (request.output_tokens - 1) * step)
        tokens += request.weight * batch * request.output_tokens
        longest_prefill, longest_step = max(longest_prefill, prefill), max(longest_step, step)
    return Speed(problem.replicas(config) * tokens / seconds, longest_prefill, longest_step)
