"""One `tuner run` or `tuner resume`, which is watched from outside for the moment to kill."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path

import psutil

from benchmarks.soak import processes
from benchmarks.soak.plan import Job, Kill, Study
from tests.support.cli import COMMAND
from tests.support.waiting import is_alive

_PATIENCE_SECONDS = 300
# About how long these take: a compile or a plain run, a served run, a worker's start, and storing a result.
_JOB_SECONDS, _SERVER_SECONDS, _WORKER_SECONDS, _WRITE_SECONDS = 0.2, 1.2, 0.5, 0.004
_UPDATE_SECONDS = 0.09  # of CPU time, from taking the lease until a little after the update's commit
_RAY_TITLES = {"worker": r"ray::|\S+ \S+/(default|setup)_worker\.py", "raylet": r"\S+/raylet "}


class HungError(Exception):
    pass


class Driver:
    def __init__(self, study: Study, log: Path, *arguments: str | Path) -> None:
        self._study, self._log, self._old_journals = study, log, study.journals()
        variables = {
            "TUNER_HOME": str(study.home.folder),
            "TUNER_STORAGE": study.url or "",
            "TUNER_LOCKS": str(study.folder),
            "TMPDIR": str(study.folder),
            "TUNER_INTERFERENCE_LIMIT": "100%",  # otherwise each trial would wait for a quiet machine
        }
        with log.open("w") as output:
            self.child = subprocess.Popen(
                [*COMMAND, *arguments], stdout=output, stderr=output, env=os.environ | variables
            )
        self.process = psutil.Process(self.child.pid)

    def said(self) -> str:
        return self._log.read_text(errors="replace")

    def announced(self) -> set[int]:
        """The trials whose results it has printed."""
        return {int(number) for number in re.findall(r"^trial (\d+): .*\)$", self.said(), re.MULTILINE)}

    def is_confirming(self) -> bool:
        return "\nconfirming " in self.said()

    def wait_for(self, condition: Callable[[], object], poll_seconds: float = 0.01) -> bool:
        """False if the driver ends first."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.child.poll() is None:
            if condition():
                return True
            if time.monotonic() > deadline:
                raise HungError
            time.sleep(poll_seconds)
        return False

    def await_end(self) -> None:
        self.wait_for(lambda: False, 0.1)

    def await_moment(self, kill: Kill, spared: Collection[int]) -> Job | None:
        """Waits for the moment or for the driver's end. It returns the job that is under way, whose x is not spared."""
        if kill.moment == "start-up":
            self._await_start_up(kill)
            return None
        if kill.moment == "update":
            self.wait_for(lambda: self._study.journals() - self._old_journals)
            self._let_compute(kill.share * _UPDATE_SECONDS)
            return None
        if kill.moment == "confirmation":
            self.wait_for(self.is_confirming)
        job = self._next_job("compile" if kill.moment == "compile" else "run", spared)
        if kill.moment == "recording":
            self.wait_for(self._study.journaled, _WRITE_SECONDS / 2)
            time.sleep(kill.share * _WRITE_SECONDS)
        else:
            is_server = self._study.is_served and kill.moment != "compile"
            time.sleep(kill.share * (_SERVER_SECONDS if is_server else _JOB_SECONDS))
        return job

    def _await_start_up(self, kill: Kill) -> None:
        if kill.victim == "worker":
            self.wait_for(lambda: ": compiling" in self.said() and self.find("worker", None))
            time.sleep(kill.share * _WORKER_SECONDS)
            return
        # Imports, opening or creating the database, and starting Ray each get a third of the kills.
        parts = [(lambda: True, 1.2), (self._has_database, 0.9), (lambda: "starting Ray" in self.said(), 0.3)]
        part, share = divmod(kill.share * len(parts), 1)
        has_begun, cpu_seconds = parts[int(part)]
        self.wait_for(has_begun)
        self._let_compute(share * cpu_seconds)

    def _let_compute(self, seconds: float) -> None:
        """Counts the driver's CPU time, so that a busy machine does not move the moment. The first trial ends it."""

        def used() -> float:
            return int(Path(f"/proc/{self.child.pid}/schedstat").read_text().split()[0]) / 1e9

        if self.child.poll() is None:
            until = used() + seconds
            self.wait_for(lambda: used() >= until or "\ntrial " in self.said())

    def find(self, victim: str, job: Job | None) -> psutil.Process | None:
        """The driver's own descendant that has this role. Of several workers, it is the one that runs the job."""
        if victim == "driver":
            return self.process if is_alive(self.process) else None
        line: list[psutil.Process] = []  # the job's program, and then its ancestors below the driver
        with contextlib.suppress(psutil.Error, ValueError):
            if job and is_alive(program := psutil.Process(job.pid)):
                ancestors = [program, *program.parents()]
                line = ancestors[: ancestors.index(self.process)]
        if title := _RAY_TITLES.get(victim):
            candidates = line or processes.family(self.process)
            return next((each for each in candidates if re.match(title, processes.command_line(each))), None)
        return line[victim == "client"] if line else None

    def _next_job(self, kind: str, spared: Collection[int]) -> Job | None:
        known = len(self._study.jobs())

        def new() -> Job | None:
            jobs = self._study.jobs()[known:]
            return next((job for job in jobs if job.kind == kind and job.x not in spared), None)

        self.wait_for(new)
        return new()

    def _has_database(self) -> bool:
        with contextlib.suppress(OSError):
            files = [str(link.readlink()) for link in Path(f"/proc/{self.child.pid}/fd").iterdir()]
            return any(file.startswith("socket:") or file.endswith("studies.db") for file in files)
        return False
