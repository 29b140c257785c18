"""Runs a toolchain's process with a deadline and a memory cap. Nothing that it starts outlives the caller."""

import contextlib
import os
import re
import selectors
import shlex
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import psutil

from compile_backends.base.command import Command
from compile_backends.harness import resident_peak_bytes
from search_spaces.privacy.masking import OutputMask
from search_spaces.privacy.private_files import append_privately
from tuner.measure.interference import Meter
from tuner.measure.private_output import OWN_WORDS, PRIVATE_FROM_HERE
from tuner.measure.process_family import ProcessFamily, for_each
from tuner.workers import watchdog

_POLL_SECONDS = 0.05
_REFRESH_SECONDS = 0.5
_WORTH_SUMMING = 1.02  # the exact sum walks page tables, so it is skipped where it could add less than this
_DYING_SECONDS = 10
_SHELL_SIGNALS = 128  # a shell exits with this plus the signal that ended its command
_KERNEL_COUNTERS = Path("/proc/vmstat")
Stop = Literal["deadline", "memory"]

_GUARD_SECONDS = 30  # how long a guard may take to kill what it guards
_KEPT_BYTES = 256 << 10  # how much of the start, and of the end, is kept
_CUT_LINE = re.compile(rb"[^\r\n]{0,4096}")
_MARK = f"{PRIVATE_FROM_HERE}\n".encode()


class Guard:
    """A process that kills a command and all that it started, when the `with` block ends or this process dies."""

    def __init__(self) -> None:
        self._own_end, self._guards_end = socket.socketpair()
        self._mark = {watchdog.MARK: uuid.uuid4().hex}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._own_end:
            self.act()

    def start(
        self, arguments: Sequence[str], environment: Mapping[str, str], shared_memory: Path | None, **options: Any
    ) -> "subprocess.Popen[bytes]":
        """Starts the command in a session of its own. `options` go to Popen."""
        line = self._guards_end.fileno()
        return subprocess.Popen(
            [sys.executable, "-I", "-S", watchdog.__file__, str(line), shared_memory or "", *arguments],
            stdin=subprocess.DEVNULL,
            env={**environment, **self._mark},
            pass_fds=[line],
            start_new_session=True,
            **options,
        )

    def act(self) -> None:
        """Has the guard act now, and waits for it, because a process holds its port and its device until it is gone."""
        self._guards_end.close()
        with contextlib.suppress(OSError):
            self._own_end.shutdown(socket.SHUT_WR)
            self._own_end.settimeout(_GUARD_SECONDS)
            self._own_end.recv(1)

    def adopt(self) -> Mapping[str, str]:
        """Starts the guard without a command. It guards every process that is given the variables that this returns."""
        self.start([], os.environ, None).wait()
        return self._mark


class _Ends:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self.head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self.head)
        self.head += data[:room]
        self._tail += data[room:]
        self._dropped += max(0, len(self._tail) - _KEPT_BYTES)
        del self._tail[:-_KEPT_BYTES]

    def text(self, start: int = 0) -> str:
        head, tail = bytes(self.head[start:]), bytes(self._tail)
        if not self._dropped:
            return (head + tail).decode(errors="replace")
        # Part of a secret would not be recognized, so the lines that were cut in two are dropped too.
        kept_head, kept_tail = _CUT_LINE.sub(b"", head[::-1], count=1)[::-1], _CUT_LINE.sub(b"", tail, count=1)
        dropped = self._dropped + len(head) + len(tail) - len(kept_head) - len(kept_tail)
        return (kept_head + f"\n[{dropped} bytes left out]\n".encode() + kept_tail).decode(errors="replace")


class BoundedLog:
    """A process's output without keys and prompts. Only the start and the end of a very long output are kept."""

    def __init__(self, path: Path, heading: str, variables: Iterable[str | None] = ()) -> None:
        """`variables` are the values that the command sets itself, which need no masking."""
        self._path = path
        self._mask = OutputMask([heading, *filter(None, variables)])
        self._public = _Ends()
        self._private: _Ends | None = None  # what follows the mark; it stays in memory
        self._latest = b""  # the end of the output so far, where the mark may have begun
        self._written = 0  # bytes of the start written so far; whole lines only, so that no secret is split
        self._append(f"{heading}\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._append(self._public.text(self._written))

    def write(self, data: bytes) -> None:
        if self._private:
            self._private.add(data)
            return
        _, mark, rest = (self._latest + data).partition(_MARK)
        self._latest = (self._latest + data)[-len(_MARK) :]
        self._public.add(data[: len(data) - len(rest)])
        if mark:
            self._private = _Ends()
            self._private.add(rest)
        head = self._public.head
        end = max(self._written, *(head.rfind(line_end, self._written) + 1 for line_end in (b"\n", b"\r")))
        self._append(head[self._written : end].decode(errors="replace"))
        self._written = end

    def text(self) -> str:
        return self._shown(self._public.text())

    def private_text(self) -> str:
        """What was printed once real prompts had been sent. It must not be stored or shown."""
        return self._mask(self._private.text()) if self._private else ""

    def _shown(self, text: str) -> str:
        return self._mask(text).replace(OWN_WORDS, "")

    def _append(self, text: str) -> None:
        if text:
            # A full disk must not make the trial fail.
            with contextlib.suppress(OSError), append_privately(self._path) as file:
                file.write(self._shown(text).encode(errors="replace"))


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
