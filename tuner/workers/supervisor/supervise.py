"""Runs a toolchain's process with a deadline and a memory cap. Nothing that it starts outlives the caller."""

import contextlib
import os
import selectors
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import psutil

from compile_backends.base.command import Command
from compile_backends.harness import resident_peak_bytes
from tuner.measure.interference import Meter
from tuner.measure.process_family import ProcessFamily, for_each
from tuner.workers.supervisor.bounded_log import BoundedLog
from tuner.workers.supervisor.guard import Guard

_POLL_SECONDS = 0.05
_REFRESH_SECONDS = 0.5
_WORTH_SUMMING = 1.02  # the exact sum walks page tables, so it is skipped where it could add less than this
_DYING_SECONDS = 10
_SHELL_SIGNALS = 128  # a shell exits with this plus the signal that ended its command
_KERNEL_COUNTERS = Path("/proc/vmstat")
Stop = Literal["deadline", "memory"]


@dataclass(frozen=True)
class Exit:
    code: int  # negative: the signal that ended it
    stopped_by: Stop | None
    seconds: float
    peak_bytes: int  # resident memory with its descendants, as far as polling saw; shared pages count once
    output: str  # the start and the end of what it printed
    memory_ran_out: bool = False  # the kernel killed some process for lack of memory while this one ran
    private_output: str = field(default="", repr=False)  # what followed the first real prompt; never stored or shown

    @property
    def succeeded(self) -> bool:
        return self.code == 0 and not self.stopped_by

    @property
    def was_killed(self) -> bool:
        """Whether a person or another program seems to have ended it, which says nothing about the command."""
        number = -self.code if self.code < 0 else self.code - _SHELL_SIGNALS
        return number in (signal.SIGKILL, signal.SIGTERM) and not self.stopped_by and not self.memory_ran_out


def supervise(
    command: Command, log: Path, timeout_seconds: float, memory_bytes: int, meter: Meter | None = None
) -> Exit:
    """Runs the command to its end, and appends it and its output to `log`. A `meter` is sampled throughout."""
    arguments = [str(argument) for argument in command.arguments]
    environment = {name: value for name, value in {**os.environ, **command.variables}.items() if value is not None}
    started, oom_kills = time.monotonic(), _oom_kills()
    with Guard() as guard, BoundedLog(log, f"$ {shlex.join(arguments)}", command.variables.values()) as output:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": command.folder}
        with guard.start(arguments, environment, command.shared_memory, **options) as process:
            monitor = _Monitor(process.pid, guard, meter)
            try:
                stopped_by = _watch(process, monitor, output, started + timeout_seconds, memory_bytes)
            finally:
                monitor.kill()
        seconds, memory_ran_out = time.monotonic() - started, _oom_kills() != oom_kills
        public, private = output.text(), output.private_text()
        return Exit(process.returncode, stopped_by, seconds, monitor.peak_bytes, public, memory_ran_out, private)


def _oom_kills() -> str | None:
    """The kernel's count of the processes that it has killed for lack of memory, on the host or in a container."""
    with contextlib.suppress(OSError):
        return _KERNEL_COUNTERS.read_text().partition("\noom_kill ")[2].partition("\n")[0]
    return None


def _watch(
    process: "subprocess.Popen[bytes]", monitor: "_Monitor", output: BoundedLog, deadline: float, memory_bytes: int
) -> Stop | None:
    assert process.stdout is not None
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while True:
            # It is not reaped yet, so that the CPU time that it used can still be read.
            ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
            if ended:
                monitor.kill()  # so that nothing keeps the pipe flowing
            ready = selector.select(0 if ended else _POLL_SECONDS)
            if data := os.read(process.stdout.fileno(), 1 << 20) if ready else b"":
                output.write(data)
            elif ended:
                return None
            elif ready:
                time.sleep(_POLL_SECONDS / 10)  # it closed its output, and is probably about to exit
            if not ended and monitor.measure() > memory_bytes:
                return "memory"
            if time.monotonic() > deadline:
                return "deadline"


class _Monitor:
    """Follows the memory of a command's processes, samples the meter, and in the end kills them."""

    def __init__(self, pid: int, guard: Guard, meter: Meter | None) -> None:
        self._family = ProcessFamily(pid)
        self._guard = guard
        self._meter = meter
        self._refreshed_at = time.monotonic()
        self.peak_bytes = 0
        if meter:
            meter.sample([])

    def measure(self) -> int:
        # Done often, a refresh would disturb what is being timed.
        if is_due := time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refresh()
        sizes = [resident_peak_bytes(self._family.root.pid) or 0]
        sizes += for_each(self._family.descendants, lambda member: member.memory_info().rss).values()
        self.peak_bytes = max(self.peak_bytes, *sizes)
        if is_due and sum(sizes) > _WORTH_SUMMING * self.peak_bytes:
            self.peak_bytes = max(self.peak_bytes, self._family.proportional_bytes())
        return self.peak_bytes

    def kill(self) -> None:
        self._refresh()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._family.root.pid, signal.SIGKILL)
        for_each(self._family.descendants, psutil.Process.kill)  # some may have left the group
        self._guard.act()  # it also finds those that were orphaned before they were listed
        deadline = time.monotonic() + _DYING_SECONDS
        while self._family.has_living_descendants() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 10)

    def _refresh(self) -> None:
        self._refreshed_at = time.monotonic()
        self._family.refresh()
        if self._meter:
            self._meter.sample(self._family)
