import threading
from contextlib import ExitStack
from unittest import mock

import pytest

from search_spaces.errors import TunerError
from search_spaces.machine import Machine
from search_spaces.units import GIB
from tests.support.waiting import wait_until
from tuner.workers.placement import Need, Node, Placement


def node(name, devices, memory=8 * GIB, cores=2):
    return Node(name, Machine(cores, cores, memory, has_avx512=False), devices)


def placement(*nodes, on_cpu=False):
    problem = mock.Mock(**{"device.is_cpu": on_cpu, "space.dimensions": {}, "devices_for.return_value": 1})
    return Placement(problem, lambda: nodes)


def asked_for(places, need):
    """Asks for a node in the background. Returns a list that gets the node once it is granted and released."""
    granted = []

    def take():
        with places.take(need) as taken:
            granted.append(taken.id)

    (thread := threading.Thread(target=take, daemon=True)).start()
    thread.join(0.1)
    return granted


def test_a_compile_overlaps_a_run_on_a_gpu_but_not_on_a_cpu():
    for on_cpu, capacity in ((False, 2), (True, 1)):
        places = placement(node("only", 1), on_cpu=on_cpu)
        with places.take(Need(1)):
            build = asked_for(places, Need(0))
            if on_cpu:
                assert not build
            else:
                wait_until(build.copy)
        wait_until(build.copy)
        assert places.capacity == capacity


def test_a_build_prefers_a_node_that_cannot_run_if_that_has_the_memory():
    places = placement(node("gpu", 1, memory=64 * GIB), node("plain", 0))
    for memory, expected in ((GIB, "plain"), (32 * GIB, "gpu")):
        with places.take(Need(0, memory)) as taken:
            assert taken.id == expected


def test_narrow_runs_do_not_overtake_a_wide_one():
    places = placement(node("gpus", 2))
    with ExitStack() as first:
        first.enter_context(places.take(Need(1)))
        wide = asked_for(places, Need(2))
        wait_until(lambda: places._waiting_runs)
        narrow = asked_for(places, Need(1))
        assert not wide + narrow
    wait_until(lambda: wide and narrow)


@pytest.mark.parametrize(
    ("need", "said"), [(Need(4), "4 of the study's devices"), (Need(0, 99 * GIB), "99 GiB of RAM")]
)
def test_a_request_that_no_node_can_meet_is_reported(need, said):
    with pytest.raises(TunerError, match=said), placement(node("a", 2), node("b", 2)).take(need):
        pass
