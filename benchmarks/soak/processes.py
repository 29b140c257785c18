"""The processes that the soak started, and their descendants. It signals no others."""

import contextlib
import ctypes
import os
import socket
import time
from collections.abc import Collection, Iterable

import psutil

from tests.support.waiting import is_alive

_PR_SET_CHILD_SUBREAPER = 36
_DYING_SECONDS = 10

Port = tuple[str, int]  # the protocol and the number


def adopt_orphans() -> None:
    """Makes Linux hand orphans to this process, so that whatever a study starts stays among its descendants."""
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("this system cannot hand orphans to a process")


def family(process: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def descendants(but: Collection[psutil.Process]) -> list[psutil.Process]:
    """All that descend from this process, except these children and their own descendants."""
    return [member for child in psutil.Process().children() if child not in but for member in family(child)]


def command_line(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        return " ".join(process.cmdline()).strip()
    return ""


def ports_of(processes: Iterable[psutil.Process]) -> set[Port]:
    ports = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            for held in process.net_connections():
                if not held.raddr:
                    ports.add(("TCP" if held.type == socket.SOCK_STREAM else "UDP", held.laddr.port))
    return ports


def is_taken(port: Port) -> bool:
    with socket.socket(type=socket.SOCK_STREAM if port[0] == "TCP" else socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, port[0] == "TCP")  # closed connections may linger
        try:
            probe.bind(("127.0.0.1", port[1]))
        except OSError:
            return True
    return False


def leftovers(processes: Collection[psutil.Process], ports: Collection[Port]) -> list[str]:
    """Gives the processes time to end and the ports to be freed. It names those that remain, and kills them."""
    deadline = time.monotonic() + _DYING_SECONDS
    while True:
        processes, ports = [*filter(is_alive, processes)], [*filter(is_taken, ports)]
        if not (processes or ports) or time.monotonic() > deadline:
            break
        time.sleep(0.02)
    faults = [f"process left: {command_line(process)[:100]}" for process in processes]
    kill(processes)
    return faults + [f"port left: {protocol} {number}" for protocol, number in ports]


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # psutil also refuses an id that has been given to another
            process.kill()


def reap_orphans(but: Collection[psutil.Process]) -> None:
    for child in psutil.Process().children():
        if child not in but:
            os.waitpid(child.pid, os.WNOHANG)
