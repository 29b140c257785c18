"""The KubeRay example. KubeRay's own schema is not in this repository: KUBERAY_CRD names a copy of its RayJob CRD."""

import json
import os
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from search_spaces.devices import find_device
from search_spaces.study_file.definition import parse_definition
from tuner.workers.cluster.demand import Claims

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
