"""Each failure here names something of Ray's internals that a new release has moved."""

import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from search_spaces.errors import TunerError
from tuner.workers import ray_adapter

ROOT = Path(__file__).parents[3]
SOURCE = inspect.getsource(ray_adapter)
NAMES = sorted(set(re.findall(r'_(?:internal|replaced)\("([\w.]+)"', SOURCE)))
CALLS = {  # how many positional arguments the adapter passes
    "ray._private.services.start_ray_process": 2,
    "ray._private.services.get_ray_address_from_environment": 2,
    "ray._private.services.find_node_ids": 0,
    "ray._private.state.available_resources_per_node": 0,
}
SURVEY = """
import json, psutil
from tuner.workers.ray_adapter import autoscaler_report, draining_nodes, embedded_ray, free_resources, has_local_node
with embedded_ray(1) as ray:
    ray.get(ray.remote(num_cpus=0)(lambda: None).remote())
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in family for socket in process.net_connections()]
    print(json.dumps({
        "processes": sorted({process.name().partition("::")[0] for process in family[1:]}),
        "addresses": sorted({end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}),
        "free_cpus": free_resources(ray.get_runtime_context().get_node_id())["CPU"],
        "has_node": has_local_node(),
        "scaling": [autoscaler_report(), *draining_nodes()],
    }))
"""


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ray_adapter.CONFINEMENT.items():
            patch.setenv(name, value)
        return importlib.import_module("ray")


@pytest.mark.parametrize("name", NAMES)
def test_ray_still_has(ray, name):
    found = ray_adapter._internal(name)
    if name in CALLS:
        required = [p for p in inspect.signature(found).parameters.values() if p.default is p.empty]
        required = [parameter for parameter in required if parameter.name != "fate_share"]  # Ray passes it by name
        assert len(required) == CALLS[name], f"{name} takes other arguments now"


def test_ray_still_reads_each_setting_flag_and_private_option(ray):
    folder = Path(ray.__file__).parent
    files = ["core/src/ray/raylet/raylet", "_common/usage/usage_constants.py", "_private/accelerators/accelerator.py"]
    files += ["_private/ray_constants.py", "_private/runtime_env/constants.py"]
    contents = [(folder / file).read_bytes() for file in files]
    names = {*re.findall(r'"RAY_(\w+)"', SOURCE), *(flag[2:].partition("=")[0] for flag in ray_adapter.NO_AGENTS)}
    names.discard("AUTH_TOKEN")  # it is public
    assert [name for name in names if not any(name.replace("-", "_").encode() in text for text in contents)] == []
    options = re.findall(r"(?m)^ +(_\w+)=", SOURCE)
    assert options
    assert [option for option in options if f'"{option}"' not in inspect.getsource(ray.init)] == []


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("_private/ray_constants.py", ['"__autoscaling_status"', 'KV_NAMESPACE_JOB = b"job"']),
        ("autoscaler/_private/autoscaler.py", ["active_nodes:", "pending_nodes:", "pending_launches:"]),
        ("autoscaler/_private/util.py", ['"node_{}"']),
        ("autoscaler/v2/utils.py", [ray_adapter.HEAD_RESOURCE]),
        ("dashboard/modules/job/common.py", ["job_info_", "entrypoint_num_cpus:", '"job_submission_id"']),
        ("_private/runtime_env/working_dir.py", ['"working_dir_files"']),
    ],
)
def test_ray_still_has_the_names_that_the_adapter_reads_about_jobs_and_autoscalers(ray, file, words):
    assert [word for word in words if word not in (Path(ray.__file__).parent / file).read_text()] == []


def test_a_user_is_told_what_has_moved(ray, monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(TunerError, match=r"no ray\._private\.node\.Node\.start_api_server"), ray_adapter.bare_nodes():
        pass


def test_the_embedded_ray_has_only_its_core_processes_and_stays_on_loopback():
    done = subprocess.run([sys.executable, "-P", "-c", SURVEY], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "processes": ["cat", "gcs_server", "ray", "raylet"],
        "addresses": ["127.0.0.1"],
        "free_cpus": 1,
        "has_node": True,
        "scaling": [None],
    }


def test_no_other_module_uses_the_internals_of_ray_or_optuna_and_none_uses_unittest():
    forbidden = re.compile(r"\b(ray|optuna)(\.\w+)*(\.| import )_[a-z]|(import|from) unittest")
    packages = ("tuner", "storage", "compile_backends", "search_spaces")
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    # The dashboard hides keys below Optuna's public methods; test_privacy.py fails if that stops working.
    allowed = {Path(ray_adapter.__file__), ROOT / "tuner/output/report/dashboard.py"}
    assert {file for file in files if forbidden.search(file.read_text())} == allowed
    assert "unittest" not in SOURCE
