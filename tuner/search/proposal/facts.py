"""What the backend says about configs, remembered: the sampler asks about hundreds for each proposal."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from search_spaces.knobs import Config, KnobValue
from search_spaces.memory.layout import WEIGHT_FORMATS
from search_spaces.memory.profile import MemoryProfile
from search_spaces.space import Space
from tuner.study.learning import memory_profile
from tuner.study.problem import Problem, build_steps

_REMEMBERED = 50_000
Fact = TypeVar("Fact")

_PROBES = 8  # values of a knob that are asked whether they change the build


# A first guess at a config's speed: the bytes it must move and the arithmetic it must do.

# For devices whose rates are unknown: those of one CPU core. Only their ratio matters.
_BANDWIDTH, _FLOPS = 15e9, 50e9
_HOST_BANDWIDTH = 50e9  # at which the weights that a device does not hold are read


@dataclass(frozen=True)
class PeakSpeed:
    objective: float
    time_to_first_token: float
    time_per_output_token: float


def roofline(problem: Problem, config: Config, profile: MemoryProfile | None) -> PeakSpeed | None:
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
    return PeakSpeed(problem.replicas(config) * tokens / seconds, longest_prefill, longest_step)


class Facts:
    def __init__(self, problem: Problem) -> None:
        self.profile = _remembered(lambda config: memory_profile(problem.backend, config))
        self.need = _remembered(lambda config: profile.total.likely if (profile := self.profile(config)) else 0)
        self.roofline = _remembered(lambda config: roofline(problem, config, self.profile(config)))
        self.entries = _remembered(lambda config: build_of(problem, config))


def _remembered(function: Callable[[Config], Fact]) -> Callable[[Config], Fact]:
    known: dict[Hashable, Fact] = {}

    def recall(config: Config) -> Fact:
        key = (*config.items(), *map(type, config.values()))  # the types tell 1 from true
        if key not in known:
            if len(known) >= _REMEMBERED:
                known.clear()
            known[key] = function(config)
        return known[key]

    return recall


def build_of(problem: Problem, config: Config) -> frozenset[str]:
    return frozenset(build_steps(problem, config))


def parts_built_by(problem: Problem, configs: Sequence[Config]) -> dict[frozenset[str], Space]:
    """For each build that the space holds, the space with the knobs that decide that build fixed."""
    space, parts = problem.space, {}
    for config in configs:
        choice, build = space.choice_like(config), build_of(problem, config)
        if build not in parts and build == build_of(problem, space.complete(choice)):
            dimensions = {name: _free_values(problem, choice, name, build) for name in space.dimensions}
            parts[build] = replace(space, dimensions=dimensions)
    return parts


def _free_values(problem: Problem, choice: Config, name: str, build: frozenset[str]) -> Sequence[KnobValue]:
    """The values of a knob that keep this build. The backend is asked, since a compile-time knob may not change it."""
    values = problem.space.dimensions[name]
    others = (problem.space.complete({**choice, name: value}) for value in values[:: max(1, len(values) // _PROBES)])
    legal = (other for other in others if not problem.backend.why_illegal(other))
    return values if all(build_of(problem, other) == build for other in legal) else [choice[name]]
