"""Finding a model on the Hub, with the client's calls replaced."""

import json
from types import SimpleNamespace

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.errors import HfHubHTTPError

from search_spaces.errors import InputError
from search_spaces.model.source import find_model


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
