import json
from types import SimpleNamespace

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.errors import HfHubHTTPError

from search_spaces.errors import InputError
from search_spaces.model.source import ModelSource, find_model
from search_spaces.shapes.reader import read_shape
from tests.support.checkpoints import write_checkpoint
from tests.support.cli import tuner_in_process


def test_a_model_s_own_code_never_runs(tmp_path):
    folder = write_checkpoint(tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    own = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}, "trust_remote_code": True}
    (folder / "config.json").write_text(json.dumps(config | own | {"model_type": "home-made"}))
    estimate = tuner_in_process("estimate", "--model", folder, "--device", "h100", "--json")
    assert json.loads(estimate.stdout)["parameters"] > 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shard", ["../other.safetensors", "/other.safetensors"])
def test_an_index_cannot_name_files_outside_the_model(tmp_path, shard, monkeypatch):
    monkeypatch.setattr("search_spaces.model.source.read_config", lambda _: {})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
    with pytest.raises(InputError, match="outside the model's folder"):
        find_model(str(tmp_path), tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_git_lfs_pointer_is_named_but_does_not_stop_an_estimate(tmp_path, name):
    folder = write_checkpoint(tmp_path / "model")
    (folder / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n")
    with pytest.raises(InputError, match=f"{name} is a Git LFS pointer"):
        find_model(str(folder), tmp_path)
    assert find_model(str(folder), tmp_path, config_only=True).config["model_type"] == "llama"


def test_a_folder_gives_its_headers_and_its_modelopt_config(tmp_path):
    folder = write_checkpoint(tmp_path / "model")
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "NVFP4"}}))
    model = find_model(str(folder), tmp_path, config_only=True)
    shape = read_shape(model.config)
    assert shape.quantization.dtype == "nvfp4"
    assert sum(sum(elements.values()) for elements in model.stored.values()) == shape.parameters


# Finding a model on the Hub, with the client's calls replaced.


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """One repository, whose tag v1 is an older commit than its main branch."""
    state = SimpleNamespace(status=200, config={"model_type": "llama"}, headers_read=[])

    def download(repository, name, revision=None):
        (folder := tmp_path / {None: "b" * 40, "v1": "a" * 40}[revision]).mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(state.config))
        return folder / name

    def listing(repository, revision, recursive):
        if state.status != 200:
            response = httpx2.Response(state.status, request=httpx2.Request("GET", "http://127.0.0.1/"))
            raise HfHubHTTPError("failed", response=response)
        return [huggingface_hub.RepoFile(path=name, size=9, oid="") for name in ("config.json", "model.safetensors")]

    def header(repository, name, revision):
        state.headers_read.append((repository, name, revision))
        return SimpleNamespace(tensors={"model.layers.0.qweight": SimpleNamespace(dtype="I32", shape=[4, 8])})

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_tree", listing)
    monkeypatch.setattr(huggingface_hub, "parse_safetensors_file_metadata", header)
    monkeypatch.setattr("search_spaces.model.source.read_config", lambda path: json.loads(path.read_text()))
    return state


@pytest.mark.parametrize(("name", "commit"), [("org/name", "b" * 40), ("org/name@v1", "a" * 40)])
def test_the_commit_is_recorded_with_or_without_a_revision(hub, tmp_path, name, commit):
    model = find_model(name, tmp_path)
    assert (model.location, model.revision, model.fingerprint) == ("org/name", commit, f"org/name@{commit}")
    assert hub.headers_read == []


def test_the_headers_of_a_quantized_checkpoint_are_read_without_its_weights(hub, tmp_path):
    hub.config["quantization_config"] = {"quant_method": "awq"}
    assert find_model("org/name@v1", tmp_path).stored == {"layers": {"I32": 32}}
    assert hub.headers_read == [("org/name", "model.safetensors", "a" * 40)]


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_of_the_file_listing_is_named(hub, tmp_path, status):
    hub.status = status
    with pytest.raises(InputError, match=f"HTTP {status}.*try again later"):
        find_model("org/name", tmp_path)
    assert find_model("org/name", tmp_path, config_only=True).config == hub.config


# A model has one context, whichever command asks and however its config spells it.

LAYERS = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 1000,
}


@pytest.mark.parametrize(
    "config",
    [
        LAYERS | {"max_position_embeddings": 16384, "seq_length": 8192},
        LAYERS | {"max_position_embeddings": 2048, "model_max_length": 8192},
        LAYERS | {"max_position_embeddings": 8192, "model_max_length": 1e30},
        {"model_type": "internvl_chat", "llm_config": LAYERS | {"max_position_embeddings": 8192}},
    ],
)
def test_estimate_and_plan_agree_on_the_context(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    given = ["--model", tmp_path, "--device", "h100"]
    estimate = json.loads(tuner_in_process("estimate", *given, "--json").stdout)
    assert estimate["config"]["max_model_len"] == 8192
    refusal = tuner_in_process("plan", *given, "--input-tokens", 8192, expect=2).stderr
    assert "the model's context is 8,192" in refusal


@pytest.mark.parametrize("architecture", ["LlamaModel", "LlamaForSequenceClassification", "LlamaForCausalLM"])
def test_an_embedding_model_is_refused_as_one(tmp_path, architecture):
    model = ModelSource(str(tmp_path), {"model_type": "llama", "architectures": [architecture]})
    if architecture == "LlamaForCausalLM":
        model.check_generates()
        (tmp_path / "modules.json").write_text("[]")  # as Qwen3-Embedding has
    with pytest.raises(InputError, match="gives embeddings or scores, and generates no text"):
        model.check_generates()
