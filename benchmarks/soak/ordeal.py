"""Takes one study through its kills to its end, and checks it after each."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from benchmarks.soak import processes
from benchmarks.soak.driver import Driver, HungError
from benchmarks.soak.plan import NAME, Job, Kill, Plan, Study, Version
from storage import trial_rows
from tests.support.postgres import Postgres
from tests.support.waiting import is_alive

_ENDS_THE_DRIVER = ("driver", "raylet")


# Holds what a study has stored against what it had stored before, and against its programs' ledger.

Shown = dict[str, Any]  # a study, a trial or a run, as `tuner show --json` prints it
_WHOLE = ("ok", "over_limit", "cut_short")
_IN_FLIGHT = 2  # one run may be timed while the result of the last is on its way to the driver


@dataclass(frozen=True)
class Reading:
    """A stored measurement: a trial, a check for drift, a run of a confirmation or a replay."""

    x: int
    started: float
    ended: float

    @staticmethod
    def of(x: int, run: Shown) -> "Reading":
        started, ended = (datetime.fromisoformat(run[key]).timestamp() for key in ("started_at", "ended_at"))
        return Reading(x, started, ended + 0.001)  # stored times are cut to the millisecond

    def covers(self, job: Job) -> bool:
        return job.kind == "run" and job.x == self.x and self.started <= job.started <= self.ended


@dataclass
class Checker:
    """Each check yields the faults that it finds."""

    kills: list[float] = field(default_factory=list)  # when each was made
    journaled: dict[int, str] = field(default_factory=dict)  # when each trial ended that a dead driver's journal held
    _finished: dict[int, Shown] = field(default_factory=dict)
    _readings: set[Reading] = field(default_factory=set)
    _excused: set[Job] = field(default_factory=set)

    def stored(self, version: Version, study: Shown, jobs: Sequence[Job], announced: set[int]) -> Iterator[str]:
        """For any moment at which no driver runs. `announced` has the trials whose results a driver has printed."""
        trials = study["trials"]
        finished = {trial["number"]: trial for trial in trials if trial["outcome"] != "running"}
        for number in sorted(self._finished.keys() | announced):
            before, now = self._finished.get(number), finished.get(number)
            if number < len(trials) and (trials[number]["repeats"] or (before and before["disturbed"])):
                continue  # a disturbed reading is meant to be replaced
            if not now or (before and any(before[key] != now[key] for key in ("config", "ended_at", "throughput"))):
                yield f"lost: the result of trial {number} is gone"
        self._finished = finished
        for x, count in Counter(trial["config"]["x"] for trial in trials).items():
            if count > 1:
                yield f"doubled: x={x} has {count} trials"
        again = [*study["drift_checks"], *(study["confirmation"] or {"runs": []})["runs"], *study["replays"]]
        for number, run in [*finished.items(), *((run["trial"], run) for run in again)]:
            x = trials[number]["config"]["x"]
            is_current = run is finished.get(number)  # a check for drift keeps its verdict under an older limit
            if run["outcome"] not in (version.verdicts(x) if is_current else _WHOLE):
                yield f"wrong verdict: x={x} is {run['outcome']}, {run['reason']}"
            elif run["outcome"] in _WHOLE:
                missed_nothing = not version.limit and run["attainment"] in (1, None)
                yield from self._is_in_the_ledger(Reading.of(x, run), jobs, missed_nothing)
                if version.limit and run["throughput"] != 10 + x:
                    yield f"wrong verdict: x={x} has the throughput {run['throughput']}"

    def _is_in_the_ledger(self, reading: Reading, jobs: Sequence[Job], missed_nothing: bool) -> Iterator[str]:
        """A server that `missed_nothing` answered every request, and may have been killed after the last."""
        self._readings.add(reading)
        kills = sum(reading.started <= kill <= reading.ended for kill in self.kills)
        runs = [job for job in jobs if reading.covers(job)]
        if not runs or not (runs[-1].ended or (kills and missed_nothing)):
            yield f"wrong verdict: x={reading.x} has a reading that no whole run gave"
        if len(runs) > 1 + kills:
            yield f"doubled: x={reading.x} was run {len(runs)} times for one reading"

    def excuse_work_under_way(self, study: Shown, jobs: Sequence[Job], was_confirming: bool) -> None:
        """A driver's death may cost its unfinished trials, a check for drift, and an unfinished confirmation."""
        runs = [job for job in jobs if job.kind == "run"]
        unfinished = {trial["config"]["x"] for trial in study["trials"] if trial["outcome"] == "running"}
        self._excused.update(runs[-_IN_FLIGHT:], (job for job in runs if job.x in unfinished))
        if was_confirming and not study["confirmation"]:
            searched_until = max(Reading.of(0, trial).ended for trial in study["trials"])
            self._excused.update(job for job in runs if job.started > searched_until)

    def unstored_runs(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if job.kind == "run" and not any(each.covers(job) for each in self._readings)]

    def ended(self, version: Version, study: Shown, jobs: Sequence[Job]) -> Iterator[str]:
        """For a driver that ended by itself, after `stored`."""
        measured = sorted(trial["config"]["x"] for trial in self._finished.values())
        if study["state"] != "finished" or measured != [*range(1, version.highest + 1)]:
            yield f"lost: the study is {study['state']}, with results for x in {measured}"
        for trial in study["trials"]:
            if self.journaled.get(trial["number"], trial["ended_at"]) != trial["ended_at"] and not trial["repeats"]:
                yield f"lost: the result of trial {trial['number']} was in the journal, and is gone"
        replaced = {trial["config"]["x"] for trial in study["trials"] if trial["repeats"]}
        for job in self.unstored_runs(jobs):
            if job not in self._excused and job.x not in replaced:
                yield f"doubled: x={job.x} had a run that is not stored, and that no kill explains"
        used: set[int] = set()
        for job in jobs:
            if job.kind == "run":
                used.add(job.x)
            elif job.x in used:
                yield f"doubled: x={job.x} was compiled again after it had run"
        # A served study's speeds are real, so noise may choose among its leaders.
        best = study["best"]
        if not best or not best["confirmed"] or best["config"]["x"] != (version.limit or best["config"]["x"]):
            yield f"wrong verdict: the winner is {best and best['config']}"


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
