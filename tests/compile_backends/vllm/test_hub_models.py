"""What a trial of vLLM finds offline, and what its export names, for models that need more than their weights."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import yaml

from compile_backends.base.interface import Subject
from compile_backends.vllm.backend import VllmBackend
from search_spaces.devices import DeviceSection, find_device
from search_spaces.errors import InputError
from search_spaces.model.source import find_model
from search_spaces.workload import Workload
from tests.support.hub_server import local_hub
from tests.support.vllm import config_of

NEEDED = [
    *("preprocessor_config.json", "processor_config.json", "chat_template.json", "additional_chat_templates/rag.jinja"),
    *("tokenizer.model", "tokenizer.model.v3", "qwen.tiktoken", "merges.txt", "vocab.bpe", "tekken.json"),
    *("modeling_x.py", "vision/tower.py", "audio_tokenizer/config.json"),
]
UNNEEDED = ["pytorch_model.bin", "original/params.json", "original/consolidated.00.pth", "README.md", ".gitattributes"]
FOREIGN_CODE = {"auto_map": {"AutoModelForCausalLM": "base/code--modeling_y.Y"}}
TRUSTING = {"--trust-remote-code": True}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("search_spaces.model.source.read_config", lambda path: json.loads(path.read_text()))
    with local_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


@pytest.fixture
def checkpoint(tiny_llama):
    return {file.name: file.read_bytes() for file in tiny_llama.iterdir()}


def with_fields(checkpoint, fields):
    return checkpoint | {"config.json": json.dumps(json.loads(checkpoint["config.json"]) | fields).encode()}


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if file.is_file()}


class Launches:
    """The config files that a trial and an export give to vLLM."""

    def __init__(self, folder, model, flags=None):
        device = find_device(DeviceSection(name="l4"))
        workload = Workload(input_tokens=8, output_tokens=8)
        self.backend = VllmBackend(Subject(find_model(model, folder), device, workload, folder, served=True))
        self.config = config_of(self.backend, flags=flags or {})
        self.folder = folder
        (folder / "probed.json").write_text(json.dumps({"version": "0.36.0", "variables": {}}))

    def trial(self):
        self.backend.server(self.config, {"engine": self.folder}, 1, self.folder)
        return yaml.safe_load((self.folder / "vllm.yaml").read_text())

    def export(self):
        (output := self.folder / "export").mkdir()
        self.backend.write_deployment(self.config, {"engine": self.folder}, output)
        return yaml.safe_load((output / "vllm.yaml").read_text())


def test_a_hub_model_comes_with_all_but_its_other_weights(hub, checkpoint, tmp_path):
    hub.publish("org/model", checkpoint | {name: {} for name in (*NEEDED, *UNNEEDED, "odd name[1].dat")})
    assert files_in(Launches(tmp_path, "org/model").trial()["model"]) == {*checkpoint, *NEEDED, "odd name[1].dat"}


def test_mistrals_own_format_is_fetched_too_since_vllm_prefers_it(hub, checkpoint, tmp_path):
    hub.publish("org/model", checkpoint | {"params.json": {}, "consolidated.safetensors": b"weights"})
    assert "consolidated.safetensors" in files_in(Launches(tmp_path, "org/model").trial()["model"])


@pytest.mark.parametrize("flags", [{}, TRUSTING])
def test_trusted_code_of_other_repositories_is_found_offline_and_pinned(hub, checkpoint, tmp_path, flags):
    commit = hub.publish("base/code", {"modeling_y.py": b"y", "model.safetensors": b"large"})
    hub.publish("base/words", {"words.py": b"w"})
    of_tokenizer = {"auto_map": {"AutoTokenizer": ["base/words--words.Slow", None]}}
    hub.publish("org/model", with_fields(checkpoint, FOREIGN_CODE) | {"tokenizer_config.json": of_tokenizer})
    launches = Launches(tmp_path, "org/model", flags)
    launches.trial()
    wanted = [("base/code", "modeling_y.py"), ("base/words", "words.py"), ("base/code", "model.safetensors")]
    found = [bool(huggingface_hub.try_to_load_from_cache(*each)) for each in wanted]
    assert found == [bool(flags), bool(flags), False]
    assert launches.export().get("code-revision") == (commit if flags else None)


def test_a_tokenizer_and_a_draft_are_downloaded_and_exported_as_measured(hub, checkpoint, tmp_path):
    hub.publish("org/model", checkpoint)
    words = hub.publish("org/words", {"tokenizer.model": b"t", "model.safetensors": b"large"}, branch="v2")
    draft = hub.publish("org/draft", {"config.json": {}, "pytorch_model.bin": b"d"})
    speculation = {"model": "org/draft", "num_speculative_tokens": 3}
    flags = {"--tokenizer": "org/words", "--tokenizer-revision": "v2", "--speculative-config": json.dumps(speculation)}
    launches = Launches(tmp_path, "org/model", flags)
    measured = launches.trial()
    assert files_in(measured["tokenizer"]) == {"tokenizer.model"}
    assert files_in(measured["speculative-config"]["model"]) == {"config.json", "pytorch_model.bin"}
    hub.publish("org/draft", {"config.json": {}, "pytorch_model.bin": b"newer"})
    exported = launches.export()
    assert (exported["tokenizer"], exported["tokenizer-revision"]) == ("org/words", words)
    assert exported["speculative-config"] == speculation | {"revision": draft}


def test_adapters_and_another_config_are_downloaded(hub, checkpoint, tmp_path):
    hub.publish("org/model", checkpoint)
    hub.publish("org/sql", {"adapter_config.json": {}, "adapter_model.safetensors": b"a"})
    hub.publish("org/config", {"config.json": checkpoint["config.json"]})
    launches = Launches(tmp_path, "org/model", {"--lora-modules": "sql=org/sql", "--hf-config-path": "org/config"})
    measured = launches.trial()
    assert "adapter_model.safetensors" in files_in(measured["lora-modules"][0].removeprefix("sql="))
    assert files_in(tmp_path / "export" / launches.export()["hf-config-path"]) == files_in(measured["hf-config-path"])


def test_a_folder_beside_the_study_is_no_hub_id_and_a_wrong_id_is_named(hub, tiny_llama, tmp_path):
    (tmp_path / "my/words").mkdir(parents=True)
    assert (
        Launches(tmp_path, str(tiny_llama), {"--tokenizer": "my/words"}).trial()["tokenizer"] == f"{tmp_path}/my/words"
    )
    with pytest.raises(InputError, match="there is no model 'my/wrods'"):
        Launches(tmp_path, str(tiny_llama), {"--tokenizer": "my/wrods"}).trial()


def test_a_local_models_export_has_its_files_and_code_and_nothing_else(hub, tiny_llama, checkpoint, tmp_path):
    hub.publish("base/code", {"modeling_y.py": b"y"})
    model = shutil.copytree(tiny_llama, tmp_path / "mine")
    others = dict.fromkeys([*NEEDED, *UNNEEDED, ".env", "train.jsonl"], b"{}")
    for name, content in (with_fields(checkpoint, FOREIGN_CODE) | others).items():
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_bytes(content)
    exported = tmp_path / "export" / Launches(tmp_path, str(model), TRUSTING).export()["model"]
    assert files_in(exported) == {*checkpoint, *NEEDED, "modeling_y.py"}
    assert json.loads((exported / "config.json").read_text())["auto_map"] == {"AutoModelForCausalLM": "modeling_y.Y"}
