import math

import pytest

from tuner.measure.traffic.call import Fault
from tuner.measure.traffic.pacer import Pacer
from tuner.measure.traffic.request import RunError


@pytest.mark.parametrize("rate", [0.2, 1, 2.5, 40])
def test_no_second_and_no_longer_time_has_more_than_its_share(rate):
    pacer = Pacer(rate)
    times = [0]
    for _ in range(200):
        times.append(max(times[-1], pacer.next_turn(times[-1], 0)))
        pacer.note_sent(times[-1])
    burst = math.ceil(rate)
    assert min(later - earlier for earlier, later in zip(times[1:], times[1 + burst :], strict=False)) > burst / rate
    assert 200 / times[-1] > 0.95 * rate


def test_pauses_double_and_then_fewer_connections_are_open():
    pacer = Pacer(None)
    pacer.back_off(0, b"", others=3)
    assert pacer.next_turn(0, 2) == 1
    assert pacer.next_turn(2, 3) == math.inf
    pacer.back_off(2, b"soon", others=2)
    assert pacer.next_turn(2, 0) == 4
    pacer.back_off(5, b"30", others=0)
    assert pacer.next_turn(5, 0) == 35


def test_a_server_that_only_throttles_is_left_alone():
    pacer = Pacer(None)
    for now in range(0, 500, 100):
        pacer.back_off(now, b"", others=0)
    with pytest.raises(RunError, match="after 5 pauses"):
        pacer.back_off(500, b"", others=0)


def test_a_timeout_stops_the_load_only_if_nothing_else_is_answered():
    pacer = Pacer(None)
    pacer.is_guarding = True
    pacer.note_ended(0, None)
    for _ in range(10):
        pacer.note_ended(1, Fault.TIMED_OUT)
    with pytest.raises(RunError, match="no longer answers"):
        pacer.note_ended(60, Fault.TIMED_OUT)
