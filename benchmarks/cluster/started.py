"""A cluster made with `ray start --head` on loopback. Its workers come from Ray's autoscaler and fake provider."""

import contextlib
import importlib.util
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tuner.workers.ray_adapter import CONFINEMENT
from tuner.workers.scratch import scratch_folder

RAY = [sys.executable, "-P", "-m", "ray.scripts.scripts"]
# Ray's wheel lacks the defaults of the provider type `fake_multinode`, so the provider is named by its class.
_FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
_HEAD_ID = "f" * 51 + "00000"  # the id that the fake provider expects
_OBJECT_STORE_BYTES = 100 << 20
_START_SECONDS = 180
_OWN_FOLDERS = """import os
if number := int(os.environ.get("RAY_CLOUD_INSTANCE_ID", "0")[-5:]):
    os.environ["NODE_NAME"] = f"worker-{{number}}"
    os.environ["TUNER_HOME"] = os.environ["TUNER_LOCKS"] = {folder!r} + f"/worker-{{number}}"
"""


@dataclass
class StartedCluster:
    head: psutil.Process
    address: str
    variables: dict[str, str]  # the environment of a shell on the head

    def workers(self) -> dict[str, psutil.Process]:
        """Returns the raylet of each worker that is alive, by the `NODE_NAME` that its commands see."""
        found = {}
        for process in self.head.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name() == "raylet" and (node := process.environ().get("RAY_CLOUD_INSTANCE_ID")):
                    found[f"worker-{int(node[-5:])}"] = process
        return {name: process for name, process in found.items() if name != "worker-0"}

    def ray(self, *arguments: str, **options: Any) -> "subprocess.CompletedProcess[str]":
        command = [*RAY, *arguments]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True, check=False, **options)


@contextlib.contextmanager
def started_cluster(
    folder: Path, *, head_cpus: int, groups: Mapping[str, Any] | None = None, autoscaler: int = 2, jobs: bool = False
) -> Iterator[StartedCluster]:
    """`groups` are the autoscaler's types of worker; without any the cluster is fixed. `jobs` needs `ray[default]`."""
    with scratch_folder() as scratch, socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))  # nothing listens here, so Ray's usage report goes nowhere
        port, job_port = _free_port(), _free_port()
        address, folder = f"127.0.0.1:{port}", folder.absolute()
        (folder / "site").mkdir(parents=True)
        (folder / "site" / "sitecustomize.py").write_text(_OWN_FOLDERS.format(folder=str(folder)))
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # without it Ray queries cloud metadata services
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TUNER_"))}
        variables |= CONFINEMENT | {
            "HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TUNER_LOCKS": str(folder),
            "RAY_TMPDIR": str(scratch),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{nobody.getsockname()[1]}",
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{job_port}",
        }
        own = {
            "PYTHONPATH": str(folder / "site"),
            "AUTOSCALER_METRIC_PORT": str(_free_port()),
            "DASHBOARD_METRIC_PORT": str(_free_port()),
        }
        options = {
            "port": port,
            "num-cpus": head_cpus,
            "num-gpus": 0,
            "resources": '{"TPU": 0}',  # detecting a TPU would query a metadata service
            "object-store-memory": _OBJECT_STORE_BYTES,
            "include-dashboard": jobs,
            "dashboard-port": job_port,
            "dashboard-agent-listen-port": _free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
        }
        if importlib.util.find_spec("grpc"):  # then Ray starts its client server too
            options["ray-client-server-port"] = _free_port()
        if groups:
            (config := folder / "autoscaler.json").write_text(json.dumps(_config(address, head_cpus, groups)))
            options["autoscaling-config"] = config
            own |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "2"}
            if autoscaler == 2:
                own |= {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": _HEAD_ID}
        command = [*RAY, "start", "--head", "--block", "--disable-usage-stats"]
        command += [f"--{name}={value}" for name, value in options.items()]
        with (log := folder / "head.log").open("w") as output:
            head = psutil.Popen(command, env=variables | own, cwd=scratch, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not (scratch / "ray" / "ray_current_cluster").exists():
                if head.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield StartedCluster(head, address, variables)
        finally:
            kill_with_children(head)


def kill_with_children(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def _config(address: str, head_cpus: int, groups: Mapping[str, Any]) -> dict[str, Any]:
    types = {"ray.head.default": {"resources": {"CPU": head_cpus}, "node_config": {}, "max_workers": 0}}
    for name, resources in groups.items():
        resources = resources | {"TPU": 0, "object_store_memory": _OBJECT_STORE_BYTES}  # noqa: PLW2901
        types[name] = {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": 2}
    provider = {"type": "external", "module": _FAKE_PROVIDER, "gcs_address": address, "launch_multiple": True}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True}
    unused = ["initialization_commands", "setup_commands", "head_setup_commands", "worker_setup_commands"]
    unused += ["head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files"]
    return {
        "cluster_name": "loopback",
        "provider": provider,
        "max_workers": 4,
        "idle_timeout_minutes": 0.2,
        "head_node_type": "ray.head.default",
        "available_node_types": types,
        **{key: [] for key in unused},
        **{key: {} for key in ("auth", "docker", "file_mounts")},
    }


def _free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return int(unused.getsockname()[1])
