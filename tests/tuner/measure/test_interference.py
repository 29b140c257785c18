import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from compile_backends.base.command import Command
from tests.support.nvidia_driver import NvidiaCard, attach
from tuner.measure import interference
from tuner.measure.interference import AcceleratorMeter, CpuMeter
from tuner.workers.supervisor import supervise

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
            self.reaped = sum(sum(member.cpu_times()[2:4]) for member in list(family)[:1])
            return super()._lost_seconds(family)

    burn = f'{sys.executable} -c "import time\nwhile time.process_time() < 0.3: pass"; true'
    supervise(Command(["sh", "-c", burn]), tmp_path / "log", 60, 1 << 30, meter := Own())
    assert meter.reaped >= 0.25


HOT, POWER_CAP = 0x20, 0x4  # NVML's reasons for a lower clock


@pytest.mark.parametrize(
    ("earlier", "use", "clock", "reasons", "share"),
    [
        ([], {5: 90}, 1980, 0, 0),
        ([], {5: 60, 1: 40}, 1980, 0, 0.4),
        ([], {5: None, 1: 40}, 1980, 0, 0.4),
        ([7], {8: 70, 7: 30, 9: None}, 1980, 0, 0.3),
        ([], {}, 990, HOT, 0.5),
        ([], {}, 990, POWER_CAP, 0),
    ],
)
def test_what_nvidias_driver_says(monkeypatch, earlier, use, clock, reasons, share):
    card = NvidiaCard(clock=clock, reasons=reasons)
    attach(monkeypatch, NvidiaCard(use={2: 100}, clock=1, reasons=HOT), card)
    for name in ("1", card.uuid):
        card.use = dict.fromkeys(earlier)
        cards = interference._NvidiaCards([name])
        card.use = use
        cards.share_taken({5})
        cards._asked.result()
        assert cards.share_taken({5}) == pytest.approx(share)
        assert cards.has_answered
        cards._asked.result()


def test_a_card_that_the_driver_does_not_know_gives_no_answer():
    cards = interference._NvidiaCards(["GPU-absent"])
    cards.share_taken({5})
    cards._asked.result()
    assert (cards.share_taken({5}), cards.has_answered) == (0, False)


def test_an_accelerator_whose_tools_say_nothing_has_no_figure():
    (meter := AcceleratorMeter(None)).sample([])
    time.sleep(0.15)
    meter.sample([])
    assert meter.share() is None
