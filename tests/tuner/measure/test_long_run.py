"""A capacity against long runs of servers in simulated time that share no code with the product."""

import pytest

from benchmarks.sizing.outside import Outside
from benchmarks.sizing.truth import Threads
from benchmarks.traffic.long_runs import attainment, cases
from search_spaces.traffic import Arrival
from tuner.measure.long_run import for_long_run
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.request import TrafficRequest


def test_a_capacity_under_heavy_tails_holds_in_a_long_run():
    _, server, request = next(cases(seed=0, traces=[]))
    short = measure(Outside(server, request.arrivals), request)
    long = for_long_run(short, request)
    before, after = (attainment(server, request, report.capacity, requests=6000) for report in (short, long))
    assert before < 0.95 < after < 0.995
    assert long.throughput / short.throughput == pytest.approx(long.capacity / short.capacity)
    assert "in a simulation" in long.notes[-1]


def test_replies_that_take_most_of_the_time_still_get_their_capacity():
    server = Threads(16, 0.2, 0, 0.2)  # 40 s a reply. By Erlang's formula, 5% wait at about 0.25 a second
    request = TrafficRequest((Arrival(64, 200),), time_to_first_token=1)
    capacity = for_long_run(measure(Outside(server, request.arrivals), request), request).capacity
    assert 0.2 < capacity < 0.27
