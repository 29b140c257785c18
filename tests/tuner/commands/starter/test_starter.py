import json
import re
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import yaml

from compile_backends.base.outcome import Outcome
from compile_backends.registry import backend_names, find_backend
from search_spaces.devices import catalog
from search_spaces.errors import InputError
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from search_spaces.study_file.yaml_document import YamlDocument
from tests.support.cli import tuner_in_process
from tests.support.estimates import CONFIGS
from tests.support.llama_cpp import write_gguf
from tests.support.one_trial import LocalStudy
from tuner.commands.starter.writer import planner_of


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def backends_and_devices():
    """One device of each family that a backend runs on."""
    devices = {device.family: device.name for device in catalog() if device.name != "trn3"}  # only vllm runs there
    return [(name, devices[family]) for name in backend_names() for family in find_backend(name).families or ["cpu"]]


def load(file):
    definition = parse_definition(YamlDocument(file).content)
    planner = planner_of(definition, file.parent)
    space = parse_space(planner.knobs(), definition.space, definition.rules)
    parse_config(space, definition.baseline, "baseline")
    schema = file.with_name(re.match(r"# yaml-language-server: \$schema=(.+)", file.read_text())[1])
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(schema.read_text()))
    return planner, space


@pytest.mark.parametrize(("backend", "device"), backends_and_devices())
def test_every_backend_gets_a_valid_study(backend, device, tiny_llama):
    file = write_gguf(Path("tiny.gguf")) if find_backend(backend).loads_gguf else tiny_llama
    model = ["--model", file] if find_backend(backend).needs_model else []
    tuner_in_process("init", "--backend", backend, "--device", device, *model)
    planner, space = load(file := Path("study.yaml"))
    assert space.size > 1
    assert any(not planner.why_illegal(space.complete(choice)) for choice in space.choices())
    if recommended := planner.recommended_space():
        assert space.dimensions == parse_space(planner.knobs(), recommended).dimensions

    file.write_text(re.sub(r"(?m)^( *)# (?!requests)([a-z_]+: )", r"\1\2", file.read_text()))
    assert load(file)[1].dimensions.keys() >= {knob.name for knob in planner.knobs()}


@pytest.mark.parametrize("backend", [name for name in backend_names() if not find_backend(name).needs_model])
def test_a_sample_runs(backend, tmp_path):
    tuner_in_process("init", "--backend", backend)
    trial = LocalStudy(tmp_path, **YamlDocument(Path("study.yaml")).content).trial()
    assert (trial.outcome, trial.reason) == (Outcome.OK, None)


def test_a_model_is_found_from_the_files_own_folder(tiny_llama):
    Path("no: [#] ü").symlink_to(tiny_llama)
    tuner_in_process("init", "--model", "no: [#] ü", "--out", "deep/er/mine.yaml", "--memory", "1GB")
    planner, _ = load(Path("deep/er/mine.yaml"))
    assert Path(planner.model.location).resolve() == tiny_llama.resolve()


@pytest.mark.parametrize("name", ["study.yaml", "study.schema.json", "bench.py"])
def test_nothing_is_overwritten_unasked(name, tmp_path):
    Path(name).write_text("mine")
    assert f"{name} exists" in tuner_in_process("init", "--backend", "command", expect=2).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()} == {name: "mine"}
    tuner_in_process("init", "--backend", "command", "--force")
    assert Path(name).read_text() != "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "model: is required"),
        (["--backend", "comand"], "did you mean 'command'"),
        (["--backend", "command", "--out", "."], "is a folder"),
        (["--backend", "command", "--memory", "7"], "is not a size"),
    ],
)
def test_bad_input_writes_nothing(arguments, message):
    assert message in tuner_in_process("init", *arguments, expect=2).stderr
    assert not list(Path().glob("study*"))


@pytest.mark.parametrize(
    ("model", "device", "said"),
    [
        ("llama-3.1-70b", "gaudi2", "2 × gaudi2"),
        ("llama-2-13b", "inf2", "2 × inf2"),
        ("llama-2-13b", "arc-b580", "Wrote study.yaml"),
        ("mixtral-8x7b", "h100", "2 × h100"),
    ],
)
def test_the_study_has_configs_to_try(model, device, said, monkeypatch):
    Path("model.json").write_text(json.dumps(CONFIGS[model]))
    assert said in tuner_in_process("init", "--model", "model.json", "--device", device).stdout
    load(Path("study.yaml"))
    monkeypatch.setattr("tuner.study.setup.Platform.here", mock.Mock(side_effect=InputError("not installed")))
    assert json.loads(tuner_in_process("run", "study.yaml", "--dry-run", "--json").stdout)["left"]


def test_a_study_of_a_server_keeps_the_lengths_that_were_given():
    tuner_in_process("init", "--backend", "server", "--input-tokens", 777)
    assert load(Path("study.yaml"))[0].subject.workload.hardest.input_tokens == 777
