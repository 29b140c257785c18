import json
from unittest import mock

import pytest
import yaml

from compile_backends.base.interface import Toolchain
from compile_backends.harness import Report
from compile_backends.iree.backend import IreeBackend
from search_spaces.errors import InputError
from storage.database import Database
from storage.home import Home
from tests.support.cli import show, tuner_in_process
from tests.support.estimates import CONFIGS
from tests.support.search import Scripted
from tuner.search.check.run import _as_of_today
from tuner.search.launch import Where, defined
from tuner.study.preflight import check_model
from tuner.study.problem import Problem
from tuner.study.result import StudyResult


@pytest.fixture
def define(tmp_path, monkeypatch):
    def not_installed(backend):
        raise InputError(f"install {backend.name}")

    def define(name, overrides=None, **content):
        (tmp_path / f"{name}.json").write_text(json.dumps(CONFIGS[name]))
        (file := tmp_path / "study.yaml").write_text(yaml.safe_dump({"model": f"{name}.json", **content}))
        return defined(file, overrides or {}, storage=None, ray_address=None, screening=True)

    monkeypatch.setattr("tuner.study.setup.Platform.here", not_installed)
    return define


def test_a_model_goes_to_a_backend_that_can_run_it_and_stays_there(define, caplog):
    record = define("mixtral-8x7b", device="cpu")
    assert "Using the pytorch backend, because the iree backend cannot run mixtral-8x7b" in caplog.text
    stored = Database(Home.find()).create(record).record
    assert (stored.definition.backend.name, Problem.of(stored).backend.name) == ("pytorch", "pytorch")


@pytest.mark.parametrize("device", ["h100", "mi300x", "gaudi2", "trn2", "arc-pro-b60"])
@pytest.mark.parametrize("name", ["llama-3.1-8b", "mixtral-8x7b"])
def test_init_writes_the_engine_that_the_manual_recommends(tmp_path, name, device):
    (model := tmp_path / "model.json").write_text(json.dumps(CONFIGS[name]))
    tuner_in_process("init", "--model", model, "--device", device, "--out", file := tmp_path / "study.yaml")
    assert yaml.safe_load(file.read_text())["backend"]["name"] == "vllm"


@pytest.mark.parametrize(
    ("device", "content", "backend"),
    [
        ("mi300x", {"space": {"prefill_tile": ["auto", "128x128x64"]}}, "iree"),
        ("mi300x", {"space": {"dtype": ["fp16", "mx6"]}}, "iree"),
        ("h100", {"space": {"flags": {"--iree-opt-level": ["O2", "O3"]}}}, "iree"),
        ("h100", {"space": {"batch_size": [1, 2]}, "rules": "layers == 'shared'"}, "iree"),
        ("gaudi2", {"baseline": {"execution": "lazy"}}, "gaudi"),
        ("trn2", {"space": {"flags": {"--auto-cast": ["none", "matmult"]}}}, "neuron"),
        ("arc-pro-b60", {"space": {"dtype": ["nf4"]}}, "pytorch"),
    ],
)
def test_a_file_with_another_backends_knobs_is_told_which_line_to_add(define, device, content, backend):
    with pytest.raises(InputError, match=f"(?s)study.yaml, line.* add `backend: {backend}`$"):
        define("llama-2-7b", device=device, **content)
    assert define("llama-2-7b", device=device, backend=backend, **content).backend == backend


def test_a_knob_that_no_backend_has_points_to_none(define):
    with pytest.raises(InputError, match=r"did you mean 'batch_size'\?$"):
        define("llama-2-7b", device="h100", space={"batchsize": [1]})


def test_a_named_backend_is_never_replaced(define):
    with pytest.raises(InputError, match="give --backend vllm"):
        define("mixtral-8x7b", device="h200", backend="iree")


def test_where_no_backend_can_the_error_names_a_way(define):
    with pytest.raises(InputError, match=r"neuron backend cannot run .* --backend server"):
        define("qwen2.5-32b-awq", device="inf2")


def test_a_mixture_of_experts_on_a_gpu_is_served_by_vllm(define, tmp_path):
    record = define("mixtral-8x7b", device="mi300x", limits={"memory": "150GiB"})
    assert record.backend == "vllm"
    assert record.traffic is not None
    assert record.baseline["gpu_memory_utilization"] == 0.77
    assert "install vllm" in tuner_in_process("run", tmp_path / "study.yaml", expect=2).stderr


def test_a_baseline_keeps_the_split_that_it_gives_in_the_engines_spelling(define):
    record = define("llama-3.1-70b", device="p5.48xlarge", backend="vllm", baseline={"tensor_parallel_size": 1})
    assert record.baseline["tp_degree"] == 1


def test_a_trace_with_text_adds_speculation_to_the_space(define, tmp_path):
    (tmp_path / "trace.jsonl").write_text('{"prompt": "the same words, the same words", "output_tokens": 8}\n' * 4)
    record = define("llama-3.1-8b", device="h100", backend="vllm", workload={"trace": "trace.jsonl"})
    assert "num_speculative_tokens" in record.space


def test_the_error_names_what_to_install(define, tmp_path, caplog):
    define("mixtral-8x7b", device="cpu")
    assert "install pytorch" in tuner_in_process("run", tmp_path / "study.yaml", expect=2).stderr


@pytest.mark.parametrize(("written", "python"), [("pytorch", "/a/python"), (None, "/a/python"), ("iree", None)])
def test_the_backend_option_keeps_only_that_backends_keys(define, written, python):
    overrides = {"backend": {"name": "pytorch"}, "device": {"count": 2}}
    found = define("llama-2-7b", overrides, device="l4", backend={"name": written, "python": "/a/python"}).definition
    assert (found.backend.name, found.backend.python) == ("pytorch", python)
    assert (found.device.name, found.device.count) == ("l4", 2)


def test_a_baseline_is_split_over_as_many_devices_as_it_needs(define):
    assert define("llama-3.1-70b", device="p4d.24xlarge").baseline["tp_degree"] == 4
    assert define("llama-3.1-8b", device="p4d.24xlarge").baseline["tp_degree"] == 1
    assert define("llama-3.1-70b", device="p4d.24xlarge", baseline={"tp_degree": 1}).baseline["tp_degree"] == 1


@pytest.mark.parametrize(("name", "is_sized"), [("mamba", False), ("llama-2-7b", True)])
def test_a_model_that_is_not_sized_is_called_unscreened(define, tmp_path, caplog, name, is_sized):
    record = define(name, device="h100", backend="pytorch", space={"batch_size": [1, 2]})
    check_model(Problem.of(record.updated(compile_only=True)))
    text, data = (
        tuner_in_process("run", tmp_path / "study.yaml", "--dry-run", *as_json) for as_json in ([], ["--json"])
    )
    assert ("passes" in text.stdout, json.loads(data.stdout)["unscreened"] is None) == (is_sized, is_sized)
    assert ("unscreened" not in text.stdout, "unscreened" not in caplog.text) == (is_sized, is_sized)


# A study from the time when a GPU's default backend was IREE keeps that backend.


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
