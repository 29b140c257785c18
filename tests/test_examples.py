import json
import os
import re
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from search_spaces.devices import find_device
from search_spaces.model.source import find_model
from search_spaces.study_file.definition import parse_definition
from search_spaces.study_file.space_parser import parse_config, parse_space
from search_spaces.study_file.yaml_document import YamlDocument
from tuner.commands.starter.schema import study_schema
from tuner.study.problem import make_planner, runnable
from tuner.workers.cluster.demand import Claims

EXAMPLES = Path(__file__).parents[1] / "examples"
STUDIES = [
    file for file in sorted(EXAMPLES.rglob("*.yaml")) if not re.search(r"(?m)^(apiVersion|task):", file.read_text())
]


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


# The KubeRay example. KubeRay's own schema is not in this repository: KUBERAY_CRD names a copy of its RayJob CRD.

EXAMPLE = Path(__file__).parents[1] / "examples" / "kuberay"
VOLUME, JOB = yaml.safe_load_all((EXAMPLE / "rayjob.yaml").read_text())
CLUSTER = JOB["spec"]["rayClusterSpec"]
HEAD, (WORKERS,) = CLUSTER["headGroupSpec"], CLUSTER["workerGroupSpecs"]


def test_the_volume_and_the_pods_pass_the_schema_of_kubernetes():
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}} | g["template"] for g in (HEAD, WORKERS)]
    for content in (VOLUME, *pods):
        kubernetes_validate.validate(content, kubernetes_validate.utils.latest_version(), strict=True)


def test_the_workers_offer_what_the_study_asks_for():
    device = find_device(parse_definition(yaml.safe_load((EXAMPLE / "study.yaml").read_text())).device)
    limits = WORKERS["template"]["spec"]["containers"][0]["resources"]["limits"]
    offered = {"CPU": int(limits["cpu"]), "GPU": int(limits["nvidia.com/gpu"])}
    offered |= json.loads(json.loads(WORKERS["rayStartParams"]["resources"]))
    (claim,) = Claims(device).choices(1, Claims(device).named_accelerator())[0]
    assert len(claim) == 3
    assert all(offered[name] >= amount for name, amount in claim.items())
    assert WORKERS["maxReplicas"] * offered["GPU"] == device.count


def _closed(schema):
    """Kubernetes refuses a field that a CRD does not name, and JSON Schema allows one."""
    if isinstance(schema, dict):
        schema = {key: _closed(value) for key, value in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema["additionalProperties"] = False
    return schema


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD is not set")
def test_the_job_passes_the_schema_of_kuberay():
    crd = yaml.load(Path(os.environ["KUBERAY_CRD"]).read_text(), yaml.CSafeLoader)
    (version,) = (each for each in crd["spec"]["versions"] if JOB["apiVersion"] == f"ray.io/{each['name']}")
    validator = jsonschema.Draft7Validator(_closed(version["schema"]["openAPIV3Schema"]))
    validator.validate(JOB)
    assert not validator.is_valid(JOB | {"spec": JOB["spec"] | {"misspelt": True}})
