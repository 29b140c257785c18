"""How many replicas of a config serve the study's rate, and what they cost."""

import math
from dataclasses import dataclass

from search_spaces.devices import find_device
from storage.records import StudyRecord
from tuner.study.judged import JudgedTrial

_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Sizing:
    """Without a rate, which a trace without times lacks, it describes one replica at its capacity."""

    rate: float | None  # requests a second
    replicas: int
    devices: int
    cost_per_hour: float | None
    cost_per_million_tokens: float | None  # generated tokens, at the rate


def size(study: StudyRecord, trial: JudgedTrial) -> Sizing | None:
    """Sizes a deployment of this trial. None unless the study has a rate or a trace, and the trial a capacity."""
    if not study.traffic or not study.definition.workload.is_served or not trial.capacity or not trial.throughput:
        return None
    rate, price = study.traffic.rate, find_device(study.definition.device).price_per_hour
    replicas = max(1, math.ceil(round((rate or 0) / trial.capacity, 9)))
    devices = replicas * (trial.devices or 1)
    if price is None:
        return Sizing(rate, replicas, devices, None, None)
    tokens_per_hour = (rate or trial.capacity) * trial.throughput / trial.capacity * _SECONDS_PER_HOUR
    return Sizing(rate, replicas, devices, devices * price, devices * price / tokens_per_hour * 1e6)
