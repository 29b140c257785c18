"""Each is refused with one message and exit code 2, before Ray starts or the study takes its name."""

import json
import shutil
from unittest import mock

import httpx2
import pytest
import yaml
from huggingface_hub import errors

from compile_backends.base.interface import Toolchain
from compile_backends.harness import Report
from search_spaces.devices import DeviceSection, find_device
from search_spaces.errors import InputError
from search_spaces.model.source import ModelSource, model_context
from search_spaces.study_file.definition import Quality
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import tuner_in_process
from tests.support.estimates import CONFIGS, estimate
from tests.support.nvidia_driver import NvidiaCard, attach
from tests.support.search import Scripted
from tuner.search.launch import defined
from tuner.study.preflight import other_gpu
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


SERVER = {"name": "server", "serve": ["echo", "{port}"]}
TOO_LONG = "a request has 65,537 tokens, prompt and reply together, and the model's context is 65,536"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.study.setup.Platform.here", mock.Mock(side_effect=InputError("not installed")))
    (file := tmp_path / "model.json").write_text(json.dumps(CONFIGS["smollm2-135m"]))
    return str(file)


def define(**content):
    return defined(None, content, storage=None, ray_address=None, screening=True)


@pytest.mark.parametrize(
    ("fields", "context"),
    [
        ({}, 32768),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}}, 131072),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 4096}}, 32768),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2}}, 65536),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8}}, 32768),
        ({"model_type": "gemma3_text", "rope_scaling": {"rope_type": "linear", "factor": 8}}, 32768),
    ],
)
def test_a_models_context_counts_its_scaling_once(fields, context):
    assert model_context(ModelSource("model", {"max_position_embeddings": 32768, **fields})) == context


def test_a_plan_for_more_than_the_models_context_is_refused(model):
    plan = ["plan", "--model", model, "--device", "h100", "--output-tokens", 536, "--input-tokens"]
    tuner_in_process(*plan, 65_000)
    assert TOO_LONG in tuner_in_process(*plan, 65_001, expect=2).stderr


@pytest.mark.parametrize("device", ["cpu", "h100", "inf2"])
def test_an_estimate_for_more_than_the_models_context_is_unsupported(device):
    found = estimate("smollm2-135m", device, (65_001, 536))
    assert (found["unsupported"], found["suggestions"]) == ([TOO_LONG], [])


@pytest.mark.parametrize("backend", ["iree", "pytorch", "vllm", SERVER])
def test_a_study_of_more_than_the_models_context_is_refused(model, backend):
    with pytest.raises(InputError, match=TOO_LONG):
        define(model=model, backend=backend, workload={"max_context": 65_537})


def test_a_flag_that_stretches_the_context_keeps_a_traces_long_requests(model, tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text('{"input_tokens": 100000, "output_tokens": 8}\n')
    yarn = {"rope_parameters": {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 65536}}
    study = {"model": model, "device": "h100", "workload": {"trace": str(trace)}}
    record = define(**study, baseline={"flags": {"--hf-overrides": json.dumps(yarn)}})
    assert record.definition.workload.context == 100_008
    with pytest.raises(InputError, match="65,536"):
        define(**study)


@pytest.mark.parametrize(
    ("content", "limit", "value"),
    [
        ({"backend": SERVER}, "perplexity_increase", "5%"),
        ({"backend": SERVER}, "output_difference", "1%"),
        ({"backend": SERVER, "device": "h100"}, "memory", "40GiB"),
        ({"backend": {"name": "command", "run": ["true"]}}, "output_difference", "1%"),
        ({"backend": {"name": "command", "run": ["true"]}}, "attainment", "99%"),
    ],
)
def test_a_limit_that_nothing_can_check_is_refused(tmp_path, content, limit, value):
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(content | {"limits": {limit: value}}))
    assert f"limits.{limit}: " in tuner_in_process("run", file, "--dry-run", expect=2).stderr


def test_a_limit_that_is_checked_or_lifted_is_accepted():
    limits = {"memory": "1GiB", "time_to_first_token": "1s", "attainment": "99%", "perplexity_increase": None}
    assert define(backend=SERVER, limits=limits).stated_limits == sorted(limits)


SPELLINGS = {
    "h100": ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA H100XM-80C"],
    "h200": ["NVIDIA H200", "NVIDIA H200 NVL"],
    "b200": ["NVIDIA B200"],
    "a100-80gb": ["NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"],
    "a100-40gb": ["A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB"],
    "l40s": ["NVIDIA L40S"],
    "l4": ["NVIDIA L4"],
    "a10": ["NVIDIA A10", "NVIDIA A10-24Q"],
    "a10g": ["NVIDIA A10G"],
    "t4": ["Tesla T4"],
    "rtx-4090": ["NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 4090 D"],
    "rtx-5090": ["NVIDIA GeForce RTX 5090"],
    "mi300x": ["AMD Instinct MI300X", "AMD Instinct MI300X VF"],
    "mi355x": ["AMD Instinct MI355X", "AMD Instinct MI355 OAM"],
    "mi250x": ["AMD Instinct MI250X/MI250"],
    "rx-7900-xtx": ["Radeon RX 7900 XTX"],
    "arc-a770": ["Intel(R) Arc(TM) A770 Graphics"],
    "arc-pro-b60": ["Intel(R) Arc(TM) Pro B60 Graphics"],
}


def is_refused(device, attached, **section):
    toolchain = Toolchain({}, "", ["0"], device_name=attached)
    return other_gpu(find_device(DeviceSection(name=device, **section)), toolchain) is not None


@pytest.mark.parametrize("device", SPELLINGS)
def test_a_card_is_accepted_under_its_drivers_names_and_under_no_others(device):
    accepted = [name for names in SPELLINGS.values() for name in names if not is_refused(device, name)]
    assert accepted == SPELLINGS[device]


@pytest.mark.parametrize(
    ("device", "attached"),
    [
        ("mi300x", "AMD Radeon Graphics"),
        ("arc-a770", "Intel(R) Graphics [0x56a0]"),
        ("a100-80gb", "NVIDIA PG509-210"),
        ("a100-80gb", "GRID A100D-80C"),
        ("h100", "NVIDIA H100 80GB HBM3, Tesla T4"),
    ],
)
def test_a_name_that_leaves_it_open_is_accepted(device, attached):
    assert not is_refused(device, attached)


def test_a_device_of_the_users_own_is_not_judged():
    assert not is_refused("node7", "NVIDIA A40", family="nvidia", architecture="sm_86", memory="44GiB")


def test_a_study_for_another_card_is_refused_with_both_names(tmp_path, monkeypatch):
    attach(monkeypatch, NvidiaCard("NVIDIA L4"))
    (file := tmp_path / "study.yaml").write_text("{device: h100, backend: {name: command, run: [echo]}, space: {}}")
    assert "is for h100, and this machine has NVIDIA L4" in tuner_in_process("run", file, expect=2).stderr
