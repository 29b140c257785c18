import json
import shutil
from dataclasses import replace

import pytest
from safetensors.numpy import load_file, save_file

from benchmarks.jobs import Job, Queue
from compile_backends import harness
from compile_backends.pytorch.planner import IMMEDIATE_LISTS
from compile_backends.pytorch.runtime.loaders import convert
from compile_backends.pytorch.runtime.model import TorchModel
from compile_backends.pytorch.runtime.served import StaticBatcher
from compile_backends.pytorch.runtime.settings import TorchSettings
from compile_backends.runtime.frameworks import lockstep
from compile_backends.runtime.frameworks.likelihood import perplexity
from search_spaces.errors import InputError
from search_spaces.units import GIB
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import tuner
from tests.support.intel import A770, Machine, hollow_checkpoint
from tests.support.one_trial import LocalStudy
from tests.support.oracle import Oracle
from tuner.measure.full_batches import batch_request

# The runtime on the real PyTorch, transformers and bitsandbytes.

PLAIN = TorchSettings("bitsandbytes", "fp32", "fp32", "cpu", 2, 20, "fused", "last", 0, False, False, num_cores=1)
PROMPTS = [[5, 9, 200, 31, 7, 7, 80, 2, 64], [17, 3]]


def completions(model, *jobs):
    StaticBatcher(model, 12).run(Queue(jobs))
    return [job.tokens for job in jobs]


@pytest.fixture(scope="module")
def expected(tiny_llama):
    oracle = Oracle(tiny_llama)
    return [oracle.greedy(prompt, 8) for prompt in PROMPTS]


@pytest.mark.parametrize(
    ("changes", "prefill"),  # for each call: tokens given, positions with logits, and keys of each sequence
    [
        ({}, [(9, 1, 9)]),
        ({"attention": "plain", "prefill_logits": "all"}, [(9, 9, 9)]),
        ({"prefill_chunk": 5}, [(5, 1, 5), (4, 1, 9)]),
        ({"static_cache": True}, [(9, 1, 20)]),
    ],
)
def test_each_knob_takes_effect_and_changes_no_token(tiny_llama, expected, changes, prefill):
    model, calls = TorchModel(tiny_llama, replace(PLAIN, **changes)), []

    def note(_, __, given, output):
        cache = next(value for name, value in output.items() if name != "logits")
        calls.append((given["input_ids"].shape[1], output.logits.shape[1], cache.layers[0].keys.shape[2]))

    model._model.register_forward_hook(note, with_kwargs=True)
    assert completions(model, Job(PROMPTS[0], 8), Job(PROMPTS[1], 3)) == [expected[0], expected[1][:3]]
    assert calls[: len(prefill)] == prefill
    assert model._model.config._attn_implementation == ("eager" if "attention" in changes else "sdpa")


def test_the_checkpoints_own_way_of_generating_is_ignored(tiny_llama, expected, tmp_path):
    folder = write_checkpoint(tmp_path / "model", eos_token_id=expected[0][1])
    wishes = {"do_sample": True, "temperature": 9.0, "repetition_penalty": 5.0, "eos_token_id": expected[0][1]}
    (folder / "generation_config.json").write_text(json.dumps(wishes))
    model = TorchModel(folder, PLAIN)
    assert completions(model, Job(PROMPTS[0], 8)) == [expected[0]]
    mix = [(16, 2), (2, 16)]
    assert lockstep.measure(model, harness.Request([mix], [(16, 4)] * 2, enough_seconds=0)).throughput > 0


def test_a_sequence_alone_may_fill_the_whole_cache_and_its_prompt_goes_in_chunks(tiny_llama):
    model, prompt, calls = TorchModel(tiny_llama, PLAIN), list(range(3, 33)), []
    model._model.register_forward_hook(
        lambda _, __, given, ___: calls.append(given["input_ids"].shape), with_kwargs=True
    )
    assert completions(model, Job(prompt, 4), Job([5], 1))[0] == Oracle(tiny_llama).greedy(prompt, 4)
    assert calls[:4] == [(1, 9), (1, 9), (1, 9), (1, 3)]  # 9 × 30 scores, and the trial had 2 × 12 × 12
    assert StaticBatcher(model, 12).longest_sequence == 40
    assert StaticBatcher(TorchModel(tiny_llama, replace(PLAIN, static_cache=True)), 12).longest_sequence == 20


def test_a_sampled_sequence_leaves_its_neighbour_greedy(tiny_llama, expected):
    sampled = Job(PROMPTS[1], 2, sampler=lambda logits: int(logits.argmin()))
    greedy, unlikely = completions(TorchModel(tiny_llama, PLAIN), Job(PROMPTS[0], 8), sampled)
    assert greedy == expected[0]
    assert unlikely[1] == Oracle(tiny_llama).logits([*PROMPTS[1], unlikely[0]])[-1].argmin()


@pytest.mark.parametrize(("dtype", "share"), [("nf4", 0.3), ("int8", 0.42), ("bf16", 0.52)])
def test_converted_weights_are_smaller_and_score_nearly_alike(tmp_path, monkeypatch, dtype, share):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    source = write_checkpoint(tmp_path / "source", hidden_size=192, intermediate_size=256, head_dim=64)
    settings, windows = replace(PLAIN, dtype=dtype, compute_dtype="bf16"), [list(range(3, 200, 3))]
    convert(source, tmp_path / "saved", settings)
    assert not [file for file in (tmp_path / "saved").glob("*.json") if str(tmp_path) in file.read_text()]
    sizes = [(tmp_path / name / "model.safetensors").stat().st_size for name in ("saved", "source")]
    assert sizes[0] / sizes[1] < share
    model = TorchModel(tmp_path / "saved", settings)
    assert perplexity(model.logits, windows) == pytest.approx(Oracle(source).perplexity(windows), rel=0.15)
    assert len(completions(model, Job(PROMPTS[0], 3))[0]) == 3


def test_a_checkpoint_that_lacks_a_tensor_is_refused(tiny_llama, tmp_path):
    file = shutil.copytree(tiny_llama, tmp_path / "model") / "model.safetensors"
    save_file({name: value for name, value in load_file(file).items() if name != "model.norm.weight"}, file)
    with pytest.raises(SystemExit, match=r"lacks 1 tensors, such as model\.norm\.weight"):
        TorchModel(file.parent, PLAIN)


# The real worker, on stand-ins for ipex-llm and an Arc.

BUILT_IN = {"name": "Intel(R) UHD Graphics 770", "memory": 58 * GIB}
SMALL = {
    "device": "arc-a770",
    "workload": {"input_tokens": 16, "output_tokens": 4},
    "quality": {"tokens": 24},
}


@pytest.fixture
def start(tmp_path, monkeypatch, tiny_llama):
    monkeypatch.setattr(
        "tuner.measure.full_batches.batch_request",
        lambda *a: replace(batch_request(*a), enough_seconds=0),
    )

    def start(cards=(BUILT_IN, A770), **content):
        machine = Machine(tmp_path, monkeypatch, "arc", cards)
        usual = {
            "model": str(tiny_llama),
            "space": {"loader": "ipex-llm"},
            "baseline": {"loader": "ipex-llm"},
        }
        return LocalStudy(tmp_path, backend=machine.backend, **SMALL | usual | content), machine

    return start


def test_a_study_finds_that_a_variable_breaks_the_second_generation(tmp_path, monkeypatch):
    machine = Machine(tmp_path, monkeypatch, "arc", [A770])
    monkeypatch.setenv(IMMEDIATE_LISTS, "1")
    nf4 = {"dtype": "nf4", "loader": "ipex-llm"}
    study = SMALL | {
        "model": str(hollow_checkpoint(tmp_path / "llama", "llama-2-7b", eos_token_id=2)),
        "backend": machine.backend,
        "baseline": nf4,
        "space": nf4 | {"batch_size": [1, 2, 4], "env": {IMMEDIATE_LISTS: ["1", None]}},
        "budget": {"trials": 3},
        "confirmation": {"rounds": 0},
    }
    (file := tmp_path / "study.json").write_text(json.dumps(study))
    result = json.loads(tuner("run", file, "--json").stdout)
    baseline, best = result["baseline"], result["best"]
    assert (baseline["outcome"], baseline["config"][IMMEDIATE_LISTS]) == (
        "device_oom",
        "1",
    )
    assert baseline["predicted_bytes"] < 6 * GIB
    assert best["config"][IMMEDIATE_LISTS] is None
    assert best["perplexity_increase"] == 0, "the NF4 weights were cast"
    assert "screened" not in [trial["outcome"] for trial in result["trials"]]


def test_the_fp8_cache_is_on_only_where_it_is_asked_for(start, monkeypatch):
    monkeypatch.setenv("BIGDL_QUANTIZE_KV_CACHE", "1")
    study, machine = start()
    for kv_dtype in ("fp16", "fp8"):
        trial = study.trial({"dtype": "int4", "batch_size": 2, "kv_dtype": kv_dtype})
        assert (trial.outcome, trial.build.cached) == ("ok", kv_dtype == "fp8"), trial.reason
        assert {(call["card"], call["fp8_cache"]) for call in machine.journal()} == {(A770["name"], kv_dtype == "fp8")}


@pytest.mark.parametrize("dtype", ["int4", "nf4"])  # one is converted ahead, and the other as it loads
def test_the_model_and_its_reference_get_the_rope_base_that_transformers_5_saved(start, tmp_path, dtype):
    model = write_checkpoint(tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config.pop("rope_theta", None)
    (model / "config.json").write_text(json.dumps(config | {"rope_parameters": {"rope_theta": 5e5}}))
    study, machine = start(model=str(model))
    trial = study.trial({"dtype": dtype})
    assert (trial.outcome, trial.perplexity_increase) == ("ok", 0), trial.reason
    assert {load["rope_theta"] for load in machine.journal("load")} == {5e5}


@pytest.mark.parametrize(
    ("cards", "problem"),
    [
        ([], "no xpu device; install PyTorch's xpu build"),
        ([A770 | {"memory": 8 * GIB}], "A770 Graphics with 8192 MiB"),
    ],
)
def test_a_missing_card_is_explained(start, cards, problem):
    assert problem in start(cards)[0].problem.toolchain.missing


def test_the_libraries_that_the_space_needs_are_asked_for(start):
    with pytest.raises(InputError, match=r"lacks bitsandbytes; install what is missing there"):
        start(space={"dtype": ["fp16", "nf4"]})
