import errno
import json
import os
import re
import subprocess
from dataclasses import replace

import pytest

from compile_backends.base.deployment import Container, Deployment
from compile_backends.command.backend import CommandBackend
from search_spaces.errors import InputError, TunerError
from search_spaces.units import GIB, MIB
from tests.support.manifests import container_of, valid_manifest
from tests.support.one_trial import LocalStudy
from tuner.export.container import HostMemory, Shipment
from tuner.export.writer import export
from tuner.study.problem import Problem


def measured(folder, **content):
    report = json.dumps({"throughput": 5, "peak_bytes": 80 * MIB})
    study = LocalStudy(folder, backend={"name": "command", "run": ["echo", "{r}"]}, space={"r": [report]}, **content)
    study.trial()
    return study


def write(study, output, **options):
    export(study.result(), study.home, output, 0, **options)
    return output


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_only_an_earlier_export_is_replaced_and_only_when_asked(tmp_path):
    (write(study := measured(tmp_path), tmp_path / "out") / "stale").touch()
    with pytest.raises(InputError, match="--force"):
        write(study, tmp_path / "out")
    assert (tmp_path / "out" / "stale").exists()
    assert not (write(study, tmp_path / "out", force=True) / "stale").exists()

    (checkpoint := tmp_path / "checkpoint").mkdir()
    (checkpoint / "config.json").write_text('{"model_type": "llama"}')
    for other in (checkpoint, checkpoint / "config.json"):
        with pytest.raises(InputError, match="nor an export"):
            write(study, other, force=True)
    assert list(contents(checkpoint).values()) == [b'{"model_type": "llama"}']


def test_a_full_disk_leaves_no_part_and_spares_the_earlier_export(tmp_path, monkeypatch):
    def fill_the_disk(_backend, _config, _folders, output):
        (output / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(write(study := measured(tmp_path), tmp_path / "exports" / "old").parent)
    monkeypatch.setattr(CommandBackend, "write_deployment", fill_the_disk)
    for name in ("old", "new"):
        with pytest.raises(TunerError, match="No space left"):
            write(study, tmp_path / "exports" / name, force=True)
    assert contents(tmp_path / "exports") == before


@pytest.mark.parametrize(
    ("limits", "memory"), [({"memory": "90MiB"}, "90Mi"), ({}, "100Mi"), ({"memory": "70MiB"}, "100Mi")]
)
def test_what_serves_nothing_is_a_job_with_the_limit_or_else_room_for_its_peak(tmp_path, limits, memory):
    output = write(measured(tmp_path, limits=limits), tmp_path / "out")
    assert container_of(valid_manifest(output)["Job"])["resources"]["limits"] == {"memory": memory}
    assert "pip" not in (output / "Dockerfile").read_text()


@pytest.mark.parametrize(
    ("device", "resources", "scheduler"),
    [
        ("inf2.24xlarge", {"aws.amazon.com/neuron": 2}, "my-scheduler"),
        ({"name": "trn2", "count": 4}, {}, "my-scheduler"),
        ({"name": "inf2.24xlarge", "count": 4}, {}, "my-scheduler"),
        ("trn2.48xlarge", {"aws.amazon.com/neuron": 1}, None),
        ("inf2.xlarge", {}, None),
        ("p5.48xlarge", {}, None),
    ],
)
def test_a_pod_that_takes_part_of_a_neuron_node_names_the_scheduler(
    tmp_path, monkeypatch, device, resources, scheduler
):
    study = measured(tmp_path, device=device)
    deployment = Deployment([], "", container=Container(["serve"], resources=resources))
    monkeypatch.setattr(CommandBackend, "write_deployment", lambda *_: deployment)
    monkeypatch.setattr(Problem, "devices_for", lambda problem, _: min(4, problem.device.count))
    output = write(study, tmp_path / "out")
    assert valid_manifest(output)["Deployment"]["spec"]["template"]["spec"].get("schedulerName") == scheduler
    assert ("scheduler.enabled=true" in (output / "README.md").read_text()) == bool(scheduler)


def test_a_vendors_server_gets_its_devices_replicas_probes_and_variables(tmp_path, monkeypatch):
    variables = {"FLAGS": '-O1 "$HOME" \\', "LINES": "a\nRUN b"}
    container = Container(["serve", "a b"], "vendor/stack:1.2", "/ping", {"vendor.com/chip": 2}, 6 * GIB, variables)
    deployment = Deployment(["stack==1.2"], "Run it.", container=container, caveats=["The scheduler differs."])
    study = measured(tmp_path, device={"name": "h100", "count": 4})
    monkeypatch.setattr(CommandBackend, "write_deployment", lambda *_: deployment)
    monkeypatch.setattr(CommandBackend, "standard_knobs", lambda *_: {"tp_degree": 2})

    objects = valid_manifest(output := write(study, tmp_path / "out"))
    main, spec = container_of(objects["Deployment"]), objects["Deployment"]["spec"]
    assert spec["replicas"] == 2
    assert main["resources"]["requests"] == {"vendor.com/chip": "2", "memory": "6144Mi"}
    assert main["resources"]["limits"] == {"vendor.com/chip": "2"}
    assert {main[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")} == {"/ping"}
    assert objects["Service"]["spec"]["selector"] == spec["template"]["metadata"]["labels"]
    lines = (output / "Dockerfile").read_text().splitlines()
    assert lines[0] == "FROM vendor/stack:1.2"
    assert r'ENV FLAGS="-O1 \"\$HOME\" \\"' in lines
    entry_point = json.loads(lines[-1].removeprefix("ENTRYPOINT"))
    assert entry_point[:2] + entry_point[-2:] == ["env", "LINES=a\nRUN b", "serve", "a b"]
    assert "- The scheduler differs.\n" in (output / "README.md").read_text()

    deployment = replace(deployment, container=replace(container, resources={}, has_requirements=True))
    usual = container_of(valid_manifest(write(study, tmp_path / "usual"))["Deployment"])
    assert usual["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert "pip install" in (output / "Dockerfile").read_text()
    assert "pip install" not in (tmp_path / "usual" / "Dockerfile").read_text()


def serving(tmp_path, monkeypatch, container, **content):
    study = measured(tmp_path, **content)
    monkeypatch.setattr(CommandBackend, "write_deployment", lambda *_: Deployment([], "", container=container))
    return write(study, tmp_path / "out")


def test_a_plugins_server_does_not_start_without_its_secret_and_its_text_stays_text(tmp_path, monkeypatch):
    text = "$(HOME) ${PORT:-8000} 'a'"
    output = serving(tmp_path, monkeypatch, Container(["echo", text], api_key_variable="KEY", variables={"A": text}))
    (secret,) = container_of(valid_manifest(output)["Deployment"])["env"]
    assert (secret["name"], secret["valueFrom"]["secretKeyRef"]["optional"]) == ("KEY", False)
    assert "$" not in (output / "kubernetes.yaml").read_text()
    entry_point = json.loads((output / "Dockerfile").read_text().rpartition("ENTRYPOINT")[2])

    def printed(**variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run(entry_point, cwd=output, env=environment, capture_output=True, check=False).stdout

    assert printed() == printed(KEY="") == b""
    assert printed(KEY="k") == printed(TUNER_ALLOW_NO_KEY="1") == f"{text}\n".encode()


@pytest.mark.parametrize(
    ("is_bounded", "limits", "requested", "limit"),
    [
        (False, {}, "100Mi", None),
        (False, {"memory": "70MiB"}, "100Mi", None),
        (False, {"memory": "90MiB"}, "90Mi", "90Mi"),
        (True, {}, "100Mi", "100Mi"),
    ],
)
def test_a_servers_peak_is_no_limit_unless_something_bounds_it(
    tmp_path, monkeypatch, is_bounded, limits, requested, limit
):
    output = serving(tmp_path, monkeypatch, Container(["serve"], has_bounded_memory=is_bounded), limits=limits)
    resources = container_of(valid_manifest(output)["Deployment"])["resources"]
    assert (resources["requests"]["memory"], resources["limits"].get("memory")) == (requested, limit)
    assert ("--memory" in (output / "README.md").read_text()) == bool(limit)


@pytest.mark.parametrize(("device", "driver"), [("arc-a770", "i915"), ("arc-b580", "xe"), ("arc-pro-b60", "xe")])
def test_an_arc_card_is_asked_for_by_its_kernel_driver(tmp_path, monkeypatch, device, driver):
    output = serving(tmp_path, monkeypatch, Container(["serve"]), device=device)
    assert container_of(valid_manifest(output)["Deployment"])["resources"]["limits"] == {f"gpu.intel.com/{driver}": "1"}


@pytest.mark.parametrize("study", ["Llama_3.1+fp8", "7b", "a" * 51 + "-b", "x."])
def test_any_study_gives_a_name_that_kubernetes_allows_a_service(study):
    assert re.fullmatch(
        r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", Shipment(Container([]), study, 0, 1, {}, HostMemory(1, True)).name
    )
