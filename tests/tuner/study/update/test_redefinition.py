"""What an update says, what it refuses, and where it looks for files."""

import json
import shutil
from unittest import mock

import pytest

from compile_backends.base.interface import Toolchain
from compile_backends.harness import Report
from compile_backends.iree.backend import IreeBackend
from search_spaces.errors import InputError
from tests.support.changing import NAME, STUDY, Changing, by_x
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import show, tuner_in_process
from tuner import api


def update_with(file, study, expect=0):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(study))
    return tuner_in_process("resume", NAME, "--update", file, expect=expect)


def test_it_says_what_changed(tmp_path):
    Changing(by_x).start(limits={"memory": "1GiB"}, rules=["x < 9"])
    changes = {"limits": {"memory": "250MiB"}, "space": {"x": [1, 2, 3, 5]}, "budget": {"trials": 4}, "name": "other"}
    done = update_with(tmp_path / "new.json", STUDY | changes)
    assert [line.removeprefix("update: ") for line in done.stderr.splitlines()[:-1]] == [
        "the study keeps its name changing, though the file says other",
        "limits.memory was 1 GiB and is 250 MiB",
        "budget.trials was not set and is 4",
        "space.x gains 5 and loses 4",
        "the rule `x < 9` is gone",
        "trial 2: ok before, now over_limit",
        "trial 3: ok before, now ruled out",
        "the budget of trials is spent, so no new config is tried; --trials raises it",
    ]
    assert "Updated   after 4 trials: limits.memory was" in done.stdout
    assert [(update["trials"], len(update["what"])) for update in show(NAME)["updates"]] == [(4, 4)]


def test_the_same_study_in_other_words_changes_nothing(tmp_path):
    Changing(by_x).start(limits={"memory": "1GiB"}, confirmation={"rounds": 2})
    before = show(NAME)
    same = {"limits": {"Memory": "1024MiB"}, "space": {"x": {"low": 1, "high": 4}}, "confirmation": {"rounds": 2}}
    same |= {"device": "CPU", "workload": {"input_tokens": 128, "max_context": 192}}
    assert "changes nothing" in update_with(tmp_path / "same.json", STUDY | same).stderr
    assert api.resume(NAME, update=STUDY | same) | {"spent_seconds": 0} == before | {"spent_seconds": 0}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model": "nobody/other"}, "model was not set and is nobody/other"),
        ({"device": "h100"}, "device was cpu and is h100"),
        ({"device": {"count": 2}}, "device.count was 1 and is 2"),
        ({"backend": "pytorch"}, "backend was command and is pytorch"),
        ({"backend": {"name": "command", "run": ["true"]}}, 'backend.run was ["echo", "{config}"] and is ["true"]'),
        ({"workload": {"output_tokens": 8}}, "workload.output_tokens was 64 and is 8"),
        ({"workload": {"max_context": 999}}, "workload.max_context was 192 and is 999"),
        ({"workload": {"rate": "1/s"}}, "workload: the study has no rate and no trace"),
    ],
)
def test_what_would_make_the_figures_meaningless_is_refused_and_changes_nothing(tmp_path, change, said):
    Changing(by_x).start()
    before, file = show(NAME), tmp_path / "new.json"
    error = update_with(file, STUDY | change | {"limits": {"memory": "1MiB"}}, expect=2).stderr
    assert said in error
    assert f"tuner run {file} --from {NAME} --name" in error
    assert show(NAME) == before


def test_a_mistake_in_the_file_is_reported_with_its_line(tmp_path):
    Changing(by_x).start()
    error = update_with(tmp_path / "new.json", STUDY | {"rules": ["y > 1"]}, expect=2).stderr
    assert "new.json, line 1: rules.0" in error


def test_the_model_may_move_but_neither_it_nor_the_quality_text_may_change(tiny_llama, tmp_path):
    study, model = Changing(lambda *_: Report(throughput=1.0)), shutil.copytree(tiny_llama, tmp_path / "model")
    study.start(model=str(model), backend={}, space=None, budget={"trials": 1})
    moved = model.rename(tmp_path / "moved")
    assert study.update(model=str(moved)).record.updates == []
    with pytest.raises(InputError, match="has other weights"):
        study.update(model=str(write_checkpoint(tmp_path / "other", seed=1)))
    with pytest.raises(InputError, match=r"quality\.tokens was 1024 and is 8"):
        study.update(model=str(moved), quality={"tokens": 8})


def test_a_wider_tp_degree_takes_more_devices_and_scales_the_objective(tiny_llama):
    study = Changing(lambda *_: Report(throughput=10.0))
    gpus = Toolchain({"iree-base-compiler": "1"}, "gfx942", ["0", "1"], device_name="MI300X")
    with mock.patch.object(IreeBackend, "probe", return_value=gpus):
        study.start(model=str(tiny_llama), backend="iree", device="mi300x", space={"tp_degree": [1]})
        assert [trial.objective for trial in study.update(space={"tp_degree": [1, 2]}).trials] == [20, 10]
        assert (study.update().best.objective, study.measured) == (20, [])


def test_the_study_keeps_its_folder_until_its_files_have_moved(tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    (first / "run.sh").write_text("echo 1")
    monkeypatch.chdir(first)
    study = STUDY | {"backend": {"name": "command", "run": ["sh", "run.sh", "{x}"]}}
    Changing(by_x).start(study)
    monkeypatch.chdir(tmp_path)
    assert "changes nothing" in update_with(tmp_path / "empty/study.json", study).stderr
    copy = shutil.copytree(first, tmp_path / "copy")
    assert "changes nothing" in update_with(copy / "study.json", study).stderr
    (copy / "run.sh").write_text("echo 2")
    assert "run.sh in" in update_with(copy / "study.json", study, expect=2).stderr
    moved = first.rename(tmp_path / "moved")
    assert f"folder was {first} and is {moved}" in update_with(moved / "study.json", study).stderr
    tuner_in_process("export", NAME, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    "sections", [{}, {"space": {"batch_size": {"low": 1, "high": 9}}, "limits": {"memory": "3GB"}}]
)
def test_the_printed_definition_changes_nothing(tiny_llama, tmp_path, sections):
    study = Changing(lambda *_: Report(throughput=1.0))
    study.start(
        {"name": NAME, "model": str(tiny_llama), "budget": {"trials": 1}, "confirmation": {"rounds": 0}} | sections
    )
    (file := tmp_path / "printed.yaml").write_text(tuner_in_process("show", NAME, "--definition").stdout)
    assert "changes nothing" in tuner_in_process("resume", NAME, "--update", file).stderr
