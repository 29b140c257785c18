import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from search_spaces.model.source import find_model
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from search_spaces.study_file.yaml_document import YamlDocument
from tuner.commands.starter.schema import study_schema
from tuner.study.problem import make_planner, runnable

EXAMPLES = Path(__file__).parents[1] / "examples"
STUDIES = [file for file in sorted(EXAMPLES.rglob("*.yaml")) if "apiVersion" not in file.read_text()]


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: str(file.relative_to(EXAMPLES)))
def test_an_example_is_a_valid_study(file):
    definition, model = parse_definition(YamlDocument(file).content), None
    if name := definition.model:  # a config of ours stands in for a model on the Hub
        is_on_hub = not name.endswith(".json")
        model = find_model(str(EXAMPLES / "llama-3.1-8b.json") if is_on_hub else name, file.parent, config_only=True)
    backend = runnable(make_planner(definition, file.parent, model))
    space = parse_space(backend.knobs(), definition.space or backend.recommended_space(), definition.rules)
    parse_config(space, definition.baseline, "baseline")
    configs = map(space.complete, space.choices())
    assert space.size > 1
    assert any(not space.broken_rule(config) and not backend.why_illegal(config) for config in configs)
    readme = file.with_name("README.md")  # it says how to make a file that is too large to ship
    for name in backend.subject.options.get("files", ()):
        assert (file.parent / name).exists() or name in readme.read_text()
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(json.dumps(study_schema(backend.knobs()))))
