"""The `sizing` of a study, a plan or a running server: how many replicas serve the rate, and what they cost."""

from dataclasses import dataclass, replace

from search_spaces.fleet import Fleet
from search_spaces.workload import Routing

HOURS_PER_MONTH = 730
_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Sizing:
    """Without a rate, which a trace without times lacks, it describes one replica at its capacity."""

    rate: float | None  # requests a second
    replicas: int | None  # None if no fleet keeps the limits; `fleet` then says why
    devices: int | None = None
    cost_per_hour: float | None = None
    cost_per_million_tokens: float | None = None  # generated tokens, at the rate
    cost_per_month: float | None = None
    attainment: float | None = None  # simulated, in the worst five minutes
    attainment_low: float | None = None  # the same, allowing for the fit's error
    routing: Routing | None = None
    fleet: Fleet | None = None  # None if nothing was simulated

    @staticmethod
    def of(fleet: Fleet, devices: int, price: float | None) -> "Sizing":
        """`devices` are one replica's, and `price` is that of one device for an hour."""
        return replace(
            Sizing.of_count(fleet.replicas, fleet.rate, fleet.output_rate, devices, price),
            attainment=fleet.attainment,
            attainment_low=fleet.attainment_low,
            routing=fleet.routing,
            fleet=fleet,
        )

    @staticmethod
    def of_count(
        replicas: int | None, rate: float | None, output_rate: float, devices: int, price: float | None
    ) -> "Sizing":
        """`output_rate` is the tokens that all replicas generate in a second."""
        if not replicas or price is None:
            return Sizing(rate, replicas, replicas and replicas * devices)
        per_hour = replicas * devices * price
        per_million = per_hour / (output_rate * _SECONDS_PER_HOUR) * 1e6
        return Sizing(rate, replicas, replicas * devices, per_hour, per_million, per_hour * HOURS_PER_MONTH)
