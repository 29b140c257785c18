import bz2
import csv
import gzip
import http.client
import io
import json
import lzma
import sqlite3
import sys
import threading
import venv

import pytest

from compile_backends.base.outcome import Outcome
from search_spaces.errors import TunerError
from tests.support.cli import tuner, tuner_in_process
from tests.support.recorded import RecordedStudy
from tuner.output.report.dashboard import dashboard_server, read_only_storage

FORMULAS = ["=1+1", "+1", "-O3", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1", "\r=1", "\uff1d1"]

HIP = "Allocation failed : Device memory : required :11820072960 | free :10387193856 | total :206141652992"


@pytest.fixture
def study(tmp_path):
    study = RecordedStudy(tmp_path, space={"number": [-1, 2], "flags": {"--text": [None, *FORMULAS]}})
    study.add({}, 12.5, perplexity_increase=-0.01)
    for formula in FORMULAS:
        study.add({"--text": formula}, failure=(Outcome.CRASH, formula))
    study.add({"number": 2})
    study.store()
    return study


def test_csv_holds_no_formula_and_keeps_numbers(study):
    text = tuner_in_process("show", "recorded", "--csv").stdout
    first, *crashed, _ = csv.DictReader(io.StringIO(text))
    assert [first[key] for key in ("number", "config.number", "throughput")] == ["0", "-1", "12.5"]
    assert (first["perplexity_increase"], first["config.--text"]) == ("-0.01", "")
    assert [row["reason"].replace("'", "") for row in crashed] == [each.replace("\r", "\\x0d") for each in FORMULAS]
    for delimiter in ",;\t":
        cells = [cell.strip() for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert {cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))} <= {"-1", "-0.01"}


def test_the_dashboard_shows_a_study_and_cannot_change_it(study):
    def ask(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json", **headers})
        with connection.getresponse() as response:
            return response.status, json.loads(response.read())

    before = list(sqlite3.connect(study.home.database).iterdump())
    with dashboard_server(study.home, None, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert server.server_address[0] == "127.0.0.1"
        assert len(ask("GET", "/api/studies/1")[1]["trials"]) == len(study.trials)
        assert ask("DELETE", "/api/studies/1")[0] == 403
        assert ask("POST", f"/api/trials/{len(study.trials)}/tell", {"state": "Fail"})[0] == 403
        assert ask("GET", "/api/studies", Host="elsewhere.example")[0] == 403
        assert "another --port" in tuner_in_process("dashboard", "--port", server.server_port, expect=2).stderr
        server.shutdown()
    with pytest.raises(TunerError, match="only read"):
        read_only_storage(study.home, None).delete_study(1)
    assert list(sqlite3.connect(study.home.database).iterdump()) == before


def test_a_missing_dashboard_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna_dashboard", None)
    assert "pip install optuna-dashboard" in tuner_in_process("dashboard", expect=2).stderr


@pytest.fixture
def offered(monkeypatch):
    def offered(line):
        monkeypatch.setenv("_TUNER_COMPLETE", "complete_bash")
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        return tuner_in_process().stdout.split()

    return offered


def test_commands_devices_and_backends(offered):
    assert offered("tuner rep") == ["report"]
    assert offered("tuner run --device gaudi2") == ["gaudi2", "gaudi2d"]
    assert offered("tuner init --backend ir") == ["iree", "iree-module"]


def test_studies(offered, tmp_path, home, monkeypatch):
    assert offered("tuner show ") == []
    assert not (home / "studies.db").exists()
    for name in ("llama-a", "llama-b", "qwen"):
        RecordedStudy(tmp_path, name=name).store()
    assert offered("tuner resume ll") == ["llama-a", "llama-b"]
    monkeypatch.setenv("TUNER_HOME", str(tmp_path / "another"))
    assert offered(f"tuner show --storage sqlite:///{home}/studies.db q") == ["qwen"]
    assert offered(f"tuner show --storage sqlite:///{tmp_path}/study.yaml ") == []


def test_standard_input_gives_json():
    result = json.loads(tuner("diagnose", "--json", input=f"Fail allocation local memory\n{HIP}\n").stdout)
    assert (result["kind"], result["evidence"]) == ("device_oom", HIP)
    assert "prefill_logits" in result["advice"]
    assert result["figures"]["requested_bytes"] == 11820072960
    assert result["needed_bytes"] == 207574532096


@pytest.mark.parametrize("name", ["run.log.gz", "run.log.1"])
def test_text_from_a_gzipped_log(tmp_path, name):
    (log := tmp_path / name).write_bytes(gzip.compress(HIP.encode()))
    text = tuner_in_process("diagnose", log).stdout
    assert "Cause     device_oom" in text
    assert "Refused   11 GiB (11,820,072,960 bytes)" in text
    assert "Free      9.67 GiB" in text


@pytest.mark.parametrize("name", ["a.log.1", "a.xz"])
@pytest.mark.parametrize(("kind", "compress"), [("xz", lzma.compress), ("bzip2", bz2.compress)])
def test_other_compression_is_named(tmp_path, name, kind, compress):
    (log := tmp_path / name).write_bytes(compress(HIP.encode()))
    assert f"is compressed with {kind}" in " ".join(tuner_in_process("diagnose", log, expect=2).stderr.split())


def test_unknown(tmp_path):
    (log := tmp_path / "run.log").write_text("all is well\n")
    result = json.loads(tuner_in_process("diagnose", log, "--json").stdout)
    assert (result["kind"], result["evidence"], result["figures"]) == ("unknown", "", {})


def test_a_missing_log_is_bad_input(tmp_path):
    assert "No such file" in tuner_in_process("diagnose", tmp_path / "none.log", expect=2).stderr


def test_it_tells_what_can_run_from_what_can_only_compile():
    found = json.loads(tuner_in_process("doctor", "--backend", "iree", "--json").stdout)["backends"]
    by_device = {finding["device"]: finding for finding in found}
    assert (by_device["cpu"]["can_run"], by_device["cpu"]["problem"]) == (True, None)
    assert all(finding["can_compile"] and finding["can_run"] != bool(finding["problem"]) for finding in found)
    assert "iree-base-compiler" in by_device["mi300x"]["versions"]


def test_each_missing_toolchain_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    venv.create(tmp_path / "bare")
    said = tuner_in_process("doctor", "--python", tmp_path / "bare" / "bin" / "python", "--json", expect=1).stdout
    found = json.loads(said)["backends"]
    expected = {"iree", "neuron", "qaic", "gaudi", "pytorch", "vllm", "llama-cpp"}
    assert {finding["backend"] for finding in found} == expected
    assert all("install" in finding["problem"].lower() for finding in found)
