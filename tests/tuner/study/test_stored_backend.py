"""A study from the time when a GPU's default backend was IREE keeps that backend."""

import json
from unittest import mock

import pytest

from compile_backends.base.interface import Toolchain
from compile_backends.harness import Report
from compile_backends.iree.backend import IreeBackend
from storage.database import Database
from storage.home import Home
from tests.support.cli import show, tuner_in_process
from tests.support.search import Scripted
from tuner.search.check.run import _as_of_today
from tuner.search.launch import Where, defined
from tuner.study.result import StudyResult


@pytest.fixture
def content(tiny_llama, monkeypatch):
    """Stores the study, and returns its file's content, which names no backend."""
    gpu = Toolchain({"iree-base-compiler": "1"}, "gfx942", ["0"], device_name="MI300X")
    monkeypatch.setattr(IreeBackend, "probe", lambda _: gpu)
    content = {"name": "old", "model": str(tiny_llama), "device": "mi300x", "confirmation": {"rounds": 0}}
    content |= {"space": {"batch_size": [1, 2, 4], "layers": "shared"}, "budget": {"trials": 2}}
    scripted().drive(**content, backend="iree")
    return content


def scripted():
    return Scripted(lambda config, _: Report(throughput=10.0 * config["batch_size"]))


def test_it_is_shown_checked_and_resumed(content):
    assert len(show("old")["trials"]) == 2
    assert "name: iree" in tuner_in_process("show", "old", "--definition").stdout
    result = StudyResult.of(Database(Home.find()).open("old"))
    assert _as_of_today(result.record, result.best, Where(None, mock.Mock()), None).backend.name == "iree"
    resumed = scripted().drive("old", budget=result.record.definition.budget.model_copy(update={"trials": 3}))
    assert (resumed.record.backend, len(resumed.trials)) == ("iree", 3)


def test_its_own_file_changes_nothing(content, tmp_path):
    (file := tmp_path / "study.json").write_text(json.dumps(content))
    assert "changes nothing" in tuner_in_process("resume", "old", "--update", file).stderr


def test_a_study_that_starts_from_it_keeps_the_backend_on_that_device_only(content):
    def backend(**changes):
        new = content | {"name": "new", "space": {"batch_size": [1, 2]}} | changes
        return defined(None, new, storage=None, ray_address=None, screening=True, from_study="old").backend

    assert (backend(), backend(backend="vllm"), backend(device="h100")) == ("iree", "vllm", "vllm")
