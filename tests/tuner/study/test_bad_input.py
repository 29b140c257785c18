"""Each is refused with one message and exit code 2, before Ray starts or the study takes its name."""

import json
import shutil
from unittest import mock

import httpx2
import pytest
from huggingface_hub import errors

from compile_backends.harness import Report
from search_spaces.study_file.definition import Quality
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import tuner_in_process
from tests.support.search import Scripted
from tuner.study.quality.text import _read_text


@pytest.fixture
def refused(monkeypatch):
    monkeypatch.setattr("tuner.workers.local_site.embedded_ray", None)

    def run(*arguments):
        done = tuner_in_process("run", *arguments, expect=2)
        assert done.stdout == ""
        assert json.loads(tuner_in_process("list", "--json").stdout) == {"studies": []}
        (message,) = done.stderr.splitlines()
        return message

    return run


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("limts: {memory: 1GB}", 2, "did you mean 'limits'?"),
        ("limits:\n  memory: 700", 3, "700 is not a size"),
        ("limits: {perplexity_increase: 5}", 2, "not a percentage"),
        ("space:\n  dtype: fp16\n  batchsize: [1]", 4, "did you mean 'batch_size'?"),
        ("space:\n  dtype: [fp16, fp61]", 3, "'fp61' is not a value of dtype"),
        ("space: {batch_size: {low: 0, high: 4}}", 2, "at least 1"),
        ("space: {batch_size: []}", 2, "needs from 1"),
        ("space: {flags: {iree-opt-level: O3}}", 2, "starts with a dash"),
        ("baseline: {batch_size: [1, 2]}", 2, "a single value"),
        ("rules:\n- batch_size > 0\n- __import__('os')", 4, "may only call"),
        ("seed: 1\nseed: 2", 3, "given twice"),
        ("name: ../up", 2, "letters, digits"),
        ("device: h10", 2, "did you mean"),
        ("backend: {name: iree, pyhton: x}", 2, "unknown key"),
        ("workload: {input_tokens: 90, output_tokens: 20, max_context: 100}", 2, "needs 110 tokens"),
        ("workload:\n  input_tokens: 0", 3, "greater than or equal to 1"),
        ("quality: {text: absent.txt}", 2, "cannot read"),
        ("space: [", 3, "not valid YAML"),
    ],
)
def test_a_wrong_study_file(refused, tiny_llama, tmp_path, text, line, said):
    (tmp_path / "study.yaml").write_text(f"model: {tiny_llama}\n{text}\n")
    message = refused(tmp_path / "study.yaml")
    assert f"study.yaml, line {line}: " in message
    assert said in message


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [(errors.GatedRepoError, 403, "is gated"), (errors.RepositoryNotFoundError, 404, "there is no model")],
)
def test_a_model_that_the_hub_withholds(refused, monkeypatch, error, status, said):
    response = httpx2.Response(status, request=httpx2.Request("GET", "http://127.0.0.1/"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock.Mock(side_effect=error("no", response=response)))
    assert said in refused("--model", "someone/something")


def test_models_that_cannot_run(refused, tiny_llama, tmp_path):
    assert "there is no model at" in refused("--model", tmp_path / "absent")
    assert "only --compile-only works" in refused("--model", tiny_llama / "config.json")
    gelu = write_checkpoint(tmp_path / "gelu", hidden_act="gelu")
    assert "hidden_act = 'gelu'" in refused("--model", gelu, "--backend", "iree")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_quality_text_in_any_unicode_encoding(tmp_path, encoding):
    (tmp_path / "text.txt").write_text("a café\n", encoding=encoding, newline="\r\n")
    assert _read_text(Quality(text="text.txt"), tmp_path) == "a café\n"


def test_quality_text_that_is_not_unicode(refused, tiny_llama, tmp_path):
    (tmp_path / "text.txt").write_text("a café", encoding="cp1252")
    (tmp_path / "study.yaml").write_text(f"model: {tiny_llama}\nquality: {{text: text.txt}}")
    assert "save it as UTF-8" in refused(tmp_path / "study.yaml")


def test_too_little_disk(refused, tiny_llama, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=1024))
    assert "too little disk" in refused("--model", tiny_llama)


def test_too_little_ram(refused, tiny_llama, monkeypatch):
    monkeypatch.setattr("tuner.study.preflight.usable_memory_bytes", lambda: 1024)
    assert "too little RAM" in refused("--model", tiny_llama)


def test_resume_names_what_has_changed(tmp_path):
    scripted = Scripted(lambda *_: Report(throughput=1.0))
    scripted.drive(model=str(write_checkpoint(tmp_path / "model")), budget={"trials": 1})
    write_checkpoint(tmp_path / "model", seed=1)
    assert "has changed" in tuner_in_process("resume", "model-cpu", expect=2).stderr
    assert "did you mean 'model-cpu'?" in tuner_in_process("resume", "model-gpu", expect=2).stderr
    assert "has no trial 7" in tuner_in_process("logs", "model-cpu", 7, expect=2).stderr
