"""The one place that chooses a study's method of measuring."""

from typing import Any

from compile_backends.base.interface import Planner
from tuner.measure.full_batches import FullBatches
from tuner.measure.method import Method
from tuner.measure.traffic.request import TrafficRequest
from tuner.measure.under_traffic import UnderTraffic


def method_of(backend: Planner) -> Method[Any]:
    return UnderTraffic() if backend.subject.served else FullBatches()


def method_for(request: object) -> Method[Any]:
    """In a worker. A study of full batches starts a server too, for its exam."""
    return UnderTraffic() if isinstance(request, TrafficRequest) else FullBatches()
