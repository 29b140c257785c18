"""How long a start is waited for, in made-up time."""

import sys
from dataclasses import replace

import pytest

from tests.support.waiting import wait_until
from tuner.measure.traffic.request import TIMED_OUT, RunError, TrafficRequest
from tuner.measure.traffic.server_process import Activity, ServerProcess, StartWatch

MIB, MINUTE = 1 << 20, 60


def minutes_waited(activity_at, **changes):
    now = 0
    watch = StartWatch(replace(TrafficRequest(()), **changes), lambda: activity_at(now))
    with pytest.raises(RunError, match=r"the server was not ready .*: no answer") as raised:  # noqa: PT012
        for now in range(0, 300 * MINUTE, 5):
            watch.check(now, "no answer")
    assert raised.value.exit_code == TIMED_OUT
    return round(now / MINUTE)


WORK = {
    "a line of output every few minutes": lambda now: Activity(written_bytes=now // 400 * 80),
    "reading weights": lambda now: Activity(read_bytes=now * MIB),
    "growing memory": lambda now: Activity(resident_bytes=now * MIB // 10),
    "compiling in silence": lambda now: Activity(cpu_seconds=now),
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_a_start_that_works_for_37_minutes_and_then_hangs_is_ended_only_after_that(work):
    assert 37 < minutes_waited(lambda now: work(min(now, 37 * MINUTE))) <= 47


@pytest.mark.parametrize(
    ("activity_at", "minutes"),
    [
        (lambda now: Activity(now / 100, (500 + now % 3) * MIB, 100 * now, 80), 10),  # it only answers our polls
        (lambda now: Activity(cpu_seconds=8 * now), 45),
        (lambda now: Activity(cpu_seconds=now, written_bytes=now), 120),
    ],
)
def test_a_start_that_hangs_spins_or_loops_is_ended(activity_at, minutes):
    assert minutes_waited(activity_at) == minutes


@pytest.mark.parametrize("minutes", [2, 200])
@pytest.mark.parametrize("activity_at", [lambda _: Activity(), lambda now: Activity(written_bytes=now)])
def test_a_stated_time_holds_whatever_the_server_does(activity_at, minutes):
    assert minutes_waited(activity_at, start_timeout=minutes * MINUTE, start_must_progress=False) == minutes


def test_the_work_of_a_servers_children_is_seen():
    work = (
        "import time; held = open('/dev/zero', 'rb').read(40 << 20); open('/dev/null', 'wb').write(held)\n"
        "while time.process_time() < 0.1: pass\n"
        "time.sleep(600)"
    )
    with ServerProcess(["sh", "-c", '"$@"; :', "sh", sys.executable, "-S", "-c", work]) as server:
        wait_until(lambda: server.activity().written_bytes >= 40 * MIB and server.activity().cpu_seconds > 0.05)
        seen = server.activity()
    assert seen.resident_bytes > 40 * MIB < seen.read_bytes
