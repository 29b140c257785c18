"""The runtime on the real PyTorch, transformers and bitsandbytes."""

import json
import shutil
from dataclasses import replace

import pytest
from safetensors.numpy import load_file, save_file

from compile_backends import harness
from compile_backends.pytorch.runtime.loaders import convert
from compile_backends.pytorch.runtime.model import TorchModel
from compile_backends.pytorch.runtime.served import StaticBatcher
from compile_backends.pytorch.runtime.settings import TorchSettings
from compile_backends.runtime.frameworks import lockstep
from compile_backends.runtime.frameworks.likelihood import perplexity
from tests.support.checkpoints import write_checkpoint
from tests.support.jobs import Job, Queue
from tests.support.oracle import Oracle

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
