import json
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

import pytest

from compile_backends.base.interface import Toolchain
from compile_backends.harness import Report
from compile_backends.iree import compilation
from compile_backends.iree.backend import IreeBackend
from search_spaces.errors import InputError
from search_spaces.machine import Machine
from search_spaces.study_file.definition import Budget
from storage.artifact_cache import ArtifactCache
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import show, tuner, tuner_in_process
from tests.support.search import Scripted
from tuner import api
from tuner.search.launch import starting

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


# A study that is resumed by a later release, whose backend has more knobs and emits other code.

UPGRADED_SPACE = {"dtype": "int8", "batch_size": [1, 2, 4]}


@contextmanager
def earlier_release():
    todays = IreeBackend.knobs
    with ExitStack() as patches:
        knobs = lambda backend: [knob for knob in todays(backend) if knob.name != "activations"]  # noqa: E731
        patches.enter_context(mock.patch.object(IreeBackend, "knobs", knobs))
        patches.enter_context(mock.patch.object(compilation, "source_digest", return_value="earlier"))
        yield


@pytest.fixture
def begun(tiny_llama):
    scripted = Scripted(lambda config, _: Report(throughput=10.0 * config["batch_size"]))
    study = {"name": "old", "model": str(tiny_llama), "space": UPGRADED_SPACE, "baseline": {"dtype": "int8"}}
    with earlier_release():
        result = scripted.drive(**study, budget={"trials": 2}, confirmation={"rounds": 3})
    return scripted, study, result


def modules(entries):
    return {entry for entry in entries if entry.startswith("module")}


def test_no_config_is_tried_again_for_a_knob_that_it_lacks(begun):
    trials = begun[0].drive("old", budget=Budget(trials=9)).trials
    assert sorted(trial.config["batch_size"] for trial in trials) == [1, 2, 4]


@pytest.mark.parametrize("is_cached", [True, False])
def test_its_trials_keep_their_builds_while_those_are_cached(begun, is_cached):
    scripted, _, before = begun
    old, scripted.built[:] = modules(scripted.built), []
    with mock.patch.object(ArtifactCache, "__contains__", return_value=is_cached):
        scripted.drive("old", budget=Budget(trials=3))  # the confirmation builds the baseline again
    assert modules(before.trials[0].build.artifacts.values()) == old
    assert (old <= modules(scripted.built)) == is_cached


def test_an_update_may_search_the_new_knob_without_losing_a_result(begun):
    scripted, study, before = begun
    update = study | {"space": UPGRADED_SPACE | {"activations": ["fp32", "int16"]}, "confirmation": {"rounds": 0}}
    scripted.measured.clear()
    trials = scripted.drive("old", resume={"update": update | {"budget": {"trials": 9}}}).trials
    assert [(t.outcome, t.throughput) for t in trials[:2]] == [(t.outcome, t.throughput) for t in before.trials]
    assert len({(t.config["batch_size"], t.config["activations"]) for t in trials}) == len(trials) == 6


# `run --from` through the launch, the database and the loop.


def test_a_study_reports_its_own_figures_and_outlives_its_source(tiny_llama, tmp_path):
    study = {"model": str(tiny_llama), "space": {"batch_size": [1, 2, 3, 4, 5, 6]}, "confirmation": {"rounds": 0}}
    Scripted(lambda config, _: Report(throughput=900.0 - abs(config["batch_size"] - 3))).drive(
        model=study["model"], space=study["space"]
    )
    (old,) = (each["name"] for each in api.list_studies()["studies"])
    (file := tmp_path / "new.json").write_text(json.dumps(study | {"name": "new", "workload": {"input_tokens": 9}}))
    assert f"starts from the study {old}, which has another workload" in str(
        tuner_in_process("run", file, "--from", old, "--dry-run")
    )
    with starting(file, {}, from_study=old):
        api.delete(old)
    Scripted(lambda config, _: Report(throughput=float(config["batch_size"]))).drive("new", budget=Budget(trials=2))
    shown = show("new")
    assert [trial["throughput"] for trial in shown["trials"]] == [6, 3]
    assert (shown["origin"]["name"], shown["origin"]["differences"]) == (old, ["workload"])
    assert "its memory calibration is used" in shown["origin"]["notes"]


def test_an_unknown_source_is_refused_before_the_study_takes_its_name(tiny_llama):
    with pytest.raises(api.InputError, match="there is no study 'gone'"):
        api.run({"model": str(tiny_llama)}, from_study="gone")
    assert api.list_studies() == {"studies": []}


def test_a_served_study_guides_one_with_another_rate_and_limit():
    def serve(config, _):
        capacity = 5 - abs(config["slots"] - 4)
        return Report(10.0 * capacity, capacity=capacity, attainment=1, time_to_first_token=1.9)

    study = {"backend": {"name": "server", "serve": ["sh", "{port}", "{slots}"]}, "space": {"slots": [1, 2, 4, 6]}}
    old = Scripted(serve).drive(**study, workload={"rate": "5/s"}, limits={"time_to_first_token": "2s"})
    changed = {"name": "new", "workload": {"rate": "9/s"}, "limits": {"time_to_first_token": "1s"}}
    with starting(None, study | changed | {"confirmation": {"rounds": 0}}, from_study=old.record.name):
        pass
    new = Scripted(serve).drive("new", budget=Budget(trials=2))
    assert new.record.origin.differences == []
    assert new.trials[1].config["slots"] == 4  # its old latency was that of a higher load
