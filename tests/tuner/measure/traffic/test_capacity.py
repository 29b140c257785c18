"""The method, against servers in simulated time."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.traffic.simulation import Batching, Simulation, Slots
from benchmarks.traffic.theory import capacity_of
from search_spaces.traffic import Arrival
from tuner.measure.traffic.capacity import measure
from tuner.measure.traffic.loads import LoadResult
from tuner.measure.traffic.request import TrafficRequest

REQUEST = TrafficRequest((Arrival(32, 4),))


def simulate(server, world=Simulation, **changes):
    client = world(server, seed=0)
    return measure(client, replace(REQUEST, **changes), lambda: None), client.now()


@pytest.mark.parametrize(("limit", "first_guess"), [(None, None), (None, 20), (0.4, None), (0.4, 2), (0.4, 20)])
def test_the_capacity_is_that_of_queueing_theory(limit, first_guess):
    report, _ = simulate(server := Slots(1, 0.1), time_to_first_token=limit, confirm=first_guess)
    assert report.capacity == pytest.approx(capacity_of(server, limit), rel=0.07)


def test_a_limit_that_no_queue_breaks_leaves_the_queue_bounded():
    report, _ = simulate(Slots(4, 0.4), time_per_output_token=1, confirm=15)
    assert 9.5 < report.capacity < 10


def test_equal_requests_that_move_in_waves_are_counted_in_whole_waves():
    report, _ = simulate(Batching(32), arrivals=(Arrival(128, 32),))
    assert report.capacity == pytest.approx(32 / (32 * 0.128 + 32 * 0.04), rel=0.02)


def test_bursts_lower_the_capacity():
    even, bursty = ([Arrival(32, 4, gap) for gap in gaps] for gaps in ([1] * 8, [8] + [0] * 7))
    assert simulate(Slots(1, 0.1), arrivals=even, time_to_first_token=0.5)[0].capacity > 9
    report, _ = simulate(Slots(1, 0.1), arrivals=bursty, time_to_first_token=0.5)
    assert report.capacity is None  # the eighth of a burst waits 0.7 s at any rate
    assert report.time_to_first_token == pytest.approx(0.725, rel=0.05)


def test_limits_that_a_lone_request_breaks_give_its_latencies_and_no_capacity():
    report, seconds = simulate(Slots(1, 0.4), time_to_first_token=1, time_per_output_token=0.05)
    assert (report.capacity, report.throughput, report.attainment) == (None, None, 0)
    assert (report.time_to_first_token, report.time_per_output_token) == pytest.approx((0.1, 0.1))
    assert seconds < 12


def test_a_server_that_cannot_win_is_given_up_early():
    report, seconds = simulate(Slots(1, 0.1), time_to_first_token=1, give_up_below=100)
    assert (report.capacity, report.throughput_bound) == (None, pytest.approx(40))
    assert seconds < 4


def test_a_late_client_is_reported_and_its_lateness_counts():
    class Late(Simulation):
        def wait(self, until):
            return super().wait(until + 0.2)

    report, _ = simulate(Slots(8, 0.1), Late, time_to_first_token=0.5, confirm=2, run_timeout=30)
    assert report.time_to_first_token > 0.04
    assert "client was the bottleneck" in report.notes[-1]


def test_a_server_with_more_slots_than_the_client_can_fill_is_reported(monkeypatch):
    for module in ("loads", "capacity"):
        monkeypatch.setattr(f"tuner.measure.traffic.{module}.MOST_IN_FLIGHT", 32)
    assert "client was the bottleneck" in simulate(Slots(64, 1))[0].notes[0]


def test_misses_in_a_cluster_widen_the_interval():
    def interval(good):
        return LoadResult(1, good, True, None, None, Counter(), 0).interval

    assert interval(([False] + [True] * 19) * 8) == pytest.approx((0.904, 0.974), abs=0.001)
    assert interval([False] * 8 + [True] * 152)[0] < 0.8
