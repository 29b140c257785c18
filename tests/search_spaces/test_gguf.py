"""GGUF files as models, against what llama.cpp's own Python package writes and reads."""

import json
from pathlib import Path

import gguf
import pytest

from search_spaces.errors import InputError
from search_spaces.model.gguf import choose_file
from search_spaces.model.source import find_model
from search_spaces.shapes.gguf import gguf_shape
from tests.support.hub_server import local_hub
from tests.support.llama_cpp import WORDS, write_gguf
from tuner.traces.tokens import TokenCounter


def found(file):
    return find_model(str(file), Path())


@pytest.mark.parametrize("experts", [0, 4])
def test_the_sizes_are_those_of_the_packages_reader(tmp_path, experts):
    file = write_gguf(tmp_path / "a.gguf", experts=experts)
    model, tensors = found(file), gguf.GGUFReader(file).tensors
    shape = gguf_shape(model.gguf)
    assert shape.parameters == sum(tensor.n_elements for tensor in tensors)
    assert sum(each.size_bytes * each.layers for each in model.gguf.tensors) == sum(each.n_bytes for each in tensors)
    assert shape.parameters - shape.active_parameters == (2 * 2 * 3 * 128 * 64 if experts else 0)
    assert (model.gguf.dtype, shape.vocabulary, shape.key_size, shape.max_positions) == ("fp16", len(WORDS), 32, 512)


def test_a_split_model_is_found_from_any_part_and_needs_all(tmp_path):
    first, whole = write_gguf(tmp_path / "a.gguf", parts=2), found(write_gguf(tmp_path / "whole.gguf"))
    model = found(second := tmp_path / "a-00002-of-00002.gguf")
    assert (model.gguf, model.gguf_files(), model.short_name) == (whole.gguf, [first, second], "a")
    second.unlink()
    with pytest.raises(InputError, match="00002-of"):
        found(first)


@pytest.mark.parametrize(
    ("architecture", "fields", "windows", "states"),
    [
        ("gemma2", {"attention.sliding_window": 64}, [64, None, 64, None], 0),
        ("phi3", {"attention.sliding_window": 64}, [None] * 4, 0),
        ("jamba", {"attention.head_count_kv": [0, 1, 0, 0]}, [None], 3),
        ("qwen35", {"full_attention_interval": 2}, [None] * 2, 2),
    ],
)
def test_each_layer_has_its_own_kind_of_cache(tmp_path, architecture, fields, windows, states):
    recurrent = {"ssm.inner_size": 8, "ssm.state_size": 4, "ssm.conv_kernel": 4} if states else {}
    file = write_gguf(tmp_path / "a.gguf", layers=4, architecture=architecture, fields=fields | recurrent)
    shape = gguf_shape(found(file).gguf)
    assert ([cache.window for cache in shape.kv_caches], len(shape.states)) == (windows, states)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[:-2000], "cut short"),
        (lambda data: data[:100], "cut short"),
        (lambda data: b"<html>" + data, "does not start as"),
        (lambda data: data[:24] + b"\xff" * 8, "header is over"),
        (lambda data: data[:8] + bytes(16), "does not hold a language model"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, reason):
    file = write_gguf(tmp_path / "a.gguf")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=reason):
        found(file)


def test_the_tokenizer_is_the_files(tmp_path):
    counter = TokenCounter(found(write_gguf(tmp_path / "a.gguf")))
    assert [WORDS[token] for token in counter.tokenizer.encode("a path").ids] == ["a", "Ġ", "p", "a", "th"]
    assert counter.prompt_tokens(b"", json.dumps({"messages": [{"role": "user", "content": "a path"}]})) == 6


PUBLISHED = {"m-Q4_K_M.gguf": 4, "m-IQ4_NL.gguf": 4, "m-Q8_0.gguf": 8, "mmproj-F16.gguf": 9, "README.md": 99}
SPLIT = {"BF16/m-BF16-00001-of-00002.gguf": 1, "BF16/m-BF16-00002-of-00002.gguf": 1}


@pytest.mark.parametrize(
    ("sizes", "tag", "chosen"),
    [
        (PUBLISHED, "", "m-Q8_0.gguf"),
        (PUBLISHED | SPLIT | {"m-f32.gguf": 32}, "", "BF16/m-BF16-00001-of-00002.gguf"),
        (PUBLISHED, "q4_k_m", "m-Q4_K_M.gguf"),
        (PUBLISHED, "m-IQ4_NL.gguf", "m-IQ4_NL.gguf"),
    ],
)
def test_the_choice_in_a_repository(sizes, tag, chosen):
    assert choose_file("a/b", sizes, tag) == chosen


@pytest.mark.parametrize(("sizes", "tag"), [(PUBLISHED, "Q4_NL"), ({"7b-f16.gguf": 1, "13b-f16.gguf": 2}, "")])
def test_an_unclear_choice_is_left_to_the_user(sizes, tag):
    with pytest.raises(InputError, match="write a/b:FILE, with one of"):
        choose_file("a/b", sizes, tag)


@pytest.mark.parametrize(("others", "tag"), [({}, ""), ({"config.json": {"model_type": "x"}}, ""), ({}, ":f16")])
def test_a_repository_is_sized_before_its_one_file_is_downloaded(tmp_path, monkeypatch, others, tag):
    data = write_gguf(tmp_path / "a.gguf").read_bytes()
    with local_hub(tmp_path / "cache", monkeypatch) as hub:
        commit = hub.publish("org/gguf", {"m-F16.gguf": data, "m-Q8_0.gguf": b"", **others})
        model = find_model(f"org/gguf{tag}", tmp_path)
        assert (model.revision, model.gguf.dtype, model.bytes_to_download()) == (commit, "fp16", len(data))
        assert [file.read_bytes() for file in model.gguf_files()] == [data]
        assert [file.name for file in (tmp_path / "cache").rglob("*.gguf")] == ["m-F16.gguf"]
        hub.commits.clear()
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert find_model(f"org/gguf{tag}", tmp_path) == model
