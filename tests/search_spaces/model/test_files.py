import json

import pytest

from search_spaces.errors import InputError
from search_spaces.model.source import find_model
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
