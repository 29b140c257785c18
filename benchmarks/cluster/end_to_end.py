"""Runs studies on clusters as people make them, and checks each result: `python -m benchmarks.cluster.end_to_end`.

Name some scenarios to run only those. `jobs` needs `ray[default]`. Everything stays on loopback.

Clusters are made with `ray start --head`. Workers come from Ray's fake provider, under both versions of the autoscaler;
none is joined with `ray start --address`.

- `jobs`: A job that fails, is stopped, is resumed by a second job without its upload, and is exported after the cluster
  has gone
- `from_zero`: Two nodes of the right type are started, used and given back. A device that no group has is refused. No
  request outlives Ctrl-C or `kill -9`
- `lost_nodes`: The only worker is killed, shut down and preempted, all during one trial, and the next is drained. Every
  trial ends `ok`, and no other is repeated
"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from benchmarks.cluster.started import User, finish, kill_with_children, seconds_until, started_cluster

_AUTO = ("--ray-address", "auto")
_GPU_GROUPS = {kind: {"CPU": 1, "GPU": 1, f"accelerator_type:{kind}": 1} for kind in ("A10G", "H100", "T4")}


def jobs(folder: Path) -> Iterator[str]:
    with started_cluster(folder / "ray", head_cpus=2, jobs=True) as cluster:
        user = User(cluster, folder)
        (user.folder / "storage.py").write_text("raise SystemExit('the upload is on the import path')")
        finish(user.start("run", user.write_study("direct"), *_AUTO))
        assert user.outcomes("direct") == ["ok"] * 3
        yield "a study runs on the head that `ray start` made"

        def submit(*command: str, options: tuple[str, ...] = ("--working-dir", ".")) -> tuple[int, str]:
            variables = {name: value for name, value in user.variables.items() if name.startswith("TUNER_")}
            options = (*options, "--runtime-env-json", json.dumps({"env_vars": variables}))
            done = cluster.ray("job", "submit", *options, "--", "tuner", *command, cwd=user.folder, timeout=300)
            return done.returncode, done.stdout

        code, said = submit("run", "absent.yaml", *_AUTO)
        assert code
        assert "failed with exit code 2" in said, said
        yield "a job with a missing study file fails with exit code 2"

        file, flag = user.write_study("job"), user.hang("job", 2)
        options = ("--working-dir", ".", "--no-wait", "--submission-id", "first", "--entrypoint-num-cpus", "1")
        submit("run", file, *_AUTO, options=options)
        seconds_until(lambda: user.runs("job", 2))
        (script,) = running("job-run.sh", cluster.head)
        cluster.ray("job", "stop", "first")
        said = cluster.ray("job", "logs", "first").stdout
        assert "trial 0: " in said, said
        assert "tuner resume job" in said, said
        assert "\x1b" not in said.partition("Running entrypoint")[2], said
        seconds_until(lambda: not script.is_running() or script.status() == psutil.STATUS_ZOMBIE)
        yield "`ray job stop` ends the running trial, and the job's log says how to go on"

        flag.unlink()
        copies = [copy.name for copy in (user.home / "jobs").iterdir() if (copy / file).exists()]
        (upload,) = Path(cluster.variables["RAY_TMPDIR"]).glob(f"ray/session_latest/*/*/{copies.pop()}")
        shutil.rmtree(upload)
        code, said = submit("resume", "job", options=())
        assert not code, said
        assert user.outcomes("job") == ["ok"] * 3
        assert [len(user.runs("job", x)) for x in (1, 2, 3)] == [1, 2, 1]
        yield "a second job resumes it without the first one's upload, and repeats only the stopped trial"
    shutil.rmtree(user.folder)
    user.folder.mkdir()
    finish(user.start("export", "job", "--out", "out"))
    assert list((user.folder / "out").rglob("job-run.sh"))
    yield "the winner is exported, with its scripts, after the cluster has gone"


def running(script: str, ancestor: psutil.Process) -> list[psutil.Process]:
    descendants = ancestor.children(recursive=True)
    return [p for p in psutil.process_iter(["cmdline"]) if p in descendants and script in (p.info["cmdline"] or ())]


def from_zero(autoscaler: int, folder: Path) -> Iterator[str]:
    with started_cluster(folder / "ray", head_cpus=1, groups=_GPU_GROUPS, autoscaler=autoscaler) as cluster:
        user = User(cluster, folder)
        file, flag = user.write_study("gpus", 4, device={"name": "h100", "count": 2}), user.hang("gpus", 1)
        driver = user.start("run", file, *_AUTO)
        seconds = seconds_until(lambda: user.runs("gpus") or driver.poll() is not None)
        seconds_until(lambda: len(set(user.runs("gpus"))) == 2 or driver.poll() is not None)
        flag.unlink()
        said = finish(driver)
        assert "asking the cluster for a node with 1 GPU of type H100" in said, said
        assert user.outcomes("gpus") == ["ok"] * 4
        assert set(user.runs("gpus")) == set(cluster.workers()) == {"worker-1", "worker-2"}, said
        yield f"two H100 nodes of three types are started, and the first run begins after {seconds:.0f} s"
        yield f"they are given back {seconds_until(lambda: not cluster.workers()):.0f} s after the study's end"

        assert "measuring on the cluster's head" in finish(user.start("run", user.write_study("cpu", 1), *_AUTO))
        yield "a study of the cpu uses the head's CPUs, and says so"

        file, started = user.write_study("absent", device="gaudi3"), time.monotonic()
        said = finish(user.start("run", file, *_AUTO), expect=2)
        assert "the autoscaler starts no node with 1 HPU" in said, said
        yield f"a device that no group has is refused after {time.monotonic() - started:.0f} s"

        for ending in (signal.SIGINT, signal.SIGKILL):
            driver = user.start("run", file, *_AUTO, TUNER_NODE_WAIT="10m")
            seconds_until(lambda: "'HPU'" in cluster.ray("status").stdout or time.sleep(3))
            driver.send_signal(ending)
            assert "Traceback" not in driver.communicate()[1]
            seconds_until(lambda: time.sleep(3) or "'HPU'" not in cluster.ray("status").stdout)
            yield f"the request is withdrawn after {ending.name}"


def lost_nodes(autoscaler: int, folder: Path) -> Iterator[str]:
    with started_cluster(folder / "ray", head_cpus=0, groups={"cpu": {"CPU": 1}}, autoscaler=autoscaler) as cluster:
        user = User(cluster, folder)
        file, flag = user.write_study("spot"), user.hang("spot", 2)
        driver = user.start("run", file, *_AUTO)

        def shut_down(raylet: psutil.Process) -> None:
            """As a host does: the trial's own process happens to be signalled first."""
            running("spot-run.sh", raylet)[0].terminate()
            time.sleep(1)
            raylet.terminate()

        def drain(raylet: psutil.Process) -> None:
            node = raylet.environ()["RAY_CLOUD_INSTANCE_ID"]
            reason = ("--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "spot")
            assert not cluster.ray("drain-node", "--address", cluster.address, "--node-id", node, *reason).returncode

        def preempt(raylet: psutil.Process) -> None:
            drain(raylet)
            kill_with_children(raylet)

        seconds_until(lambda: user.runs("spot", 2) or driver.poll() is not None)
        for number, (how, lose) in enumerate(
            {"killed": kill_with_children, "shut down": shut_down, "preempted": preempt}.items(), 1
        ):
            lose(cluster.workers()[user.runs("spot", 2)[-1]])
            seconds = seconds_until(lambda n=number: len(user.runs("spot", 2)) > n or driver.poll() is not None)
            assert driver.poll() is None, driver.communicate()[1]
            yield f"the only node, which holds the build, is {how}: its trial runs on a new one after {seconds:.0f} s"
        drain(cluster.workers()[drained := user.runs("spot", 2)[-1]])
        flag.unlink()
        finish(driver)
        assert user.runs("spot", 3) != [drained]
        assert drained not in cluster.workers()
        yield "a drained node finishes its trial, gets no other, and is let go"
        assert user.outcomes("spot") == ["ok"] * 3
        assert [len(user.runs("spot", x)) for x in (1, 2, 3)] == [1, 4, 1]
        yield "no trial is recorded as a failure, and no other trial is repeated"


SCENARIOS = {"jobs": jobs} | {
    f"{scenario.__name__}_v{version}": partial(scenario, version)
    for scenario in (from_zero, lost_nodes)
    for version in (1, 2)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    names, failed = parser.parse_args().scenarios or list(SCENARIOS), []
    if unknown := [name for name in names if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}")
    for name in names:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            try:
                for result in SCENARIOS[name](Path(folder)):
                    print(f"{name}: {result}", flush=True)
            except Exception:
                failed.append(name)
                traceback.print_exc()
            finally:
                for child in psutil.Process().children():
                    kill_with_children(child)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
