"""What a supervised command leaves in shared memory goes with it, and nothing else does."""

import mmap
import subprocess
import sys

import pytest

from tests.support.waiting import wait_until

DRIVER = """
import sys
from pathlib import Path
from tuner.workers.supervisor.supervise import supervise
from compile_backends.base.command import Command
folder = Path(sys.argv[1])
command = Command([sys.executable, "-S", "-c", sys.argv[2]], folder=folder, shared_memory=folder)
supervise(command, folder.parent / "log", float(sys.argv[3]), 1 << 40)
"""
SERVER = """
import mmap, os, time
kept = []
for name in ("older", "queue", "lent", "draft"):
    with open(name, "a+b") as file:
        file.truncate(64)
        kept.append(mmap.mmap(file.fileno(), 0))
os.link("draft", "semaphore")  # as sem_open does
os.unlink("draft")
open("ready", "w").close()
time.sleep(60)
"""


@pytest.mark.parametrize("ending", ["timeout", "kill"])
def test_only_the_commands_own_files_are_removed(tmp_path, ending):
    (folder := tmp_path / "shm").mkdir()
    (folder / "older").touch()
    seconds = "2" if ending == "timeout" else "60"
    with subprocess.Popen([sys.executable, "-c", DRIVER, folder, SERVER, seconds]) as driver:
        wait_until((folder / "ready").exists)
        (folder / "neighbour").write_bytes(bytes(64))
        with (folder / "lent").open("r+b") as lent, mmap.mmap(lent.fileno(), 0):
            if ending == "kill":
                driver.kill()
            wait_until(lambda: not (folder / "queue").exists() and not (folder / "semaphore").exists())
    assert {file.name for file in folder.iterdir()} == {"older", "neighbour", "lent", "ready"}
