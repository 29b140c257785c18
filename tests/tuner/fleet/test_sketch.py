import numpy as np
import pytest

from tuner.fleet.demand import Demand
from tuner.fleet.replica import Replica, StepTime
from tuner.fleet.simulation import LatencyGoal
from tuner.fleet.sketch import Sketch

REPLICA = Replica(StepTime(by_tokens=((1, 0.012), (1001, 0.07)), context_token=3e-8), slots=256, prompt_chunk=8192)
CHATS = (0, 300, 10, 300, 400)


def count(*phases):
    """A phase is its start, its end, its rate, and its requests' two lengths."""
    random = np.random.default_rng(0)
    rows = [
        (time, *lengths)
        for start, end, rate, *lengths in phases
        for time in np.sort(random.uniform(start, end, rate * (end - start)))
    ]
    times, inputs, outputs = np.array(rows).T
    demand = Demand.of(times, inputs.astype(np.int32), outputs.astype(np.int32), rate=10)
    return Sketch(demand, LatencyGoal(1.5, 0.04)).fewest(REPLICA)


@pytest.mark.parametrize("phase", [(900, 1200, 4, 5000, 20), (900, 902, 100, 800, 100)], ids=["documents", "burst"])
def test_a_hard_phase_outside_the_busiest_minutes_decides_the_count(phase):
    assert count(CHATS, phase) >= 0.8 * count(phase) > count(CHATS)
