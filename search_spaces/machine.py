"""The machine that runs a study's trials, within a container's limits too. On a cluster, it is not the driver's."""

import contextlib
import functools
import getpass
import math
import os
import platform
import re
import socket
from dataclasses import dataclass
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_SHARE_FOR_A_CHILD = 0.9  # the rest is for the system, the driver and Ray


@dataclass(frozen=True)
class Machine:
    cores: int
    threads: int
    memory_bytes: int
    has_avx512: bool
    accelerator: str = ""  # the type of accelerator, if the cluster reports one
    has_avx2: bool = False
    has_vnni: bool = False
    has_bf16: bool = False  # it multiplies bf16 without widening it first

    @staticmethod
    def here() -> "Machine":
        return Machine(
            usable_cores(),
            os.cpu_count() or 1,
            usable_memory_bytes(),
            has_avx512=has_cpu_feature("avx512f"),
            has_avx2=has_cpu_feature("avx2"),
            has_vnni=has_cpu_feature("avx512_vnni") or has_cpu_feature("avx_vnni"),
            has_bf16=any(map(has_cpu_feature, ("avx512_bf16", "amx_bf16", "bf16"))),
        )


def usable_memory_bytes() -> int:
    total = psutil.virtual_memory().total
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int((_CGROUP / name).read_text()))
    return int(total * _SHARE_FOR_A_CHILD)


def usable_cores() -> int:
    """Counts physical cores, because a second thread on a core does not speed up a matrix product."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def has_cpu_feature(name: str) -> bool:
    return name in _cpu_info().split()


def processor_name() -> str:
    model = re.search(r"^(?:model name|CPU part)\s*:(.*)", _cpu_info(), re.MULTILINE)
    return f"{platform.machine()} {model[1].strip() if model else platform.processor()}"


@functools.cache
def _cpu_info() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def who_am_i() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
