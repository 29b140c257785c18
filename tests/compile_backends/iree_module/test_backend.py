import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from compile_backends import harness
from compile_backends.iree_module.knobs import Flags
from search_spaces.devices import DeviceSection, find_device
from search_spaces.errors import InputError
from tests.support.one_trial import LocalStudy
from tuner.study.screen import Screen

EXAMPLE = Path(__file__).parents[3] / "examples" / "iree-module"
MODULE = """
func.func @subtract(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %c = arith.subf %a, %b : tensor<4xf32>
  return %c : tensor<4xf32>
}"""
BACKEND = {"name": "iree-module", "module": "m.mlir", "inputs": ["4xf32=2049", "@b.npy"]}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (tmp_path / "m.mlir").write_text(MODULE)
    np.save(tmp_path / "b.npy", np.full(4, 2048, np.float32))
    brief = harness.Request([], [], enough_seconds=0.05)
    monkeypatch.setattr("tuner.measure.full_batches.batch_request", lambda *_: brief)


def test_the_example_runs_and_its_export_stands_alone(tmp_path):
    content = yaml.safe_load((EXAMPLE / "study.yaml").read_text())
    content["backend"]["export"][:2] = [sys.executable, str(EXAMPLE / "export.py")]
    study = LocalStudy(tmp_path, **content)
    first, cached = study.trial(), study.trial({"allocator": "caching"})
    assert (first.outcome, cached.outcome, cached.build.cached) == ("ok", "ok", True)
    assert cached.output_difference == 0
    export = study.deploy(cached, tmp_path / "export")
    np.save(tmp_path / "zeros.npy", np.zeros((16, 256), np.float32))
    run = functools.partial(subprocess.run, cwd=tmp_path, env={}, check=True, capture_output=True)
    run([sys.executable, export / "run.py", "call", "@zeros.npy"])
    assert np.array_equal(np.load(tmp_path / "outputs.npz")["arr_0"], np.zeros((16, 256)))
    assert json.loads(run([sys.executable, export / "run.py", "bench"]).stdout)["throughput"] > 16


def test_a_flag_that_changes_the_outputs_is_over_the_limit(tmp_path):
    (tmp_path / "m.mlir").write_text("""
    func.func @less_2048(%a: tensor<4xi32>) -> tensor<4xi32> {
      %b = arith.sitofp %a : tensor<4xi32> to tensor<4xf32>
      %c = arith.fptosi %b : tensor<4xf32> to tensor<4xi32>
      %d = arith.constant dense<2048> : tensor<4xi32>
      %e = arith.subi %c, %d : tensor<4xi32>
      return %e : tensor<4xi32>
    }""")
    flag = "--iree-input-demote-f32-to-f16"  # which rounds 2049 to 2048
    study = LocalStudy(tmp_path, backend=BACKEND | {"inputs": ["4xi32=2049"]}, space={"flags": {flag: [False, True]}})
    assert study.trial({flag: False}).outcome == "ok"
    wrong = study.trial({flag: True})
    assert (wrong.outcome, wrong.output_difference) == ("over_limit", 1)


def test_an_input_that_is_changed_in_place_is_compared_too(tmp_path):
    (tmp_path / "m.mlir").write_text("""
    func.func @store(%a: tensor<4xi32>, %cache: tensor<4xi32> {iree.abi.output = 0 : index}) -> tensor<4xi32> {
      %b = arith.sitofp %a : tensor<4xi32> to tensor<4xf32>
      %c = arith.fptosi %b : tensor<4xf32> to tensor<4xi32>
      return %c : tensor<4xi32>
    }""")
    trial = LocalStudy(tmp_path, backend=BACKEND | {"inputs": ["4xi32=7", "4xi32"]}).trial()
    outputs = trial.measurement.report.outputs
    assert outputs["{} input 1 values"] == outputs["{} 0 values"] != [0] * 32


def test_other_parameters_of_the_same_size_count_as_a_change(tmp_path):
    (weights := tmp_path / "w.irpa").write_bytes(b"old")
    problem = LocalStudy(tmp_path, backend=BACKEND | {"parameters": "w.irpa"}).problem
    assert problem.backend.changed_files(problem.toolchain) == []
    weights.write_bytes(b"new")
    assert problem.backend.changed_files(problem.toolchain) == ["w.irpa"]


def test_onnx_and_asynchronous_functions(tmp_path):
    from onnx import TensorProto, helper, save

    a, b, c = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "abc")
    graph = helper.make_graph([helper.make_node("Sub", ["a", "b"], ["c"])], "subtract", [a, b], [c])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    imported = LocalStudy(tmp_path, backend=BACKEND | {"module": "m.onnx"}).trial()
    fenced = LocalStudy(tmp_path, backend=BACKEND | {"fixed_flags": "--iree-execution-model=async-external"}).trial()
    assert (imported.outcome, fenced.outcome) == ("ok", "ok")
    assert imported.measurement.report.outputs == fenced.measurement.report.outputs
    assert any(imported.measurement.report.outputs["{} 0 values"])


def test_a_renamed_flag_fails_its_trial_with_the_new_name(tmp_path):
    trial = LocalStudy(tmp_path, backend=BACKEND).trial({"--iree-hip-waves-per-eu": 2})
    assert trial.outcome == "unsupported"
    assert trial.reason.startswith("--iree-hip-waves-per-eu is now called --iree-rocm-waves-per-eu")


def test_inputs_that_no_config_could_take_stop_the_study(tmp_path):
    trial = LocalStudy(tmp_path, backend=BACKEND | {"inputs": ["5xf32", "4xf32"]}).trial()
    assert trial.outcome == "environment"
    assert "tensor<4xf32>" in trial.reason


@pytest.mark.parametrize(
    ("backend", "space", "message"),
    [
        ({"module": "none.mlir"}, None, "backend.module: cannot find"),
        ({"module": None}, None, "backend.module: is required"),
        ({"function": "substract"}, None, "did you mean 'subtract'"),
        ({"inputs": ["4xfloat"]}, None, "is not an input"),
        ({"inputs": ["4xf32=1,2"]}, None, "2 values are given for 4 elements"),
        ({"inputs": ["{sise}xf32"]}, {"size": [4]}, "did you mean 'size'"),
        ({"parameters": {"model": "w.irpa"}}, None, "backend.parameters: cannot find"),
        ({"tokens_per_call": 0}, None, "not a positive number"),
        ({"fixed_flags": ["--iree-hip-target=gfx942"]}, None, "is now called --iree-rocm-target"),
        ({"fixed_flags": ["--iree-opt-level=O3"]}, {"flags": {"--iree-opt-level": ["O1"]}}, "never vary"),
        ({}, {"alocator": ["caching"]}, "did you mean 'allocator'"),
    ],
)
def test_bad_input(tmp_path, backend, space, message):
    with pytest.raises(InputError, match=message):
        LocalStudy(tmp_path, backend=BACKEND | backend, space=space)


def test_with_a_model_what_cannot_fit_is_screened(tmp_path, tiny_llama):
    space = {"batch_size": [1, 100_000]}
    problem = LocalStudy(
        tmp_path, backend=BACKEND, model=str(tiny_llama), space=space, limits={"memory": "500MiB"}
    ).problem
    assert Screen(problem).refusal(problem.record.baseline) is None
    assert "memory limit" in Screen(problem).refusal(problem.record.baseline | {"batch_size": 100_000}).reason


def test_repeated_device_flags_give_the_devices_and_run_time_flags_skip_the_compiler():
    devices = [f"--iree-hal-target-device=hip[{number}]" for number in range(8)]
    config = {"allocator": "default", "--device_allocator": "caching", "--hip_use_streams": False}
    flags = Flags(find_device(DeviceSection(name="mi300x")), devices, config)
    assert flags.for_compiler == ["--iree-rocm-target=gfx942", *devices]
    assert (flags.devices, flags.allocator, flags.for_runtime) == (8, "caching", ["--hip_use_streams=false"])


def test_an_input_file_that_changed_is_noticed_and_a_deleted_source_is_not(tmp_path):
    problem = LocalStudy(tmp_path, backend=BACKEND).problem
    assert problem.backend.changed_files(problem.toolchain) == []
    np.save(tmp_path / "b.npy", np.zeros(4, np.float32))
    (tmp_path / "m.mlir").unlink()
    assert problem.backend.changed_files(problem.toolchain) == ["b.npy"]
