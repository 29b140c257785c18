"""Real drivers, workers and scripts, some of which are killed or misbehave."""

import itertools
import json
import os
import random
import signal
import time

import optuna
import psutil
import pytest

from benchmarks.soak.processes import command_line
from compile_backends.harness import Report
from tests.support.cli import show, tuner, tuner_in_process
from tests.support.search import Scripted
from tests.support.shell_study import ShellStudy, finish, in_background
from tests.support.waiting import is_alive, wait_until
from tuner.study.failures import has_failed
from tuner.workers.remote import NodeLostError, WorkerLostError

KILLS, BUDGET = 20, 30


def finished(name):
    return {trial["number"]: trial for trial in show(name)["trials"] if trial["outcome"] != "running"}


def test_a_driver_killed_at_random_moments_loses_nothing(tmp_path, home, cluster):
    cluster.add("node")
    # While the trap is set a script hangs, so that one that outlived its driver would be seen.
    script = f"sleep 0.05; [ -e {tmp_path}/trap ] && sleep 100"
    study = ShellStudy(tmp_path, "killed", range(1, 101), compiling=script, running=script, budget={"trials": BUDGET})
    generator, kept, caught = random.Random(0), {}, 0
    for kill in range(KILLS):
        lines, delay, trap = generator.randint(1, 5), generator.expovariate(20), generator.random() < 0.3
        where = ("--ray-address", cluster.address if kill % 3 else "local")
        with in_background(*(("resume", "killed") if kill else ("run", study.file)), *where) as driver:
            said = "".join(driver.stderr.readline() for _ in range(lines))
            if trap:
                (tmp_path / "trap").touch()
                wait_until(study.living_scripts)
            time.sleep(delay)
            assert driver.poll() is None, said + driver.stderr.read()
            caught += bool(study.living_scripts())
            driver.kill()
            said += driver.stderr.readline()
        wait_until(lambda: not study.living_scripts(), seconds=10)
        (tmp_path / "trap").unlink(missing_ok=True)
        now = finished("killed")
        assert kept.items() <= now.items()
        assert {int(line.split()[1].strip(":")) for line in said.splitlines() if "units/s" in line} <= now.keys()
        kept = now
    assert kept
    assert caught >= 3

    result = json.loads(tuner("resume", "killed", "--json").stdout)
    assert kept.items() <= finished("killed").items()
    assert [trial["outcome"] for trial in result["trials"]] == ["ok"] * BUDGET
    assert len({trial["config"]["x"] for trial in result["trials"]}) == BUDGET
    assert all(trial["throughput"] == trial["config"]["x"] for trial in result["trials"])
    stored = optuna.load_study(study_name="killed", storage=f"sqlite:///{home}/studies.db")
    assert [trial.value for trial in stored.trials] == [trial["throughput"] for trial in result["trials"]]


def test_each_misbehaviour_costs_one_trial_at_most(tmp_path, home):
    # The machine is made to seem small, so that eating all its memory is quick and harmless.
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import psutil\nreal = psutil.virtual_memory()\npsutil.virtual_memory = lambda: real._replace(total=300 << 20)"
    )
    once = f"[ -e {tmp_path}/once ] || {{ touch {tmp_path}/once; kill -9 $PPID; sleep 100; }}"
    study = ShellStudy(
        tmp_path,
        "rough",
        range(1, 8),
        compiling="case $1 in 2) sleep 100;; 3) head -c 2G /dev/zero | tail;; esac",
        running=f"case $1 in 4) kill -SEGV $$;; 5) yes | head -c 200M;; 6) {once};; esac",
        timeouts={"compile": "4s", "run": "60s"},
        sampler="grid",
    )
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    result = json.loads(tuner("run", study.file, "--json", env=os.environ | {"PYTHONPATH": path}).stdout)
    outcomes = {trial["config"]["x"]: trial["outcome"] for trial in result["trials"]}
    assert outcomes == {1: "ok", 2: "timeout", 3: "host_oom", 4: "crash", 5: "ok", 6: "ok", 7: "ok"}
    assert [entry.knob for entry in study.ledger("running")].count(6) == 2
    assert max(log.stat().st_size for log in home.glob("logs/*/*.log")) < 1 << 20
    assert not study.living_scripts()


def test_a_detached_study_has_one_driver_and_can_be_stopped(tmp_path):
    study = ShellStudy(tmp_path, "apart", [1, 2, 3], running="[ $1 = 1 ] || sleep 100", sampler="grid")
    started = json.loads(tuner("run", study.file, "--detach", "--json").stdout)
    driver = psutil.Process(started["pid"])
    try:
        wait_until(lambda: len(study.ledger("running")) == 2)
        listed = json.loads(tuner_in_process("list", "--json").stdout)["studies"][0]
        assert (listed["state"], listed["trials_spent"]) == ("running", 1)
        assert "@" in listed["owner"]
        with in_background("resume", "apart") as second:
            assert f"process {driver.pid}" in finish(second, expect=1)[1]
        tuner_in_process("stop", "apart")
        wait_until(lambda: not is_alive(driver) and not study.living_scripts())
    finally:
        if is_alive(driver):
            driver.send_signal(signal.SIGKILL)
    assert show("apart")["state"] == "interrupted"
    assert list(finished("apart")) == [0]
    assert "trial 0: 1" in tuner_in_process("logs", "apart", "driver").stdout


# A kill says nothing about the config that was under way. `benchmarks/soak` makes many more of them.


def test_a_program_that_is_killed_gets_one_more_attempt(tmp_path):
    def killed_at(job, x, attempt):
        return f'[ "$1 $(grep -c "^{job} $1 " kills.ledger)" = "{x} {attempt}" ] && kill -9 $$'

    study = ShellStudy(
        tmp_path,
        "kills",
        [1, 2, 3, 4],
        compiling=f"{killed_at('compiling', 2, 1)}; [ $1 = 3 ] && kill -9 $$",
        running=f"{killed_at('running', 1, 1)}; {killed_at('running', 4, 3)}",  # the third run of 4 confirms it
        confirmation={"rounds": 2},
        sampler="grid",
    )
    done = tuner("run", study.file, "--json")
    result = json.loads(done.stdout)
    outcomes = {trial["config"]["x"]: trial["outcome"] for trial in result["trials"]}
    assert outcomes == {1: "ok", 2: "ok", 3: "host_oom", 4: "ok"}
    assert sorted(entry.knob for entry in study.ledger("compiling")) == [1, 2, 2, 3, 3, 4]
    assert (result["best"]["config"], result["best"]["confirmed"]) == ({"x": 4}, True)
    assert "confirming trial 3: measuring (the last attempt was killed from outside)" in done.stderr


def test_a_dead_raylet_stops_the_study_and_a_dead_driver_leaves_no_worker(tmp_path):
    def found(driver, text):
        family = psutil.Process(driver.pid).children(recursive=True)
        return [process for process in family if text in command_line(process)[:200]]

    study = ShellStudy(tmp_path, "raylet", [1, 2, 3], running="until [ -e go ]; do sleep 0.05; done", sampler="grid")
    with in_background("run", study.file) as driver:
        wait_until(lambda: study.ledger("running"))
        found(driver, "/raylet --")[0].kill()
        (tmp_path / "go").touch()
        assert "Ray has died" in finish(driver, expect=1)[1]
    assert {trial["outcome"] for trial in show("raylet")["trials"]} <= {"ok", "running"}

    with in_background("resume", "raylet") as driver:
        wait_until(lambda: found(driver, "/default_worker.py") or found(driver, "ray::"))
        family = psutil.Process(driver.pid).children(recursive=True)
    wait_until(lambda: not any(map(is_alive, family)), seconds=10)


@pytest.mark.parametrize(
    ("errors", "outcome"),
    [([NodeLostError] * 9 + [WorkerLostError] * 2, "ok"), (itertools.repeat(NodeLostError), "crash")],
)
def test_a_trial_outlasts_many_lost_nodes_but_does_not_take_them_down_for_ever(tiny_llama, errors, outcome):
    errors = iter(errors)

    def run(*_):
        if error := next(errors, None):
            raise error("gone")
        return Report(throughput=1.0)

    (trial,) = Scripted(run).drive(model=str(tiny_llama), budget={"trials": 1}).trials
    assert (trial.outcome, has_failed(trial)) == (outcome, False)
