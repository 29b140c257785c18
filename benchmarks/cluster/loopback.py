"""A Ray cluster on this machine's loopback, each of whose nodes has a home and device locks of its own."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from tuner.workers.ray_adapter import NODE_SETTINGS, bare_nodes, confined_ray
from tuner.workers.scratch import scratch_folder

_OBJECT_STORE_BYTES = 100 << 20


class LoopbackCluster:
    """A separate process owns the nodes, because a process can start only one Ray."""

    def __init__(self, owner: "subprocess.Popen[str]", folder: Path, token: str) -> None:
        self._owner, self._folder = owner, folder
        self.variables = {"RAY_AUTH_TOKEN": token}  # a driver needs these to join
        self.address = ""

    def add(self, name: str, variables: dict[str, str] | None = None, **options: Any) -> Path:
        """Adds a node with the options of `ray start`, and returns its home. The first node is the head."""
        (home := self._folder / name).mkdir(parents=True)
        own = {"TUNER_HOME": str(home), "TUNER_LOCKS": str(home), "NODE_NAME": name}
        self.address = self._ask(add=name, variables=own | (variables or {}), options={"num_cpus": 1} | options)
        return home

    def kill(self, name: str) -> None:
        self._ask(kill=name)

    def _ask(self, **order: Any) -> Any:
        assert self._owner.stdin
        assert self._owner.stdout
        print(json.dumps(order), file=self._owner.stdin, flush=True)
        return json.loads(self._owner.stdout.readline())


@contextmanager
def loopback_cluster(folder: Path) -> Iterator[LoopbackCluster]:
    token = secrets.token_hex(32)
    command, environment = [sys.executable, "-P", __file__], os.environ | {"RAY_AUTH_TOKEN": token}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as owner:
        yield LoopbackCluster(owner, folder, token)


def _own_the_nodes() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    with scratch_folder() as folder:
        os.chdir(folder)
        os.environ.update(NODE_SETTINGS, RAY_TMPDIR=str(folder))
        os.environ.update(RAY_health_check_period_ms="500", RAY_health_check_initial_delay_ms="1000")
        # A node with one CPU would end its spare workers after a second, and start others.
        os.environ.update(RAY_idle_worker_killing_time_threshold_ms="600000")
        confined_ray()
        from ray.cluster_utils import Cluster

        cluster, nodes = Cluster(), {}
        try:
            for order in map(json.loads, sys.stdin):
                if "kill" in order:
                    cluster.remove_node(nodes[order["kill"]], allow_graceful=False)
                else:
                    options = {"num_gpus": 0, "object_store_memory": _OBJECT_STORE_BYTES} | order["options"]
                    # Detecting a TPU would query a metadata service.
                    options["resources"] = {"TPU": 0} | options.get("resources", {})
                    with mock.patch.dict(os.environ, order["variables"]), bare_nodes():
                        nodes[order["add"]] = cluster.add_node(include_dashboard=False, **options)
                print(json.dumps(cluster.address), file=answers, flush=True)
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    _own_the_nodes()
