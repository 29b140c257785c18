import json
import shutil
from dataclasses import replace
from unittest import mock

import pytest

from compile_backends.base.interface import Toolchain
from compile_backends.harness import Report
from compile_backends.iree.backend import IreeBackend
from search_spaces.errors import InputError
from search_spaces.machine import Machine
from search_spaces.study_file.definition import Budget
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import show, tuner, tuner_in_process
from tests.support.search import Scripted

GPU = Toolchain({"iree-base-compiler": "1"}, "gfx942", ["0"], device_name="MI300X")
SPACE = {"batch_size": [1, 2, 4, 8]}


def by_batch(config, _):
    return Report(throughput=10.0 * config["batch_size"])


def probing(toolchain):
    return mock.patch.object(IreeBackend, "probe", return_value=toolchain)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"versions": {"iree-base-compiler": "2"}}, "iree-base-compiler was 1 and is 2"),
        ({"target": "gfx90a"}, "the target was gfx942 and is gfx90a"),
        ({"device_name": "MI325X"}, "the device was MI300X and is MI325X"),
    ],
)
def test_a_changed_toolchain_or_device_is_refused_unless_forced(tiny_llama, change, said):
    scripted, more = Scripted(by_batch), Budget(trials=3)
    with probing(GPU):
        scripted.drive(model=str(tiny_llama), backend="iree", device="mi300x", space=SPACE, budget={"trials": 2})
    with probing(replace(GPU, **change)):
        with pytest.raises(InputError, match=f"{said}.*--from tiny-llama-mi300x.*--force"):
            scripted.drive("tiny-llama-mi300x", budget=more)
        assert show("tiny-llama-mi300x")["state"] == "finished"
        assert len(scripted.drive("tiny-llama-mi300x", budget=more, resume={"force": True}).trials) == 3
        scripted.drive("tiny-llama-mi300x")  # it is not asked again
    assert show("tiny-llama-mi300x")["changes"] == [{"trials": 2, "what": [said]}]
    assert said in tuner_in_process("show", "tiny-llama-mi300x").stdout


def test_fewer_cores_are_another_device(tiny_llama):
    name, here = Scripted(by_batch).drive(model=str(tiny_llama), budget={"trials": 1}).record.name, Machine.here()
    with mock.patch.object(Machine, "here", return_value=replace(here, cores=here.cores + 1)):
        assert "the number of cores was" in tuner_in_process("resume", name, expect=2).stderr


def test_what_was_only_compiled_may_go_on_with_other_cores(tiny_llama):
    scripted, here = Scripted(by_batch), Machine.here()
    name = scripted.drive(model=str(tiny_llama), budget={"trials": 1}, compile_only=True).record.name
    with mock.patch.object(Machine, "here", return_value=replace(here, cores=here.cores + 1)):
        assert scripted.drive(name).record.changes == []


def test_a_model_may_move_but_not_change(tiny_llama, tmp_path):
    scripted, model = Scripted(by_batch), shutil.copytree(tiny_llama, tmp_path / "model")
    name = scripted.drive(model=str(model), space=SPACE, budget={"trials": 1}).record.name
    moved = model.rename(tmp_path / "moved")
    assert "--model says where" in tuner_in_process("resume", name, expect=2).stderr
    assert len(scripted.drive(name, budget=Budget(trials=2), resume={"model": str(moved)}).trials) == 2
    shutil.rmtree(moved)
    write_checkpoint(moved, seed=1)
    assert f"the model in {moved} has changed" in tuner_in_process("resume", name, expect=2).stderr


def test_compiled_in_one_home_from_a_config_alone_and_measured_in_another(tiny_llama, tmp_path, home, monkeypatch):
    fixed = {"dtype": "fp32", "weight_layout": "panels", "tile_rows": 2}
    study = {
        "name": "two-homes",
        "model": str(tiny_llama / "config.json"),
        "workload": {"input_tokens": 8, "output_tokens": 4},
        "quality": {"tokens": 32},
        "baseline": fixed,
        "space": fixed | {"tile_rows": [2, 3, 4], "batch_size": [1, 4]},
        "confirmation": {"rounds": 0},
    }
    (file := tmp_path / "study.json").write_text(json.dumps(study))
    built = json.loads(tuner("run", file, "--compile-only", "--trials", 2, "--json").stdout)["trials"]
    assert [trial["outcome"] for trial in built] == ["compiled", "compiled"]

    monkeypatch.setenv("TUNER_HOME", str(other := tmp_path / "device-host"))
    shutil.copytree(home, other, ignore=shutil.ignore_patterns("cache"))
    resume = ("resume", "two-homes", "--no-compile", "--model", tiny_llama, "--trials", 6)
    assert "nothing of two-homes is built" in tuner_in_process(*resume, expect=2).stderr
    shutil.copytree(home / "cache", other / "cache")
    shutil.rmtree(home)
    shutil.rmtree(other / "logs")

    measured = json.loads(tuner(*resume, "--json").stdout)["trials"]
    assert [trial["config"] for trial in measured[:2]] == [trial["config"] for trial in built]
    assert [(trial["outcome"], trial["compile_cached"]) for trial in measured] == [("ok", True)] * 4
    assert {trial["config"]["tile_rows"] for trial in measured} == {trial["config"]["tile_rows"] for trial in built}
    assert all(trial["perplexity_increase"] is not None for trial in measured)
    assert not any("iree-compile" in log.read_text() for log in other.glob("logs/*/*"))
