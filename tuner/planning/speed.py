"""A config's predicted speed, with its range."""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import resources

import numpy as np
import yaml

from compile_backends.base.interface import Planner
from search_spaces.devices import Device
from search_spaces.knobs import Config
from search_spaces.workload import RequestLengths
from tuner.fleet.demand import Demand
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import simulate
from tuner.planning.step_time import Costs, mean_context, predict_step
from tuner.planning.what_if import FitVerdict, pool_of

MOST_CLIENTS = 10_000
TURNS = 10  # the requests of each client in a closed loop
WIDER_RANGES = "Recent public measurements cover only NVIDIA's A100 to B200, so other devices' ranges are wider."
_LENGTH_SPREAD = 0.1  # with equal lengths, the clients would stay in step as no real ones do
# The fit is to NVIDIA's data-centre cards. On other architectures, this many times its step times are plausible.
# AMD's figure is how far MI300X was behind NVIDIA, for its peak rates, with the engines of 2024. The rest is judgement.
_DOUBTS = {r"sm_(80|90|10\d)": 1.0, r"sm_": 1.3, r"gaudi": 1.5, r"gfx9": 2.5}


@dataclass(frozen=True)
class Fitted:
    """The content of speed.yaml, which `benchmarks.prediction` writes."""

    costs: Costs
    ranges: Mapping[str, tuple[float, float]]  # for each figure, its low and high end as multiples of the likely one

    @staticmethod
    @functools.cache
    def shipped() -> "Fitted":
        content = yaml.safe_load(resources.files(__package__).joinpath("speed.yaml").read_text())
        return Fitted(Costs(**content["costs"]), content["ranges"])


@dataclass(frozen=True)
class Range:
    low: float
    likely: float
    high: float


@dataclass(frozen=True)
class Speed:
    """Of one replica: seconds, and generated tokens a second."""

    time_per_output_token: Range | None  # None if every reply has one token
    time_to_first_token: Range
    throughput: Range


@dataclass(frozen=True)
class Prediction:
    replica: Replica  # at its likely speed
    request: RequestLengths  # a typical one
    doubt: float  # above 1 if no recent measurements cover the device
    fitted: Fitted

    @staticmethod
    def of(
        planner: Planner, verdict: FitVerdict, request: RequestLengths, fitted: Fitted | None = None
    ) -> "Prediction":
        """Only for a config of which `why_unpredictable` says nothing."""
        fitted = fitted or Fitted.shipped()
        config, device = verdict.config, planner.subject.device
        layout, pool, doubt = planner.layout(config), pool_of(verdict.estimate), doubt_about(device)
        assert pool
        assert doubt
        context = mean_context(request)
        requests = layout.data_parallel * pool.size_bytes / layout.cache_bytes(1, context, within_windows=True)
        pool_tokens = max(1, int(requests * context))
        likely = math.sqrt(doubt)  # the middle of the range that the doubt adds
        replica = Replica(
            predict_step(layout, format_of(planner, config), device, request, fitted.costs).slower(likely),
            slots=config["batch_size"] * layout.data_parallel,
            prompt_chunk=config.get("max_num_batched_tokens"),
            pool_tokens=pool_tokens,
            preempts=True,
            cache_tokens=pool_tokens if config.get("enable_prefix_caching") else 0,
            latency=fitted.costs.first_token * layout.shape.matrices,
            error=fitted.ranges["time_per_output_token"][1] * likely - 1,
        )
        return Prediction(replica, request, doubt, fitted)

    @property
    def largest_batch(self) -> int:
        """How many typical requests the replica runs at once."""
        return max(1, min(self.replica.slots, (self.replica.pool_tokens or 0) // self.request.tokens))

    def without_error(self) -> "Prediction":
        """For sizing at the likely speed."""
        return replace(self, replica=replace(self.replica, error=0))

    def in_closed_loop(self, clients: int, turns: int = TURNS) -> Speed:
        """The means over clients that start together, and each send their next request when they have a reply."""
        demand = Demand.closed_loop(clients, turns, self.request.input_tokens, self.request.output_tokens)
        factors = np.random.default_rng(0).uniform(1 - _LENGTH_SPREAD, 1 + _LENGTH_SPREAD, (2, len(demand)))
        lengths = factors / factors.mean(axis=1, keepdims=True) * (demand.input_tokens, demand.output_tokens)
        inputs, outputs = lengths.round().astype(np.int32)
        run = simulate(replace(demand, input_tokens=inputs, output_tokens=outputs), self.replica)
        waits = run.time_to_first_token + run.time_per_output_token * (outputs - 1)
        seconds = waits.reshape(turns, clients).sum(axis=0).max()
        return self.speed(run.time_per_output_token.mean(), run.time_to_first_token.mean(), outputs.sum() / seconds)

    def speed(self, time_per_output_token: float, time_to_first_token: float, throughput: float) -> Speed:
        """Puts the ranges around likely figures."""

        def around(name: str, likely: float) -> Range:
            low, high = self.fitted.ranges[name]
            wider = math.sqrt(self.doubt)
            return Range(float(likely * low / wider), float(likely), float(likely * high * wider))

        return Speed(
            around("time_per_output_token", time_per_output_token) if time_per_output_token else None,
            around("time_to_first_token", time_to_first_token),
            around("throughput", throughput),
        )


def why_unpredictable(planner: Planner, config: Config) -> str | None:
    device = planner.subject.device
    if not doubt_about(device):
        return "no public measurements cover this kind of device"
    if not device.bandwidth_bytes_per_second or not device.flops:
        return "the device's bandwidth and flops are not known"
    return planner.why_speed_is_unknown(config)


def typical_request(requests: tuple[RequestLengths, ...]) -> RequestLengths:
    lengths = [(each.input_tokens, each.output_tokens) for each in requests]
    inputs, outputs = np.average(lengths, axis=0, weights=[each.weight for each in requests])
    return RequestLengths(input_tokens=round(inputs), output_tokens=round(outputs))


def format_of(planner: Planner, config: Config) -> str:
    """A checkpoint that was published quantized keeps its own format."""
    quantization = (planner.layout(config).shape if config.get("checkpoint") else planner.shape).quantization
    return quantization.dtype if quantization else str(config.get("dtype", ""))


def doubt_about(device: Device) -> float | None:
    """None for a device of which nothing is predicted."""
    return next((doubt for pattern, doubt in _DOUBTS.items() if re.match(pattern, device.architecture)), None)
