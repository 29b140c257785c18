"""One study through real Ray and real IREE: killed, resumed, exported and run."""

import contextlib
import ipaddress
import json
import subprocess
import venv
from importlib import metadata
from pathlib import Path

import optuna
import psutil
import pytest
from tokenizers import Tokenizer

from tests.support.cli import COMMAND, show, tuner, tuner_in_process
from tests.support.oracle import Oracle
from tests.support.waiting import is_alive, wait_until

STUDY = """
name: whole
model: {model}
workload: {{input_tokens: 20, output_tokens: 12}}
limits: {{memory: 300MiB}}
baseline: {{dtype: fp32, weight_layout: panels, tile_rows: 2}}
space: {{dtype: fp32, weight_layout: panels, tile_rows: 2, batch_size: [1, 8, 16, 100000]}}
confirmation: {{rounds: 2}}
"""


def assert_only_loopback(processes):
    connections = [c for p in processes if is_alive(p) for c in p.net_connections()]
    assert any(connection.status == psutil.CONN_LISTEN for connection in connections)
    for end in (end for connection in connections for end in (connection.laddr, connection.raddr) if end):
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback


def python_with_only(requirements, folder):
    """A new environment with links to just these packages, as pip would install them there."""
    venv.create(folder)
    site = next(folder.glob("lib/python*/site-packages"))
    for name, version in (line.split("==") for line in requirements.read_text().split()):
        distribution = metadata.distribution(name)
        assert distribution.version == version
        for file in (file for file in distribution.files if ".." not in file.parts):
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            (site / file).symlink_to(distribution.locate_file(file))
    return folder / "bin" / "python"


def test_killed_resumed_exported_and_run(tiny_llama, tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for ours in ("storage", "search_spaces", "compile_backends"):
        Path(f"{ours}.py").write_text("raise SystemExit('a module of the user was imported')")
    Path("study.yaml").write_text(STUDY.format(model=tiny_llama))

    with subprocess.Popen([*COMMAND, "run", "study.yaml"], stderr=subprocess.PIPE, text=True) as driver:
        lines = iter(driver.stderr)
        assert any("trial 2: measuring" in line for line in lines)
        family = psutil.Process(driver.pid).children(recursive=True)
        assert_only_loopback([psutil.Process(driver.pid), *family])
        driver.kill()

    def is_a_worker(process):
        with contextlib.suppress(psutil.NoSuchProcess):  # it may die between the two questions
            return is_alive(process) and "compile_backends" in " ".join(process.cmdline())

    wait_until(lambda: not any(map(is_a_worker, family)))

    before = show("whole")
    assert before["state"] == "interrupted"
    assert [trial["outcome"] for trial in before["trials"]] == ["ok", "ok", "running"]

    Path("study.yaml").unlink()
    after = json.loads(tuner("resume", "whole", "--json").stdout)
    assert after["state"] == "finished"
    assert after["trials"][:2] == before["trials"][:2]
    ran = [trial for trial in after["trials"] if trial["outcome"] != "screened"]
    assert sorted(trial["config"]["batch_size"] for trial in ran) == [1, 8, 16]
    assert [trial["compile_cached"] for trial in ran] == [False, True, True]
    for trial in ran:
        assert trial["peak_bytes"] == pytest.approx(trial["predicted_bytes"], rel=0.3)
        assert trial["perplexity_increase"] == pytest.approx(0, abs=1e-4)
    assert after["best"]["number"] == after["confirmation"]["winner"]
    stored = optuna.load_study(study_name="whole", storage=f"sqlite:///{home}/studies.db")
    assert stored.best_value == max(trial["objective"] for trial in ran)

    assert "finished" in tuner_in_process("list").stdout
    assert "iree-compile" in tuner_in_process("logs", "whole", 0).stdout
    assert "exists" in tuner_in_process("run", "--model", tiny_llama, "--name", "whole", expect=2).stderr

    tuner_in_process("export", "whole", "--out", "out")
    assert "not an empty folder" in tuner_in_process("export", "whole", "--out", "out", expect=2).stderr
    home.rename(tmp_path / "moved")
    run = [python_with_only(Path("out/requirements.txt"), tmp_path / "env"), "-E", "out/run.py"]
    tokenizer = Tokenizer.from_file(str(tiny_llama / "tokenizer.json"))
    expected = tokenizer.decode(Oracle(tiny_llama).greedy(tokenizer.encode("Hello, you").ids, 12))
    assert subprocess.check_output([*run, "generate", "Hello, you", "--max-tokens", "12"]).decode() == expected + "\n"
    bench = json.loads(subprocess.check_output([*run, "bench"]))
    assert len(bench["rounds"]) >= 2
    assert bench["peak_bytes"] == pytest.approx(after["best"]["peak_bytes"], rel=0.15)

    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "moved"))
    assert show("whole")["trials"] == after["trials"]
