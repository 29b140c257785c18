"""How long each part of a served run takes."""

from dataclasses import dataclass

from search_spaces.traffic import Arrival
from tuner.measure.traffic.call import Client, complete
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.traffic.schedule import percentile

_PROBE, _PROBES, _PROBE_SECONDS = Arrival(4, 2), 12, 3.0
_ERRATIC = 2.0  # the ratio between the quartiles of the probe's time, above which the server's own speed is random
_LONGER_IF_ERRATIC = 3


@dataclass(frozen=True)
class Effort:
    """The first four are seconds. A slow server gets longer, until there have been enough requests."""

    saturation: float
    exact_saturation: float  # when the saturation rate is the answer
    load: float  # one open loop
    all_loads: float
    least_requests: int  # in one open loop


_SEARCH = Effort(saturation=4, exact_saturation=10, load=5, all_loads=12, least_requests=20)
_CONFIRM = Effort(saturation=5, exact_saturation=20, load=12, all_loads=24, least_requests=40)


def plan_effort(client: Client, request: TrafficRequest) -> Effort:
    """We choose typical arrivals, but only time averages out a server's own randomness. All must fit the timeout."""
    usual = _CONFIRM if request.confirm else _SEARCH
    longest = request.run_timeout / (3 * usual.all_loads)
    scale = min(_LONGER_IF_ERRATIC if longest > 1 and _is_erratic(client) else 1, longest)
    seconds = (usual.saturation, usual.exact_saturation, usual.load, usual.all_loads)
    saturation, exact_saturation, load, all_loads = (scale * each for each in seconds)
    return Effort(saturation, exact_saturation, load, all_loads, usual.least_requests)


def _is_erratic(client: Client) -> bool:
    durations = list[float]()
    while len(durations) < _PROBES and sum(durations) < _PROBE_SECONDS:
        call = complete(client, _PROBE)
        durations.append(client.now() - call.sent)
    return percentile(durations, 0.75) > _ERRATIC * percentile(durations, 0.25) + 0.005  # timers jitter by this much
