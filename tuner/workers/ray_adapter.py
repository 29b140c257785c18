"""Starts Ray, and holds every use of its internals. Nothing else may import Ray before this module does."""

import contextlib
import functools
import json
import logging
import os
import pkgutil
import re
import secrets
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from compile_backends.devices.visibility import spell_out_for_ray
from search_spaces.errors import TunerError
from search_spaces.machine import usable_cores
from tuner.workers.scratch import scratch_folder
from tuner.workers.supervisor import Guard

CONFINEMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray finds its address by routing to a public one
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise, under `uv run`, Ray uploads the current folder
}
NODE_SETTINGS = {
    "RAY_memory_monitor_refresh_ms": "0",  # our supervisor caps memory, and knows which trial to blame
    "RAY_worker_niceness": "0",  # the measured process would inherit a lower priority
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # a worker that claims no GPU from Ray still sees them all
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",  # `cat`, below, ends when the raylet's pipe closes
    "RAY_prestart_worker_first_driver": "0",  # the driver does not wait for its workers to start
}
# The raylet insists on two agents that we never use, so `cat` stands in for them. The port -1 means "not in use".
NO_AGENTS = (
    "--dashboard_agent_command=cat",
    "--runtime_env_agent_command=cat",
    "--dashboard_agent_listen_port=-1",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
    "--runtime_env_agent_port=-1",
)
HEAD_RESOURCE = "node:__internal_head__"  # only a cluster's head has it
_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_OBJECT_STORE_BYTES = 80 << 20  # close to Ray's minimum, because artifacts stay on disk


def _internal(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise TunerError(f"this Ray has no {name}; install the release that tuner requires") from error


@contextlib.contextmanager
def _replaced(name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    original, (owner, _, attribute) = _internal(name), name.rpartition(".")
    setattr(_internal(owner), attribute, replacement)
    try:
        yield
    finally:
        setattr(_internal(owner), attribute, original)


def _do_nothing(*_: object, **__: object) -> None:
    pass


def confined_ray() -> Any:
    """Returns the `ray` module, set to contact no address that it has not been given."""
    os.environ.update(CONFINEMENT)
    spell_out_for_ray()
    import ray

    if _internal("ray._private.ray_constants.ENABLE_RAY_CLUSTER"):
        raise TunerError("Ray was imported before tuner could confine it to loopback; run tuner in its own process")
    return ray


@contextlib.contextmanager
def bare_nodes(variables: Mapping[str, str] | None = None) -> Iterator[None]:
    """Nodes that start inside this block have only a raylet, its workers and, on the head, the control store.

    The API server would query cloud metadata services. The monitors and agents would only cost time and memory.
    Every process of these nodes gets the `variables`.
    """
    start_process = _internal("ray._private.services.start_ray_process")

    def start_without_agents(command: list[str], kind: str, **options: Any) -> Any:
        options["env_updates"] = {**(options.get("env_updates") or {}), **(variables or {})}
        return start_process([*command, *NO_AGENTS] if kind == "raylet" else command, kind, **options)

    with (
        _replaced("ray._private.node.Node.start_api_server", _do_nothing),
        _replaced("ray._private.node.Node.start_monitor", _do_nothing),
        _replaced("ray._private.node.Node.start_log_monitor", _do_nothing),
        _replaced("ray._private.services.start_ray_process", start_without_agents),
    ):
        yield


@contextlib.contextmanager
def embedded_ray(workers: int) -> Iterator[Any]:
    """Starts a Ray of our own that listens only on loopback, and yields the `ray` module."""
    os.environ.update(NODE_SETTINGS)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # otherwise Ray leaves one in the user's home
    os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))  # otherwise Ray gives each worker one thread
    os.environ.pop(_JOB_VARIABLE, None)  # a surrounding Ray job's settings are for its own cluster
    # Without a guard, a worker that is starting or idle outlives a killed driver.
    with Guard() as guard, _session() as (ray, initialize, folder):
        with bare_nodes(guard.adopt()):
            initialize(
                address="local",
                include_dashboard=False,
                num_cpus=workers,
                num_gpus=0,  # our own locks hand out devices
                resources={"TPU": 0},  # detecting a TPU would query a metadata service
                object_store_memory=_OBJECT_STORE_BYTES,
                _memory=_OBJECT_STORE_BYTES,  # no task claims memory, and Ray's own estimate fails on a full host
                _temp_dir=folder,
                _skip_env_hook=True,
            )
        yield ray


def check_embedded_ray() -> None:
    """Raises if the raylet or the control store has died, after which every trial would lose its worker."""
    if dead := _internal("ray._private.worker._global_node").dead_processes():
        raise TunerError(f"Ray's {dead[0][0]} process has died. Finished trials are kept, and `tuner resume` goes on")


@contextlib.contextmanager
def joined_ray(address: str) -> Iterator[Any]:
    """Joins the cluster at this address, and yields the `ray` module."""
    upload, job = job_upload(), _job()
    # Workers would import from a job's upload. They keep it only if their tuner or their packages come from it.
    if upload and upload not in Path(__file__).parents and not re.search("py_executable|CREATE_WORKING_DIR", str(job)):
        job.get("runtime_env", {}).pop("working_dir", None)
        os.environ[_JOB_VARIABLE] = json.dumps(job)
    with _session() as (ray, initialize, _):
        initialize(address=address)
        yield ray


@contextlib.contextmanager
def _session() -> Iterator[tuple[Any, Callable[..., None], str]]:
    ray = confined_ray()
    # Ray reports a dead worker on standard output, which is for results. The trial's record says so instead.
    with scratch_folder() as folder, _replaced("ray._private.worker.print_to_stdstream", _do_nothing):
        try:
            yield ray, functools.partial(_initialize, ray, str(folder)), str(folder)
        finally:
            ray.shutdown()


def _initialize(ray: Any, folder: str, **options: Any) -> None:
    """Ray puts the current folder and the script's on its workers' import path, so neither may be the user's."""
    on_termination, script = signal.getsignal(signal.SIGTERM), sys.argv[:1]
    sys.argv[:1] = [f"{folder}/tuner"]
    try:
        with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        sys.argv[:1] = script
    signal.signal(signal.SIGTERM, on_termination)


def running_cluster_address() -> str:
    """Resolves the address `auto`. Raises ConnectionError if no cluster runs on this machine."""
    confined_ray()
    return str(_internal("ray._private.services.get_ray_address_from_environment")("auto", None))


def has_local_node() -> bool:
    return bool(_internal("ray._private.services.find_node_ids")())


def free_resources(node: str) -> dict[str, float]:
    """Returns the resources of a node that no task has claimed."""
    return dict(_internal("ray._private.state.available_resources_per_node")().get(node, {}))


def draining_nodes() -> set[str]:
    """Returns the nodes that take no new work, because they are being scaled down or preempted."""
    return set(_internal("ray._private.state.state.get_draining_nodes")())


class AutoscalerReport(NamedTuple):
    stamp: float  # changes with each report
    adds_nodes: bool  # false on a cluster of fixed size, where the autoscaler only watches
    is_starting_nodes: bool
    failures: list[str]  # why its provider could not start nodes


def autoscaler_report() -> AutoscalerReport | None:
    """Returns the latest report of either version of Ray's autoscaler, or None if there is none yet."""
    if text := _internal("ray.experimental.internal_kv._internal_kv_get")("__autoscaling_status"):
        status = json.loads(text)
        if not (old := status.get("autoscaler_report")):
            return None
        types = old["node_availability_summary"]["node_availabilities"].values()
        failures = [kind["unavailable_node_information"]["description"] for kind in types if not kind["is_available"]]
        is_fixed = all(re.fullmatch("node_[0-9a-f]{56}", name) for name in old["active_nodes"])
        is_starting = bool(old["pending_nodes"] or old["pending_launches"])
        return AutoscalerReport(status["time"], not is_fixed, is_starting, failures) if old["active_nodes"] else None
    answer = _internal("ray.experimental.internal_kv.internal_kv_get_gcs_client")().get_cluster_status(timeout_s=30)
    status = _internal("ray.core.generated.autoscaler_pb2.GetClusterStatusReply").FromString(answer)
    if not (stamp := (new := status.autoscaling_state).last_seen_cluster_resource_state_version):
        return None
    adds_nodes = any(node.instance_id for node in status.cluster_resource_state.node_states)
    is_starting = bool(new.pending_instances or new.pending_instance_requests)
    return AutoscalerReport(stamp, adds_nodes, is_starting, [failed.reason for failed in new.failed_instance_requests])


def accelerator_types() -> list[str]:
    """Returns Ray's names for the accelerators that it knows, such as H100."""
    return [name for key, name in vars(_internal("ray.util.accelerators.accelerators")).items() if key[0].isupper()]


def _job() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(_JOB_VARIABLE, "{}")))


def job_id() -> str | None:
    """Returns the id of the Ray job that this process belongs to, if any."""
    return _job().get("metadata", {}).get("job_submission_id") or None


def job_upload() -> Path | None:
    """Returns the folder into which Ray has unpacked this job's `--working-dir`."""
    folders = [Path.cwd(), *Path.cwd().parents] if job_id() else []
    return next((folder for folder in folders if folder.parent.name == "working_dir_files"), None)


def held_by_job() -> dict[str, float]:
    """Returns the resources of the driver's node that `ray job submit --entrypoint-...` has reserved for the driver."""
    read = _internal("ray.experimental.internal_kv._internal_kv_get")
    job = json.loads((job_id() and read(f"_ray_internal_job_info_{job_id()}", namespace="job")) or "{}")
    counts = {"CPU": job.get("entrypoint_num_cpus") or 0, "GPU": job.get("entrypoint_num_gpus") or 0}
    return counts | dict(job.get("entrypoint_resources") or {})
