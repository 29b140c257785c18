import errno
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import pytest

from compile_backends.base.command import Command
from compile_backends.base.interface import BuildStep
from compile_backends.harness import Request
from search_spaces.errors import TunerError
from search_spaces.machine import Machine
from search_spaces.units import GIB, MIB
from storage.artifact_cache import ArtifactCache
from tests.support.waiting import wait_until
from tuner.workers import device_lock
from tuner.workers.placement import Node, Placement, WorkNeed
from tuner.workers.tasks import Tasks


def tasks_running(code, folder, timeout=60):
    backend = SimpleNamespace(
        subject=SimpleNamespace(device=SimpleNamespace(is_cpu=True), served=False),
        signatures=(),
        uses_python=False,
        run_command=lambda *_: Command([sys.executable, "-c", code]),
    )
    return Tasks(backend, ArtifactCache(folder / "cache"), folder / "log", 1, 100 * MIB, timeout, timeout)


def test_a_run_is_held_to_the_limit(tmp_path):
    ran = tasks_running("import time; x = b'1' * (150 << 20); time.sleep(50)", tmp_path).run({}, {}, Request([], []))
    assert (ran.failure, ran.report.throughput) == (None, None)
    assert ran.report.peak_bytes > 100 * MIB


@pytest.mark.parametrize(
    ("code", "timeout", "kind"),
    [("import os; os.kill(os.getpid(), 11)", 60, "crash"), ("import time; time.sleep(50)", 0.2, "timeout")],
)
def test_a_run_that_dies_is_a_failure_of_its_kind(tmp_path, code, timeout, kind):
    assert tasks_running(code, tmp_path, timeout).run({}, {}, Request([], [])).failure.kind == kind


def test_a_build_is_cached_only_if_it_succeeds(tmp_path):
    def build(script):
        step = BuildStep("module", {}, lambda output, _: Command(["sh", "-c", script], folder=output))
        return tasks_running("", tmp_path).build({"entry": step}, {})

    assert build("echo half > file; exit 1").failure.kind == "compile_error"
    assert build("echo whole > file").compiled
    again = build("exit 1")
    assert (again.compiled, (again.folders["module"] / "file").read_text()) == (False, "whole\n")


@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True), (False, False)])
def test_only_compiles_share_the_cpu(first, second):
    entered = threading.Event()

    def enter():
        with device_lock.hold_cpu(alone=second):
            entered.set()

    with device_lock.hold_cpu(alone=first):
        threading.Thread(target=enter).start()
        assert not entered.wait(0.2) if first or second else entered.wait(30)
    assert entered.wait(30)


def test_two_runs_get_different_devices():
    attached = ["4", "5", "6", "7"]
    with device_lock.hold_devices("gpu", attached, 1) as one, device_lock.hold_devices("gpu", attached, 2) as two:
        assert (one, two) == (["4"], ["6", "7"])


def test_a_full_scratch_disk_is_the_environments_fault(tmp_path):
    with mock.patch("tempfile.mkdtemp", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        failure = tasks_running("", tmp_path).run({}, {}, Request([], [])).failure
    assert (failure.kind, "No space left" in failure.evidence) == ("environment", True)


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
        with places.take(WorkNeed(1)):
            build = asked_for(places, WorkNeed(0))
            if on_cpu:
                assert not build
            else:
                wait_until(build.copy)
        wait_until(build.copy)
        assert places.capacity == capacity


def test_a_build_prefers_a_node_that_cannot_run_if_that_has_the_memory():
    places = placement(node("gpu", 1, memory=64 * GIB), node("plain", 0))
    for memory, expected in ((GIB, "plain"), (32 * GIB, "gpu")):
        with places.take(WorkNeed(0, memory)) as taken:
            assert taken.id == expected


def test_narrow_runs_do_not_overtake_a_wide_one():
    places = placement(node("gpus", 2))
    with ExitStack() as first:
        first.enter_context(places.take(WorkNeed(1)))
        wide = asked_for(places, WorkNeed(2))
        wait_until(lambda: places._waiting_runs)
        narrow = asked_for(places, WorkNeed(1))
        assert not wide + narrow
    wait_until(lambda: wide and narrow)


@pytest.mark.parametrize(
    ("need", "said"), [(WorkNeed(4), "4 of the study's devices"), (WorkNeed(0, 99 * GIB), "99 GiB of RAM")]
)
def test_a_request_that_no_node_can_meet_is_reported(need, said):
    with pytest.raises(TunerError, match=said), placement(node("a", 2), node("b", 2)).take(need):
        pass
