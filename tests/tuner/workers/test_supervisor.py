import contextlib
import mmap
import os
import subprocess
import sys

import psutil
import pytest

from compile_backends.base.command import Command, module_arguments
from search_spaces.units import GIB, MIB
from tests.support.waiting import is_alive, wait_until
from tuner.workers import supervisor
from tuner.workers.supervisor import Guard, supervise


def shell(script, folder, timeout=60, memory=GIB, **variables):
    return supervise(Command(["sh", "-c", script], variables, folder), folder / "log", timeout, memory)


def test_output_exit_code_and_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("GONE", "here")
    ended = shell('echo "$SET/${GONE-unset}"; echo oops >&2; exit 3', tmp_path, SET="a b", GONE=None)
    assert (ended.code, ended.stopped_by, ended.output) == (3, None, "a b/unset\noops\n")
    assert (tmp_path / "log").read_text().endswith(ended.output)


def test_a_flood_keeps_its_start_and_its_end(tmp_path):
    ended = shell("echo first; yes | head -c 50000000; echo last", tmp_path)
    assert (ended.output[:6], ended.output[-5:]) == ("first\n", "last\n")
    assert (tmp_path / "log").stat().st_size < MIB


def test_the_memory_of_descendants_counts(tmp_path):
    hog = f"{sys.executable} -c \"import time; x = b'1' * (60 << 20); time.sleep(50)\""
    assert shell(f"{hog} & {hog} & wait", tmp_path, memory=100 * MIB).stopped_by == "memory"


# Each starts a process that writes its id to the file `pid`, and that the command does not end.
SLEEPER = "sh -c 'echo $$ > pid; exec sleep 500'"
STRAYS = {
    "in the group": f"{SLEEPER} &",
    "in another group, without the variables": f"(env -i timeout 500 {SLEEPER} &);",
    "a daemon": f"(setsid {SLEEPER} &);",
}


@pytest.mark.parametrize("stray", STRAYS)
def test_what_a_finished_command_left_behind_has_ended(tmp_path, stray):
    pid = int(shell(f"{STRAYS[stray]} until [ -s pid ]; do sleep 0.01; done; cat pid", tmp_path).output)
    with contextlib.suppress(psutil.NoSuchProcess):
        assert not is_alive(psutil.Process(pid))


@pytest.mark.parametrize("stray", [*STRAYS.values(), f"env -i setsid {SLEEPER} &"])
def test_all_that_a_command_started_dies_with_a_killed_supervisor(tmp_path, stray):
    script = (
        "import sys; from pathlib import Path; from tuner.workers.supervisor import *;"
        "supervise(Command(['sh', '-c', sys.argv[1]], folder=(at := Path(sys.argv[2]))), at / 'log', 500, 1 << 40)"
    )
    with subprocess.Popen([sys.executable, "-c", script, f"{stray} sleep 500", tmp_path]) as supervisor:
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        grandchild = psutil.Process(int((tmp_path / "pid").read_text()))
        supervisor.kill()
    wait_until(lambda: not is_alive(grandchild))


def test_a_guard_kills_what_it_adopted_and_spares_the_rest():
    def sleeper(variables):
        return subprocess.Popen(["sleep", "500"], env={**os.environ, **variables})

    with Guard() as other:
        with Guard() as guard:
            adopted, spared = sleeper(guard.adopt()), [sleeper({}), sleeper(other.adopt())]
        codes = [process.poll() for process in spared]
        spared[0].kill()
    assert [process.wait(60) for process in (adopted, *spared)] == [-9] * 3
    assert codes == [None, None]


def test_a_kill_from_outside_is_told_from_a_crash_a_deadline_and_a_lack_of_memory(tmp_path, monkeypatch):
    assert all(shell(script, tmp_path).was_killed for script in ("kill -9 $$", "kill $$", "exit 137"))
    assert not any(shell(script, tmp_path).was_killed for script in ("kill -SEGV $$", "exit 9", "exit 0"))
    assert not shell("sleep 50", tmp_path, timeout=0.1).was_killed
    monkeypatch.setattr(supervisor, "_KERNEL_COUNTERS", tmp_path / "vmstat")
    (tmp_path / "vmstat").write_text("pgfault 1\noom_kill 4\npgmigrate_fail 1\n")
    assert shell("sed -i s/1/2/ vmstat; kill -9 $$", tmp_path).was_killed
    assert not shell("sed -i s/4/5/ vmstat; kill -9 $$", tmp_path).was_killed


def test_our_modules_run_beside_a_user_s_module_of_the_same_name(tmp_path):
    (tmp_path / "compile_backends.py").write_text("raise SystemExit(9)")
    command = Command(module_arguments(sys.executable, "compile_backends.harness"), {"PYTHONPATH": "."}, tmp_path)
    assert supervise(command, tmp_path / "log", 60, GIB).code == 0


def test_pages_that_forks_share_count_once(tmp_path):
    forks = "import os, time; held = b'x' * (60 << 20); os.fork(); os.fork(); time.sleep(1.2)"
    ended = supervise(Command([sys.executable, "-c", forks]), tmp_path / "log", 60, 150 << 20)
    assert ended.succeeded
    assert 60 << 20 < ended.peak_bytes < 100 << 20


def test_pages_that_forks_do_not_share_add_up(tmp_path):
    forks = "import os, time; os.fork(); os.fork(); held = b'x' * (60 << 20); time.sleep(30)"
    assert supervise(Command([sys.executable, "-c", forks]), tmp_path / "log", 60, 150 << 20).stopped_by == "memory"


# What a supervised command leaves in shared memory goes with it, and nothing else does.

DRIVER = """
import sys
from pathlib import Path
from tuner.workers.supervisor import supervise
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
