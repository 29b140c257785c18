"""Takes one study through its kills to its end, and checks it after each."""

import contextlib
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.soak import processes
from benchmarks.soak.checks import Checker
from benchmarks.soak.driver import Driver, HungError
from benchmarks.soak.plan import Kill, Plan
from benchmarks.soak.study import NAME, Study, Version
from storage import trial_rows
from tests.support.postgres import Postgres
from tests.support.waiting import is_alive

_ENDS_THE_DRIVER = ("driver", "raylet")


class Ordeal:
    def __init__(self, plan: Plan, folder: Path, postgres: Postgres | None) -> None:
        self._plan, self._checker = plan, Checker()
        self._study = Study(plan, folder, postgres.new_database() if postgres and plan.on_postgres else None)
        self._database = psutil.Process().children()  # only the database's server has been started so far
        self._kills: list[dict[str, Any]] = []
        self._faults: list[str] = []
        self._in_force: Version | None = None
        self._drivers = 0

    def run(self) -> dict[str, Any]:
        try:
            for version, kills in zip(self._study.versions, self._plan.stages, strict=False):
                self._finish(version, list(kills))
        except HungError:
            self._faults.append("stuck: the driver made no progress")
        finally:
            processes.kill(processes.descendants(but=self._database))
        stored = self._study.stored()
        return {
            "seed": self._plan.seed,
            "kills": self._kills,
            "trials": len(stored[1]["trials"]) if stored else 0,
            "faults": list(dict.fromkeys(self._faults)),
        }

    def _finish(self, version: Version, kills: list[Kill]) -> None:
        """Starts drivers, as a user would, until one of them ends by itself."""
        file, is_killed = self._study.write(version), True
        while is_killed:
            is_updating = self._in_force != version or (kills and kills[0].moment == "update")
            update = ("--update", file) if is_updating else ()
            arguments = ("resume", NAME, *update) if self._in_force else ("run", file)
            self._drivers += 1
            driver = Driver(self._study, self._study.folder / f"driver-{self._drivers}.log", *arguments)
            is_killed = self._strike(driver, kills)
            driver.await_end()
            self._faults += processes.leftovers(processes.descendants(but=self._database), ())
            processes.reap_orphans(but=self._database)
            self._check(driver, version, is_killed)
            if is_killed and self._kills[-1]["moment"] == "update":
                self._kills[-1]["before_the_commit"] = self._in_force != version
            if self._plan.updates_midway and version == self._study.versions[0]:
                return

    def _strike(self, driver: Driver, kills: list[Kill]) -> bool:
        """Makes the kills in turn. It returns True after one that ends the driver."""
        hit = defaultdict[object, set[int]](set)
        while kills and driver.child.poll() is None:
            kill = kills[0]
            # A trial that is killed again and again is meant to fail, so kills of one kind take different configs.
            spared = hit[kill.victim == "worker", kill.moment == "confirmation"]
            job = driver.await_moment(kill, spared)
            victim = self._connection() if kill.victim == "database" else driver.find(kill.victim, job)
            if not victim or not self._kill(kill, victim, driver):
                kills[0] = replace(kill, share=kill.share / 2)  # the victim had ended, so the next try comes sooner
            elif kills.pop(0).victim in _ENDS_THE_DRIVER:
                return True
            elif job:
                spared.add(job.x)
        return False

    def _kill(self, kill: Kill, victim: psutil.Process, driver: Driver) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.suspend()  # it stays at this moment while its descendants and their ports are listed
        if not is_alive(victim):
            return False
        doomed = processes.family(victim)
        ports, in_a_write = processes.ports_of(doomed), kill.moment == "recording" and bool(self._study.journaled())
        moment = "confirmation" if driver.is_confirming() else kill.moment
        self._checker.kills.append(killed_at := time.time())
        processes.kill([victim])
        if kill.victim == "raylet":  # its workers may finish their jobs, and the driver then stops
            driver.await_end()
            killed_at = time.time()
        self._faults += processes.leftovers(doomed, ports)
        seen = {"processes": len(doomed) - 1, "ports": len(ports), "seconds": round(time.time() - killed_at, 2)}
        self._kills.append({"moment": moment, "victim": kill.victim, "in_a_write": in_a_write, **seen})
        return True

    def _connection(self) -> psutil.Process | None:
        """A PostgreSQL process that serves the driver. When it is killed, the whole server restarts and recovers."""
        members = (member for server in self._database for member in processes.family(server))
        return next((member for member in members if "[local]" in processes.command_line(member)), None)

    def _check(self, driver: Driver, wanted: Version, is_killed: bool) -> None:
        if "Traceback" in driver.said() or (driver.child.returncode and not is_killed):
            self._faults.append(f"stuck: the driver exited with {driver.child.returncode}: {driver.said()[-300:]}")
        if not (stored := self._study.stored()):
            self._faults += ["lost: the study is gone"] * bool(self._in_force or driver.announced())
            return
        (self._in_force, study), jobs = stored, self._study.jobs()
        self._faults += self._checker.stored(self._in_force, study, jobs, driver.announced())
        if is_killed:
            for entry in (each for each in self._study.journaled() if "trial" in each):
                trial = trial_rows.load(entry["number"], entry["trial"])
                if (latest := trial.latest_attempt) is not None:
                    self._checker.journaled[trial.number] = trial.measurements[latest].ended_at
            self._checker.excuse_work_under_way(study, jobs, driver.is_confirming())
        else:
            self._faults += self._checker.ended(wanted, study, jobs)
