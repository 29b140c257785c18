"""Studies on real Ray nodes that share no folder."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest

from benchmarks.cluster.loopback import loopback_cluster
from tests.support.cli import show, tuner, tuner_in_process
from tests.support.shell_study import ShellStudy, finish, in_background, overlap
from tests.support.waiting import wait_until


def _with_older_compiler(folder):
    (info := folder / "older" / "iree_base_compiler-3.0.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: iree-base-compiler\nVersion: 3.0.0\n")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(info.parent), os.environ.get("PYTHONPATH")]))}


def test_iree_is_built_on_one_node_run_on_another_and_exported_after_both_are_gone(tiny_llama, tmp_path, monkeypatch):
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    knobs = {"dtype": "fp32", "weight_layout": "panels", "tile_rows": 2}
    study = {"name": "far", "model": "model", "baseline": knobs, "space": knobs | {"batch_size": [1, 8]}}
    study |= {"workload": {"input_tokens": 8, "output_tokens": 4}, "confirmation": {"rounds": 0}}
    (file := tmp_path / "study.json").write_text(json.dumps(study | {"quality": {"tokens": 32}}))
    with loopback_cluster(tmp_path / "nodes") as cluster:
        builder, runner = cluster.add("builder", labels={"tuner-role": "build"}), cluster.add("runner")
        stale = cluster.add("stale", _with_older_compiler(tmp_path), labels={"tuner-role": "build"})
        monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.variables["RAY_AUTH_TOKEN"])
        done = tuner("run", file, "--ray-address", cluster.address, "--json")
    result = json.loads(done.stdout)
    assert re.search(r"not using .*iree-base-compiler was \S+ and is 3.0.0", done.stderr)
    assert not list(stale.glob("cache/module-*"))
    assert [trial["outcome"] for trial in result["trials"]] == ["ok", "ok"]
    assert sorted(trial["compile_cached"] for trial in result["trials"]) == [False, True]
    log = "".join(tuner_in_process("logs", "far", number).stdout for number in (0, 1))
    assert log.count("iree-compile") == 1
    assert all(f"{runner}/cache" in line for line in log.splitlines() if "worker score" in line)
    assert [len(list(node.glob("cache/score-*/"))) for node in (builder, runner)] == [0, 1]
    assert [len(list(node.glob("cache/model-*/model.safetensors"))) for node in (builder, runner)] == [1, 1]

    shutil.rmtree(tmp_path / "nodes")
    (model / "model.safetensors").unlink()  # so it cannot be built again
    tuner_in_process("export", "far", "--out", tmp_path / "out")
    assert subprocess.check_output([sys.executable, tmp_path / "out" / "run.py", "generate", "Hi", "--max-tokens", "3"])
    assert "no Ray cluster answers" in tuner_in_process("resume", "far", "--force", expect=2).stderr


def test_two_studies_share_the_devices_of_one_kind(cluster, tmp_path):
    cluster.add("gpus", num_gpus=2, resources={"accelerator_type:H100": 1})
    cluster.add("other-gpus", num_gpus=4, resources={"accelerator_type:T4": 1})
    (tmp_path / "data").write_bytes(b"\1" * (20 << 20))
    (tmp_path / "studies").mkdir()
    # Our runs wait until both devices have had one, so two of them must overlap.
    met = tmp_path / "met"
    meet = f"touch {met}-$TUNER_DEVICES; until [ -e {met}-0 -a -e {met}-1 ]; do sleep 0.1; done"
    studies = [
        ShellStudy(
            tmp_path / "studies",
            name,
            [1, 2, 3],
            compiling='cp ../data "$2"',
            running=f'{wait}; sleep 0.5; cmp ../data "$2/data" || exit 1',
            device={"name": "h100", "count": 2},
            space={"tp_degree": degree},
            backend={"files": ["../data"]},
        )
        for name, degree, wait in (("ours", 1, meet), ("theirs", 2, ":"))
    ]
    address = ("--ray-address", cluster.address)
    with in_background("run", studies[0].file, *address) as one, in_background("run", studies[1].file, *address) as two:
        said = finish(one)[1]
        finish(two)
    assert "Ray's accelerator type was H100 and is T4" in said
    for study in studies:
        assert [trial["outcome"] for trial in show(study.name)["trials"]] == ["ok"] * 3
        assert sorted(entry.knob for entry in study.ledger("compiled")) == [1, 2, 3]
    runs = [span for study in studies for span in study.spans("running", "ran")]
    compiles = [span for study in studies for span in study.spans("compiling", "compiled")]
    assert {start.node for start, _ in runs} == {"gpus"}
    assert "other-gpus" in {start.node for start, _ in compiles}
    together = [(a[0], b[0]) for a, b in itertools.combinations(runs, 2) if overlap(a, b)]
    assert together
    assert all({a.devices, b.devices} == {"0", "1"} for a, b in together)
    assert {start.devices for start, _ in runs} == {"0", "1", "0,1"}


def test_a_lost_node_costs_no_trial_and_a_new_one_is_used(cluster, tmp_path):
    cluster.add("head", num_cpus=0)
    cluster.add("doomed")
    hang = '[ $1 = 2 -a "$NODE_NAME" = doomed ] && sleep 100'
    study = ShellStudy(tmp_path, "spot", [1, 2, 3], running=hang, sampler="grid")
    with in_background("run", study.file, "--ray-address", cluster.address) as driver:
        wait_until(lambda: len(study.ledger("running")) == 2, seconds=120)
        cluster.add("spare")
        cluster.kill("doomed")
        finish(driver)
    assert [trial["outcome"] for trial in show("spot")["trials"]] == ["ok"] * 3
    assert [(entry.knob, entry.node) for entry in study.ledger("ran")] == [(1, "doomed"), (2, "spare"), (3, "spare")]
    assert not study.living_scripts()

    # The address is remembered, and a request that no node can meet is refused.
    cluster.kill("spare")
    cluster.add("bare", labels={"tuner-role": "build"})
    assert "no node of the cluster can run this study" in tuner("resume", "spot", expect=2).stderr


def test_the_last_node_is_shut_down_and_the_trial_that_it_killed_goes_on_on_the_next(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_NODE_WAIT", "3m")
    cluster.add("head", num_cpus=0)
    cluster.add("doomed")
    study = ShellStudy(tmp_path, "last", [1], running='[ "$NODE_NAME" = doomed ] && sleep 100')
    with in_background("run", study.file, "--ray-address", cluster.address) as driver:
        wait_until(lambda: study.ledger("running"), seconds=120)
        # A host that shuts down may end the command while Ray's worker still lives to report that as a crash.
        script = psutil.Process(study.ledger("running")[0].pid)
        next(parent for parent in script.parents() if parent.name() == "raylet").suspend()
        script.terminate()
        time.sleep(1)
        cluster.kill("doomed")
        next(line for line in driver.stderr if "asking the cluster for a node with 1 CPU" in line)
        cluster.add("next")
        finish(driver)
    assert [trial["outcome"] for trial in show("last")["trials"]] == ["ok"]
    assert [entry.node for entry in study.ledger("compiled")] == ["doomed", "next"]


@pytest.mark.parametrize(
    ("address", "said"), [("closed", "no Ray cluster answers"), ("head", "HOST:PORT"), ("ray://head:1", "Ray job")]
)
def test_a_wrong_address_is_refused_before_the_study_takes_its_name(tmp_path, address, said):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = address.replace("closed", f"127.0.0.1:{unused.getsockname()[1]}")
        study = ShellStudy(tmp_path, "nowhere", [1])
        assert said in tuner_in_process("run", study.file, "--ray-address", address, expect=2).stderr
    assert "nowhere" not in tuner_in_process("list").stdout
