import json
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import iree_side, pytorch_side, suite
from benchmarks.gpu.scales import SCALES, write_checkpoint
from compile_backends.harness import Report
from tests.support.oracle import rounded


def run(monkeypatch, folder, *arguments):
    """PyTorch runs in this process and compiles nothing, which saves a minute."""
    monkeypatch.setattr(suite, "in_own_process", lambda function, *given: function(*given))
    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(sys, "argv", ["gpu", "--scale", "tiny", "--folder", str(folder), *arguments])
    return command.main(), json.loads((folder / "results.json").read_text())


def test_the_whole_benchmark_runs_on_a_cpu(tmp_path, monkeypatch, capsys):
    one_build = ["weight_layout=panels", "tile_rows=1", "layers=shared", "dtype=fp16", "kv_dtype=fp16"]
    code, results = run(monkeypatch, tmp_path, "--device", "cpu", *(f"--set={knob}" for knob in one_build))
    assert (code, results["failures"]) == (0, [])
    assert 0 < results["logits"][0]["error"] < 0.02
    assert all(figure > 0 for figure in suite.goals(results, "tiny").values())
    assert "must reach" not in capsys.readouterr().out  # only 8B is held against the goals


def test_for_a_gpu_it_tries_the_tiles_and_formats_and_goes_on_after_a_failure(tmp_path, monkeypatch):
    def measure(direct):
        speed = 3 if direct.config["prefill_tile"] == "128x128x64" else 1
        return iree_side.Reading(speed, 5, 10 * speed, peak_bytes=100, predicted_bytes=104)

    def logits(direct, sequences, _):
        return np.full((len(sequences), 4, 8), {"nf4": np.nan, "int8": 1.05}.get(direct.config["dtype"], 1))

    monkeypatch.setattr(iree_side, "measure", measure)
    monkeypatch.setattr(iree_side, "logits", logits)
    monkeypatch.setattr(pytorch_side, "ceilings", lambda *_: (10, 100))
    monkeypatch.setattr(pytorch_side, "logits", lambda *_: np.ones((3, 4, 8)))
    monkeypatch.setattr(pytorch_side, "measure", lambda *_: Report(throughput=2))
    code, results = run(monkeypatch, tmp_path, "--device", "mi300x")
    assert code == 1
    assert [failure.split("'")[3] for failure in results["failures"]] == ["int8", "nf4"]
    expected = {"decode": 0.5, "prefill": 0.3, "throughput": 1.5, "memory": 0.04}
    assert suite.goals(results, "tiny") == pytest.approx(expected)
    assert {"decode_tile", "attention_tile", "kv_dtype"} <= {knob for run in results["runs"] for knob in run["knobs"]}


@pytest.mark.parametrize("dtype", ["int8", "mx6"])
def test_quantizing_keeps_ternary_weights(tmp_path, dtype):
    write_checkpoint(tmp_path, SCALES["tiny"].models["tiny"], ternary=True)
    weight = load_file(tmp_path / "model-00001.safetensors")["model.layers.0.mlp.up_proj.weight"].astype(np.float32)
    np.testing.assert_allclose(rounded(weight, dtype), weight, rtol=1e-6)
