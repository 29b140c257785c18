"""`python watchdog.py FD SHARED [COMMAND...]` starts a guard process in its session, and then executes the command.

The guard kills all that the command started when the socket FD closes, which happens however the supervisor dies. The
guard is detached from its parent, because Ray kills a dead worker's children before they can act. Unless SHARED is
empty, it then removes the files that the command left in that folder of shared memory.
"""

import contextlib
import os
import select
import signal
import sys
import time

MARK = "TUNER_GUARD"  # a variable whose value names the guard; a process that leaves the session still inherits it
_LOOK_SECONDS = 0.1
_LOOKS = 3  # a new file that the command has not mapped after this many checks belongs to another program
_DYING_SECONDS = 30  # a killed process may take this long to give back its memory


class _Leftovers:
    """The files that appeared in a folder while the command ran, and that its processes mapped.

    They are known by inode, because a semaphore is mapped under a temporary name.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._ours = folder, dict[int, str]()
        self._looks = dict.fromkeys(self._listing(), _LOOKS)

    def look(self) -> None:
        listing = self._listing()
        self._ours = {inode: path for inode, path in self._ours.items() if listing.get(inode) == path}
        self._looks = {inode: self._looks.get(inode, 0) + 1 for inode in listing}
        if new := {inode for inode, looks in self._looks.items() if looks <= _LOOKS} - self._ours.keys():
            self._ours |= {inode: listing[inode] for inode in new & self._mapped(in_session=True)}

    def remove(self) -> None:
        """Waits for the killed processes to end, and spares a file that another program still has mapped."""
        deadline = time.monotonic() + _DYING_SECONDS
        while self._ours and self._ours.keys() & self._mapped(in_session=True) and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
        self.look()
        for inode in self._ours.keys() - self._mapped(in_session=False) if self._ours else ():
            with contextlib.suppress(OSError):
                os.unlink(self._ours[inode])  # noqa: PTH108 - pathlib is slow to import

    def _listing(self) -> dict[int, str]:
        with os.scandir(self._folder) as entries:
            return {entry.inode(): entry.path for entry in entries}

    def _mapped(self, *, in_session: bool) -> set[int]:
        inodes, marker = set[int](), os.fsencode(f" {self._folder}/")
        for pid in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
            with contextlib.suppress(OSError):
                if (os.getsid(int(pid)) == os.getsid(0)) == in_session:
                    with open(f"/proc/{pid}/maps", "rb") as maps:  # noqa: PTH123
                        inodes.update(int(line.split()[4]) for line in maps if marker in line)
        return inodes


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def _living() -> list[tuple[int, int, int, int]]:
    """Each process's start time, id, parent and session, oldest first."""
    found = []
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
        if (fields := _read(pid, "stat").rpartition(b")")[2].split()) and fields[0] != b"Z":
            found.append((int(fields[19]), pid, int(fields[1]), int(fields[3])))
    return sorted(found)


def _kill_family(since: int) -> None:
    """Kills the processes that have this session or this guard's mark, and their descendants. It waits for them."""
    mark, family = os.fsencode(f"{MARK}={os.environ[MARK]}"), set[int]()
    deadline = time.monotonic() + _DYING_SECONDS
    while time.monotonic() < deadline:
        known, family = family, set()
        for started, pid, parent, session in _living():
            if started < since or pid == os.getpid():
                continue
            if (
                pid in known
                or parent in family
                or session == os.getsid(0)
                or mark in _read(pid, "environ").split(b"\0")
            ):
                family.add(pid)
        if not family:
            return
        for pid in family:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(_LOOK_SECONDS / 20)


def _leave_guard(line: int, shared: str) -> None:
    leftovers = _Leftovers(os.path.realpath(shared)) if shared else None
    since = int(_read(os.getpid(), "stat").rpartition(b")")[2].split()[19])
    if middle := os.fork():
        os.waitpid(middle, 0)
        os.close(line)
        return
    if guard := os.fork():
        os.setpgid(guard, 0)  # it has work to do after the command's group is killed
    else:
        with contextlib.suppress(Exception):
            os.closerange(0, 3)
            _guard(line, since, leftovers)
    os._exit(0)


def _guard(line: int, since: int, leftovers: _Leftovers | None) -> None:
    (closing := select.poll()).register(line, select.POLLIN)
    try:
        if leftovers:
            while not closing.poll(1000 * _LOOK_SECONDS):
                leftovers.look()
            leftovers.look()
    finally:
        closing.poll()
        _kill_family(since)
    if leftovers:
        leftovers.remove()


if __name__ == "__main__":
    _leave_guard(int(sys.argv[1]), sys.argv[2])
    if not sys.argv[3:]:
        sys.exit()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(sys.argv[3], sys.argv[3:])
    except OSError as error:
        sys.exit(f"cannot start {sys.argv[3]}: {error.strerror}")
