import json
import venv

from tests.support.cli import tuner_in_process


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
