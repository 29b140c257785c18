"""Each check of the soak fails when its fault is there."""

import copy
import socket
import subprocess
from datetime import UTC, datetime

import psutil
import pytest

from benchmarks.soak import processes
from benchmarks.soak.ordeal import Checker
from benchmarks.soak.plan import KILLS, Job, Version, plan_of

VERSION = Version(highest=2, limit=2)


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def trial(x):
    times = {"started_at": at(10 * x), "ended_at": at(10 * x + 9)}
    verdict = {"outcome": "ok", "reason": None, "throughput": 10 + x, "disturbed": False, "repeats": 0}
    return {"number": x - 1, "config": {"x": x}, **verdict, **times}


STUDY = {
    "state": "finished",
    "trials": [trial(1), trial(2)],
    "best": trial(2) | {"confirmed": True},
    "drift_checks": [],
    "confirmation": None,
    "replays": [],
}
JOBS = [Job("compile", 1, 1, 11, 12), Job("run", 1, 2, 13, 14), Job("compile", 2, 3, 21, 22), Job("run", 2, 4, 23, 24)]


def faults(spoil):
    checker, study, jobs = Checker(), copy.deepcopy(STUDY), list(JOBS)
    assert not [*checker.stored(VERSION, STUDY, JOBS, {0, 1})]
    spoil(study, jobs, checker)
    return [*checker.stored(VERSION, study, jobs, set()), *checker.ended(VERSION, study, jobs)]


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda study, *_: study["trials"].pop(), "lost: the result of trial 1"),
        (lambda study, *_: study["trials"][0].update(ended_at=at(18)), "lost: the result of trial 0"),
        (lambda study, *_: study.update(state="interrupted"), "lost: the study is interrupted"),
        (lambda _, __, checker: checker.journaled.update({0: at(5)}), "was in the journal"),
        (lambda study, *_: study["trials"].append(trial(2) | {"number": 2}), "doubled: x=2 has 2 trials"),
        (lambda _, jobs, __: jobs.append(Job("run", 2, 5, 25, 26)), "doubled: x=2 was run 2 times"),
        (lambda _, jobs, __: jobs.append(Job("run", 1, 5, 40, 41)), "doubled: x=1 had a run that is not stored"),
        (lambda _, jobs, __: jobs.append(Job("compile", 1, 5, 40, 41)), "doubled: x=1 was compiled again"),
        (lambda study, *_: study["trials"][0].update(outcome="host_oom"), "wrong verdict: x=1 is host_oom"),
        (lambda study, *_: study["trials"][0].update(throughput=12), "wrong verdict: x=1 has the throughput"),
        (lambda _, jobs, __: jobs.append(Job("run", 2, 5, 25, None)), "wrong verdict: x=2 has a reading that no"),
        (lambda study, *_: study["best"].update(config={"x": 1}), "wrong verdict: the winner"),
    ],
)
def test_a_fault_is_found(spoil, fault):
    assert fault in "\n".join(faults(spoil))


def test_a_run_that_a_kill_made_necessary_is_no_fault():
    def run_again(_, jobs, checker):
        checker.kills.append(24)
        jobs.append(Job("run", 2, 5, 25, 26))

    assert faults(run_again) == []


def test_a_process_and_a_port_that_are_left_are_found(monkeypatch):
    monkeypatch.setattr(processes, "_DYING_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        child, number = subprocess.Popen(["sleep", "60"], pass_fds=[listener.fileno()]), listener.getsockname()[1]
    left = [psutil.Process(child.pid)]
    found = processes.leftovers(left, processes.ports_of(left))
    assert [fault.partition(":")[0] for fault in found] == ["process left", "port left"]
    assert found[1].endswith(f"TCP {number}")
    assert child.wait() == -9


def test_a_seed_always_gives_the_same_kills():
    plans = [plan_of(seed) for seed in range(40)]
    assert plans == [plan_of(seed) for seed in range(40)]
    assert {sum(map(len, plan.stages)) for plan in plans} == {KILLS}
    assert len({(plan.is_served, plan.on_postgres, len(plan.stages)) for plan in plans}) == 8
