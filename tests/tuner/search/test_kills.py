"""A kill says nothing about the config that was under way. `benchmarks/soak` makes many more of them."""

import json

import psutil

from benchmarks.soak.processes import command_line
from tests.support.cli import show, tuner
from tests.support.shell_study import ShellStudy, finish, in_background
from tests.support.waiting import is_alive, wait_until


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
