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
from collections.abc import Callable, Iterator, Mapping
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


# A user at a shell on a cluster's head, with studies whose trials say where they ran and can be made to hang.

_PATIENCE_SECONDS = 300
_COMPILE = 'echo $1 > "$2/x"\n'
_RUN = """echo "$1 ${{NODE_NAME:-head}}" >> {ledger}
while [ -e {ledger}-hang-$1 ]; do sleep 0.2; done
echo "speed $(cat "$2/x")"
"""


class User:
    def __init__(self, cluster: StartedCluster, folder: Path) -> None:
        self.cluster, self.home, self.folder, self._outside = cluster, folder / "home", folder / "project", folder
        self.folder.mkdir()
        self.variables = cluster.variables | {"TUNER_HOME": str(self.home), "TUNER_INTERFERENCE_LIMIT": "100%"}

    def write_study(self, name: str, trials: int = 3, **more: Any) -> str:
        """Writes a study of the knob x, from 1 up, and returns its file's name. A trial's throughput is x."""
        scripts = {"compile": _COMPILE, "run": _RUN.format(ledger=self._outside / name)}
        for kind, script in scripts.items():
            (self.folder / f"{name}-{kind}.sh").write_text(script)
        (self._outside / name).touch()
        backend: dict[str, Any] = {kind: ["sh", f"{name}-{kind}.sh", "{x}", "{artifact}"] for kind in scripts}
        backend |= {"name": "command", "metrics": {"throughput": r"speed (\d+)"}}
        study = {
            "name": name,
            "backend": backend,
            "space": {"x": list(range(1, trials + 1)), "tp_degree": 1},
            "sampler": "grid",
        }
        (self.folder / f"{name}.json").write_text(json.dumps(study | {"confirmation": {"rounds": 0}} | more))
        return f"{name}.json"

    def hang(self, name: str, x: int) -> Path:
        """Makes the runs of this config hang until the returned file is removed."""
        (flag := self._outside / f"{name}-hang-{x}").touch()
        return flag

    def runs(self, name: str, x: int | None = None) -> list[str]:
        """Returns the node of each run that has started, in order."""
        rows = [line.split() for line in (self._outside / name).read_text().splitlines()]
        return [node for its_x, node in rows if x in (None, int(its_x))]

    def start(self, *arguments: str, **variables: str) -> "subprocess.Popen[str]":
        command, pipe = [sys.executable, "-P", "-m", "tuner", *arguments], subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=self.variables | variables, stdout=pipe, stderr=pipe, text=True
        )

    def outcomes(self, name: str) -> list[str]:
        return [trial["outcome"] for trial in self.show(name)["trials"]]

    def show(self, name: str) -> Any:
        return json.loads(self.start("show", name, "--json").communicate()[0])


def finish(driver: "subprocess.Popen[str]", expect: int = 0) -> str:
    """Waits for the command, checks its exit code, and returns what it said on standard error."""
    said = driver.communicate(timeout=_PATIENCE_SECONDS)[1]
    assert driver.returncode == expect, f"exit code {driver.returncode}:\n{said}"
    return said


def seconds_until(condition: Callable[[], object]) -> float:
    started = time.monotonic()
    while not condition():
        assert time.monotonic() < started + _PATIENCE_SECONDS, "what was waited for did not happen"
        time.sleep(0.5)
    return time.monotonic() - started
