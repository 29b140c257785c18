import json
import re

import yaml

from tests.support.cli import tuner_in_process
from tests.support.estimates import model
from tests.support.hub_server import local_hub


def started(tmp_path, name):
    tuner_in_process("init", "--model", name, "--device", "h100", "--out", file := tmp_path / "study.yaml")
    text = file.read_text()
    offered = re.findall(r"^  # ((?:checkpoint|speculation|draft_model): .*?) +#", text, re.MULTILINE)
    return yaml.safe_load(text)["space"], yaml.safe_load("\n".join(offered))


def test_known_checkpoints_and_drafts_are_only_comments(tmp_path):
    (folder := tmp_path / "Meta-Llama-3.1-8B-Instruct").mkdir()
    (folder / "config.json").write_text(json.dumps(model("llama-3.1-8b").config))
    space, offered = started(tmp_path, folder)
    assert not space.keys() & {"checkpoint", "speculation", "draft_model"}
    assert offered["checkpoint"][:2] == [None, "nvidia/Llama-3.1-8B-Instruct-FP8"]
    assert offered["speculation"] == ["none", "eagle3", "draft"]


def test_the_hub_is_searched_and_its_answer_stays_text(tmp_path, monkeypatch):
    with local_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.publish("org/Novel-8B", {"config.json": model("llama-3.1-8b").config})
        found = ["org/Novel-8B-FP8", "org/Novel-8B-GGUF", "org/Novel-8B-FP8\nmodel: other", "lab/novel-8b-eagle3"]
        answer = hub.answer
        listing = json.dumps([{"id": name} for name in found]).encode()
        hub.answer = lambda path: ("", listing) if path == "/api/models" else answer(path)
        _, offered = started(tmp_path, "org/Novel-8B")
    assert offered["checkpoint"] == [None, "org/Novel-8B-FP8"]
    assert offered["draft_model"] == ["lab/novel-8b-eagle3"]
