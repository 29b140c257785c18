"""Holds what a study has stored against what it had stored before, and against its programs' ledger."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from benchmarks.soak.study import Job, Version

Shown = dict[str, Any]  # a study, a trial or a run, as `tuner show --json` prints it
_WHOLE = ("ok", "over_limit", "cut_short")
_IN_FLIGHT = 2  # one run may be timed while the result of the last is on its way to the driver


@dataclass(frozen=True)
class Reading:
    """A stored measurement: a trial, a check for drift or a run of a confirmation."""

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
        again = [*study["drift_checks"], *(study["confirmation"] or {"runs": []})["runs"]]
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
