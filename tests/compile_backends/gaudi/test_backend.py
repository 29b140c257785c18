"""The real worker, on stand-ins for Gaudi's packages."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from compile_backends.devices import cards as cards
from search_spaces.devices import DeviceSection, find_device
from search_spaces.errors import InputError
from tests.support.cli import tuner_in_process
from tests.support.intel import GAUDI2, Machine, hollow_checkpoint
from tests.support.one_trial import LocalStudy
from tuner.measure.full_batches import batch_request

TWO_CARDS = [GAUDI2 | {"module": 6}, GAUDI2 | {"module": 2}]
CODEGEN = {"num_hidden_layers": 33, "hidden_size": 4096, "intermediate_size": 16384}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(
        "tuner.measure.full_batches.batch_request",
        lambda *a: replace(batch_request(*a), enough_seconds=0),
    )


@pytest.fixture
def start(tmp_path, monkeypatch, tiny_llama):
    def start(cards=TWO_CARDS, **content):
        machine = Machine(tmp_path, monkeypatch, "gaudi", cards)
        workload = {"input_tokens": 20, "output_tokens": 6}
        usual = {
            "model": str(tiny_llama),
            "device": "gaudi2",
            "workload": workload,
            "quality": {"tokens": 24},
        }
        return LocalStudy(tmp_path, backend=machine.backend, **usual | content), machine

    return start


def trial(study, **chosen):
    return study.trial(study.problem.space.complete(chosen))


def test_each_knob_reaches_the_library_and_only_one_shape_is_built(start, monkeypatch):
    for name, left_over in {
        "WORLD_SIZE": "8",
        "HLS_MODULE_ID": "0",
        "PT_HPU_LAZY_MODE": "0",
    }.items():
        monkeypatch.setenv(name, left_over)
    study, machine = start()
    tuned = trial(study, batch_size=4, bucket_size=8, attention="fused")
    assert tuned.outcome == "ok", tuned.reason
    calls = machine.journal()
    assert len(calls) == 3 + 1 + 2  # rehearsals, then the harness's warm-up and rounds
    assert {tuple(call["shape"]) for call in calls} == {(4, 20, 6)}
    switches = (
        "trim_logits",
        "reuse_cache",
        "bucket_internal",
        "limit_hpu_graphs",
        "use_flash_attention",
    )
    assert [calls[0][name] for name in (*switches, "bucket_size")] == [True] * 5 + [8]

    other = trial(
        study,
        batch_size=4,
        execution="torch_compile",
        reuse_cache=False,
        prefill_logits="all",
    )
    assert other.outcome == "ok", other.reason
    call = machine.journal()[0]
    assert not any(call[name] for name in switches)


def test_cards_are_pinned_by_module_and_ranks_keep_in_step(start, tmp_path):
    study, machine = start(device={"name": "gaudi2", "count": 2})
    assert study.problem.toolchain.devices == ["2", "6"]
    split = trial(study, dtype="fp8", kv_dtype="bf16", tp_degree=2)
    assert split.outcome == "ok", split.reason
    assert 0 < abs(split.perplexity_increase) < 0.05
    modules = [call["module"] for call in machine.journal()]
    assert modules.count(2) == modules.count(6) == len(modules) / 2 > 0

    export = study.deploy(split, tmp_path / "export")
    bench = subprocess.check_output(
        [machine.backend["python"], export / "run.py", "bench"],
        env=os.environ | {"PYTHONPATH": ""},
    )
    assert json.loads(bench)["peak_bytes"] == split.peak_bytes
    assert [entry["blocked"] for entry in machine.journal("quantize")] == [["KVCache"]] * 2

    (vllm := tmp_path / "vllm").write_text('#!/bin/sh\ntest -f "$QUANT_CONFIG" -a -f "$2/tokenizer.json" && echo "$@"')
    vllm.chmod(0o755)
    served = subprocess.check_output(["sh", export / "serve.sh"], env={"PATH": f"{tmp_path}:{os.defpath}"}, text=True)
    assert {
        "--tensor-parallel-size=2",
        "--max-model-len=26",
        "--quantization=inc",
        "--host=127.0.0.1",
    } < {*served.split()}
    readme = (export / "README.md").read_text()
    assert "none of them carries over" in readme
    assert "The perplexity does not carry over" in readme


def test_replies_are_held_to_their_agreement(start):
    study, _ = start(workload={"input_tokens": 60, "output_tokens": 14})
    baseline = study.trial()
    assert (baseline.outcome, baseline.agreement, baseline.divergence) == ("ok", 1, None)
    assert all(answer.content for answer in baseline.measurement.exam.answers)


def test_one_rank_out_of_memory_ends_the_others(start):
    study, _ = start(
        [GAUDI2 | {"module": 0}, GAUDI2 | {"module": 1, "memory": 1000}],
        device={"name": "gaudi2", "count": 2},
    )
    assert trial(study, tp_degree=2).outcome == "device_oom"


def test_a_mix_is_split_where_padding_would_pass_the_context(start):
    requests = [
        {"input_tokens": 20, "output_tokens": 2},
        {"input_tokens": 4, "output_tokens": 18},
    ]
    study, machine = start(workload={"requests": requests})
    assert trial(study, batch_size=2, attention="fused").outcome == "ok"
    calls = machine.journal()
    assert max(prompt + output for _, prompt, output in (call["shape"] for call in calls)) == 22
    assert not any(call["flash_attention_causal_mask"] for call in calls)


def test_codegen_on_gaudi2d_is_refused_before_anything_is_built(tmp_path, monkeypatch, home):
    machine = Machine(
        tmp_path,
        monkeypatch,
        "gaudi",
        [{"name": "HL-225D", "memory": GAUDI2["memory"], "module": 0}],
    )
    model = hollow_checkpoint(tmp_path / "codegen", "codegen-6b", **CODEGEN)
    content = {
        "model": str(model),
        "backend": machine.backend,
        "quality": {"tokens": 24},
    }
    (file := tmp_path / "study.json").write_text(json.dumps(content | {"device": "gaudi2d"}))
    assert "no FP32 matmul, and the attention of codegen" in tuner_in_process("run", file, expect=2).stderr
    assert not list(home.glob("cache/*-*"))

    # Nor can the card pass for a Gaudi2. Under a name that says nothing, it fails, and the log is understood.
    file.write_text(json.dumps(content | {"device": "gaudi2"}))
    assert "the cards here are gaudi2d" in tuner_in_process("run", file, expect=2).stderr
    device = {
        "name": "mine",
        "family": "gaudi",
        "architecture": "gaudi2",
        "memory": "90GiB",
    }
    failed = LocalStudy(tmp_path, device=device, **content).trial()
    assert (failed.outcome, "Gaudi2D" in failed.advice) == ("unsupported", True)


@pytest.mark.parametrize(
    ("attached", "visible", "ids", "problem"),
    [
        (TWO_CARDS, "6,7", ["6"], None),
        (TWO_CARDS, "0,1", [], "no card among HABANA_VISIBLE_MODULES=0,1"),
        ([GAUDI2], "", ["any-0"], None),
        ([{"name": "HL-325L", "module": 0}], "", [], "are gaudi3, not gaudi2"),
        (None, "", [], "install Intel Gaudi's driver"),
    ],
)
def test_cards_are_found(tmp_path, monkeypatch, attached, visible, ids, problem):
    if attached:
        Machine(tmp_path, monkeypatch, "gaudi", attached)
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HABANA_VISIBLE_MODULES", visible)
    found, missing = cards._gaudi_cards(find_device(DeviceSection(name="gaudi2")))
    assert found == ids
    assert problem in missing if problem else missing is None


def test_damaged_weights_are_bad_input(start, tmp_path):
    model = hollow_checkpoint(tmp_path / "model", "smollm2-135m")
    (model / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot use the weights"):
        start(model=str(model))[0].problem.backend.check_weights()
