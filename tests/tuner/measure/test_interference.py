import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from compile_backends.base.command import Command
from tuner.measure import interference
from tuner.measure.interference import AcceleratorMeter, CpuMeter
from tuner.workers.supervisor.supervise import supervise

SPIN = "import time\nend = time.monotonic() + {}\nwhile time.monotonic() < end: pass"


def test_a_busy_neighbour_is_seen(tmp_path):
    neighbours = [subprocess.Popen([sys.executable, "-c", SPIN.format(30)]) for _ in os.sched_getaffinity(0)]
    try:
        supervise(Command(["sleep", "0.6"]), tmp_path / "log", 30, 1 << 30, meter := CpuMeter())
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
    assert meter.share() > 0.5


class Host:
    """Two cores, whose clock and counters a test moves."""

    def __init__(self, monkeypatch):
        self.now, self.busy, self.own, self.throttled = 100.0, 1.0, 0.0, 0.0
        monkeypatch.setattr(interference, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(interference, "_throttled_seconds", lambda: self.throttled)
        monkeypatch.setattr(CpuMeter, "_busy_seconds", lambda _: self.busy)
        self.meter = CpuMeter()
        self.meter._cpus, self.meter._cores = {"cpu0", "cpu1"}, 2
        self.spend(0)

    def spend(self, seconds, own=0.0, others=0.0, throttled=0.0):
        self.now, self.busy = self.now + seconds, self.busy + own + others
        self.own, self.throttled = self.own + own, self.throttled + throttled
        times = SimpleNamespace(user=0, system=0, children_user=self.own, children_system=0)
        self.meter.sample([SimpleNamespace(pid=1, cpu_times=lambda: times)])


def test_only_other_work_in_the_timed_part_counts(monkeypatch):
    host = Host(monkeypatch)
    host.spend(10, own=10, others=10)
    host.spend(10, own=20)
    host.spend(10, own=15, throttled=5)
    shares = [host.meter.share(start, start + 10) for start in (100, 110, 120)]
    assert shares == pytest.approx([0.5, 0, 0.25], abs=0.002)
    assert host.meter.share() == pytest.approx(0.25, abs=0.002)
    assert host.meter.share(110, 110.01) is None


def test_the_time_of_children_that_have_ended_is_the_runs_own(tmp_path):
    class Own(CpuMeter):
        def _lost_seconds(self, family):
            self.reaped = sum(sum(member.cpu_times()[2:4]) for member in family[:1])
            return super()._lost_seconds(family)

    burn = f'{sys.executable} -c "import time\nwhile time.process_time() < 0.3: pass"; true'
    supervise(Command(["sh", "-c", burn]), tmp_path / "log", 60, 1 << 30, meter := Own())
    assert meter.reaped >= 0.25


@pytest.mark.parametrize(
    ("earlier", "processes", "clocks", "share"),
    [
        ("", "0 5 C 90 40 - - python", "1980, 1980, Not Active, Not Active", 0),
        ("", "0 5 C 60 4 - - python\n0 1 C 40 4 - - other", "1980, 1980, Not Active, Not Active", 0.4),
        ("7", "0 8 C 70 4 - - ours\n0 7 C 30 4 - - other\n0 9 G - - - - Xorg", "1980, 1980, Not Active, [N/A]", 0.3),
        ("", "0 - - - - - - -", "990, 1980, Not Active, Active", 0.5),
    ],
)
def test_what_nvidia_smi_says(monkeypatch, earlier, processes, clocks, share):
    answers = {"--query-c": earlier, "pmon": f"# gpu pid type sm mem enc dec command\n{processes}", "--query-g": clocks}
    monkeypatch.setattr(interference._NvidiaCards, "_ask", lambda _, what, *__: answers[what[:9]].splitlines())
    cards = interference._NvidiaCards("0")
    cards.share_taken({5})
    cards._asked.result()
    assert cards.share_taken({5}) == pytest.approx(share)


def test_an_accelerator_whose_tools_say_nothing_has_no_figure():
    (meter := AcceleratorMeter(None)).sample([])
    time.sleep(0.15)
    meter.sample([])
    assert meter.share() is None
