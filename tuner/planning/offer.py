"""For one format on one kind of device, finds the count and the batch that serve a workload most cheaply."""

import functools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from search_spaces.fleet import Fleet, Limit
from search_spaces.memory.estimate import Fit
from search_spaces.memory.layout import WEIGHT_FORMATS, Layout
from search_spaces.workload import RequestLengths, Routing
from tuner.fleet.cost import Sizing
from tuner.fleet.demand import Demand
from tuner.fleet.idle import alone, work
from tuner.fleet.replica import Replica
from tuner.fleet.simulation import LatencyGoal
from tuner.fleet.sketch import Sketch
from tuner.planning.speed import Prediction, Speed, format_of
from tuner.planning.step_time import throughput_bound
from tuner.planning.what_if import FitVerdict, WhatIf

LARGEST_BATCH = 512  # few public runs go further
_BATCHES = tuple(sorted({*(2**n for n in range(10)), *(3 * 2**n for n in range(8))}))


@dataclass(frozen=True)
class Need:
    """What a plan must serve."""

    request: RequestLengths  # a typical one
    goal: LatencyGoal
    demand: Demand | None  # None without a rate
    routing: Routing

    @functools.cached_property
    def sketch(self) -> Sketch:
        assert self.demand
        return Sketch(self.demand, self.goal, self.routing)

    @functools.cached_property
    def typical(self) -> Demand:
        return Demand.closed_loop(1, 1, self.request.input_tokens, self.request.output_tokens)


@dataclass(frozen=True)
class Offer:
    """One config of a replica, and what is predicted of it."""

    verdict: FitVerdict
    dtype: str  # the format of the weights
    count: int
    throughput_bound: float | None  # generated tokens a second, of all `count` devices together
    price_per_hour: float | None  # of all `count` devices together
    speed: Speed | None = None
    sizing: Sizing | None = None  # at the slow end of the range. None if no speed is predicted
    likely_replicas: int | None = None  # those that would do at the likely speed
    broken_limit: Limit | None = None  # the one that no count is sure to keep

    @property
    def rank(self) -> tuple[float, float]:
        """What is sure to keep the limits comes first, then what is likely to. Then the fewest devices for the work."""
        if not self.sizing:
            return 3, self.count
        if not self.sizing.devices:
            return (1, self.likely_replicas * self.count) if self.likely_replicas else (2, 0)
        assert self.speed
        return 0, self.sizing.devices if self.sizing.rate else self.count / self.speed.throughput.likely

    def as_json(self) -> dict[str, Any]:
        price, bound = self.price_per_hour, self.throughput_bound
        return {
            "count": self.count,
            "format": self.dtype,
            "config": {name: value for name, value in self.verdict.config.items() if value is not None},
            "fit": str(self.verdict.estimate.fit),
            "peak_bytes": self.verdict.estimate.peak.likely,
            "speed": self.speed and asdict(self.speed),
            "sizing": self.sizing and asdict(self.sizing),
            "likely_replicas": self.likely_replicas,
            "broken_limit": self.broken_limit,
            "throughput_bound": bound,
            **({"cost_floor_per_million_tokens": bound and price / (bound * 3600) * 1e6} if price else {}),
        }


Choice = tuple[Offer, Prediction]


@dataclass(frozen=True)
class Shop:
    """Makes the offers of one backend on one kind of device."""

    what_if: WhatIf
    need: Need
    price: float | None  # of one device for an hour
    rented_together: int  # the devices of an instance, or 1

    def unpredicted(self, verdict: FitVerdict) -> Offer:
        planner, config = self.what_if.planner, verdict.config
        device = planner.subject.device
        count = 1 if device.is_cpu else config.get("tp_degree", 1)
        dtype, bound = format_of(planner, config), None
        if verdict.estimate.fit != Fit.TOO_BIG and config.get("dtype") in WEIGHT_FORMATS:
            layout = Layout.usual(planner.shape, config)
            bound = throughput_bound(layout, dtype, device, self.need.request, config.get("batch_size", 1))
        return Offer(verdict, dtype, count, bound, self.price and self.price * count)

    def cheapest(self, verdicts: Sequence[FitVerdict]) -> Offer:
        """`verdicts` are one format on each count that holds it, from the fewest up, with its largest batch."""
        choices = [(self.unpredicted(verdict), self._predict(verdict)) for verdict in verdicts]
        return self._for_the_rate(choices) if self.need.demand else self._for_full_batches(choices)

    def _predict(self, verdict: FitVerdict) -> Prediction:
        return Prediction.of(self.what_if.planner, verdict, self.need.request)

    def _for_the_rate(self, choices: list[Choice]) -> Offer:
        sketch = self.need.sketch
        if sure := _fewest_devices(sketch, choices):
            offer, prediction, replicas = sure
            fleet = sketch.fleet(prediction.replica, replicas)
            fewer = replicas > 1 and sketch.fewest(prediction.without_error().replica, replicas - 1)
            speed, likely_replicas = _speed_of(fleet, prediction), fewer or replicas
        elif likely := _fewest_devices(sketch, [(offer, each.without_error()) for offer, each in choices]):
            offer, prediction, likely_replicas = likely
            speed = _speed_of(sketch.fleet(prediction.replica, likely_replicas), prediction)
            fleet = sketch.size(next(each for its, each in choices if its is offer).replica)
        else:
            offer, prediction = _quickest(choices)
            speed, likely_replicas = prediction.in_closed_loop(1), None
            fleet = sketch.size(prediction.without_error().replica)
        sizing = Sizing.of(fleet, offer.count, self._price_when_using((fleet.replicas or 1) * offer.count))
        return replace(
            offer, speed=speed, sizing=sizing, likely_replicas=likely_replicas, broken_limit=fleet.broken_limit
        )

    def _price_when_using(self, devices: int) -> float | None:
        """An instance is paid for whole, so the devices that are used also bear the cost of its idle ones."""
        rented = math.ceil(devices / self.rented_together) * self.rented_together
        return self.price and self.price * rented / devices

    def _for_full_batches(self, choices: list[Choice]) -> Offer:
        """Without a rate, a replica is as busy as the limits allow."""
        need = self.need
        batches = []
        for offer, prediction in choices:
            for batch in (each for each in _BATCHES if each <= prediction.largest_batch):
                replica = replace(prediction.replica, slots=batch)
                seconds = float(work(need.typical, replica)[0])
                if not self._is_clearly_too_slow(replica, seconds):
                    batches.append((seconds * offer.count, batch, offer, prediction))
        for _, batch, offer, prediction in sorted(batches, key=lambda each: each[0]):
            if not _broken_limit(speed := prediction.in_closed_loop(batch), need.goal):
                sizing = Sizing.of_count(1, None, speed.throughput.likely, offer.count, self.price)
                verdict = offer.verdict
                smaller = self.what_if.verdict({**verdict.config, "batch_size": batch})
                return replace(self.unpredicted(smaller if smaller.works else verdict), speed=speed, sizing=sizing)
        offer, prediction = _quickest(choices)
        speed = prediction.in_closed_loop(1)
        return replace(offer, speed=speed, sizing=Sizing(None, None), broken_limit=_broken_limit(speed, need.goal))

    def _is_clearly_too_slow(self, replica: Replica, seconds_per_request: float) -> bool:
        """Saves a simulation."""
        need = self.need
        first = float(alone(need.typical, replica).time_to_first_token[0])
        per_token = (replica.slots * seconds_per_request - first) / need.request.output_tokens
        goal = need.goal
        return first > (goal.time_to_first_token or math.inf) or per_token > (goal.time_per_output_token or math.inf)


def _fewest_devices(sketch: Sketch, choices: list[Choice]) -> tuple[Offer, Prediction, int] | None:
    """The choice whose replicas take the fewest devices, and those replicas."""
    best = None
    devices: int | None = None
    for offer, prediction in sorted(choices, key=lambda choice: choice[0].count * sketch.guess(choice[1].replica)):
        at_most = devices and (devices - 1) // offer.count
        if at_most != 0 and (replicas := sketch.fewest(prediction.replica, at_most)):
            best, devices = (offer, prediction, replicas), replicas * offer.count
    return best


def _quickest(choices: list[Choice]) -> Choice:
    return min(choices, key=lambda choice: choice[1].replica.step.seconds(1))


def _broken_limit(speed: Speed, goal: LatencyGoal) -> Limit | None:
    """The limit that the slow end of the range breaks."""
    if speed.time_per_output_token and speed.time_per_output_token.high > (goal.time_per_output_token or math.inf):
        return "time_per_output_token"
    return "time_to_first_token" if speed.time_to_first_token.high > (goal.time_to_first_token or math.inf) else None


def _speed_of(fleet: Fleet, prediction: Prediction) -> Speed:
    """The median latencies in the hardest five minutes, and one replica's share of the tokens."""
    assert fleet.replicas
    assert fleet.time_to_first_token
    per_token = fleet.time_per_output_token.median if fleet.time_per_output_token else 0
    return prediction.speed(per_token, fleet.time_to_first_token.median, fleet.output_rate / fleet.replicas)
