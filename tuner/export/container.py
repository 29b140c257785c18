"""An export's Dockerfile and Kubernetes manifest, for whatever container its backend describes."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from compile_backends.base.deployment import PORT, Container
from compile_backends.devices.visibility import DEVICE_ACCESS, PodScheduler
from search_spaces.arithmetic import round_up
from search_spaces.devices import Device
from search_spaces.units import GIB, MIB
from tuner.measure.traffic.request import LONGEST_START_SECONDS
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem

_NAME_LENGTH = 52  # leaves Kubernetes room for the suffixes of pods
_STARTUP_PERIOD_SECONDS, _STARTUP_SECONDS = 5, LONGEST_START_SECONDS


# The devices and the host memory that one replica of an export asks for.

_HEADROOM = 1.25
_HOST_RUNTIME_BYTES = 4 * GIB  # beside an accelerator; assumed, not measured
# Intel's device plugin names a card after its kernel driver, which is xe from the Xe2 generation on, and i915 before.
_XE_ARCHITECTURE = re.compile(r"xe-?[2-9]|bmg|battlemage", re.IGNORECASE)
_XE_RESOURCE = "gpu.intel.com/xe"


@dataclass(frozen=True)
class HostMemory:
    size_bytes: int
    is_limit: bool  # the container is killed beyond it; otherwise it is only requested

    @property
    def mib(self) -> int:
        return round_up(self.size_bytes, MIB) // MIB


def device_resources(device: Device, count: int) -> Mapping[str, int]:
    """By Kubernetes' names. It is empty for a CPU, and for a device whose name there is not known."""
    if device.family == "arc" and _XE_ARCHITECTURE.match(device.architecture):
        return {_XE_RESOURCE: count}
    access = DEVICE_ACCESS.get(device.family)
    return {access.kubernetes_resource: count} if access else {}


def host_memory(problem: Problem, trial: JudgedTrial, container: Container, output: Path) -> HostMemory:
    """A server's peak in a short trial does not bound it, since its caches may still be filling. So there is a hard
    limit only if the study set one, the server keeps to a plan, or the container just repeats the measured run.
    """
    if container.host_memory_bytes:
        return HostMemory(container.host_memory_bytes, is_limit=False)
    if not problem.device.is_cpu:
        files = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
        return HostMemory(_HOST_RUNTIME_BYTES + files, is_limit=False)
    limit = problem.record.memory_limit  # if the study set none, it is nearly all of the machine that it ran on
    has_own_limit = bool(problem.definition.limits.memory)
    if not trial.peak_bytes:
        return HostMemory(limit, is_limit=has_own_limit)
    needed = trial.peak_bytes + (0 if problem.record.traffic else problem.backend.serving_bytes())
    if problem.record.traffic:  # heavier traffic than was measured may fill the KV cache
        needed = max(needed, trial.predicted_bytes or 0)
    if has_own_limit and needed <= limit:
        return HostMemory(limit, is_limit=True)
    counts_a_full_cache = not problem.record.traffic or bool(trial.predicted_bytes)
    is_bounded = not container.health_path or (container.has_bounded_memory and counts_a_full_cache)
    return HostMemory(round(needed * _HEADROOM), is_limit=is_bounded)


@dataclass(frozen=True)
class Shipment:
    """A container, with what the study adds to it."""

    container: Container
    study: str
    trial: int
    replicas: int
    resources: Mapping[str, int]
    memory: HostMemory
    scheduler: PodScheduler | None = None  # None leaves the pod to the cluster's default scheduler
    annotations: Mapping[str, str] = field(default_factory=dict)  # what the count of replicas assumes

    @property
    def name(self) -> str:
        """As both Docker and Kubernetes allow."""
        plain = re.sub(r"[^a-z0-9]+", "-", self.study.lower())
        is_reserved = self.container.reserved_prefix and plain.startswith(self.container.reserved_prefix)
        return (plain if plain[0].isalpha() and not is_reserved else f"model-{plain}")[:_NAME_LENGTH].rstrip("-")

    @property
    def image(self) -> str:
        return f"{self.name}:trial-{self.trial}"

    @property
    def shares_memory(self) -> bool:
        """The processes of several devices talk through /dev/shm, which is tiny in a container."""
        has_several = any(count > 1 for name, count in self.resources.items() if "/" in name)
        return has_several or self.container.needs_shared_memory

    def environment_lines(self) -> list[str]:
        quoted = {n: re.sub(r'[\\"$]', r"\\\g<0>", v) for n, v in self.container.variables.items() if _fits_env(n, v)}
        return [f'ENV {name}="{value}"' for name, value in quoted.items()]

    def entry_point(self) -> str:
        others = [f"{name}={value}" for name, value in self.container.variables.items() if not _fits_env(name, value)]
        return json.dumps([*(["env", *others] if others else []), *self.container.command])

    def manifest(self) -> str:
        objects = [self._deployment(), self._service()] if self.container.health_path else [self._job()]
        return yaml.safe_dump_all(objects, sort_keys=False)

    def _deployment(self) -> dict[str, Any]:
        def probe(period: int, failures: int) -> dict[str, Any]:
            ask = {"path": self.container.health_path, "port": "http"}
            return {"httpGet": ask, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}

        serving: dict[str, Any] = {
            "ports": [{"name": "http", "containerPort": PORT}],
            "startupProbe": probe(_STARTUP_PERIOD_SECONDS, _STARTUP_SECONDS // _STARTUP_PERIOD_SECONDS),
            "readinessProbe": probe(5, 3),
            "livenessProbe": probe(10, 6),
        }
        secrets = {"api-key": self.container.api_key_variable, "hub-token": self.container.hub_token_variable}
        for key, variable in secrets.items():
            if variable:
                secret = {"name": self.name, "key": key, "optional": key != "api-key"}
                serving.setdefault("env", []).append({"name": variable, "valueFrom": {"secretKeyRef": secret}})
        spec = {
            "replicas": self.replicas,
            "selector": {"matchLabels": self._labels()},
            "progressDeadlineSeconds": _STARTUP_SECONDS,
            "template": self._pod(serving),
        }
        if any("/" in name for name in self.resources):  # there may be no spare device for one more pod
            spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
        return self._object("apps/v1", "Deployment", spec)

    def _service(self) -> dict[str, Any]:
        ports = [{"name": "http", "port": PORT, "targetPort": "http"}]
        return self._object("v1", "Service", {"selector": self._labels(), "ports": ports})

    def _job(self) -> dict[str, Any]:
        return self._object("batch/v1", "Job", {"backoffLimit": 0, "template": self._pod({}, restartPolicy="Never")})

    def _pod(self, more: Mapping[str, Any], **fields: Any) -> dict[str, Any]:
        requests = {name: str(count) for name, count in self.resources.items()} | {"memory": f"{self.memory.mib}Mi"}
        unlimited = ("cpu",) if self.memory.is_limit else ("cpu", "memory")  # a quota of CPU would stall threads
        limits = {name: amount for name, amount in requests.items() if name not in unlimited}
        main = {"name": "model", "image": self.image, "resources": {"requests": requests, "limits": limits}, **more}
        if self.container.user:
            main["securityContext"] = {"runAsNonRoot": True, "allowPrivilegeEscalation": False}
        if self.scheduler:
            fields["schedulerName"] = self.scheduler.name
        if self.container.node_labels:
            fields["nodeSelector"] = dict(self.container.node_labels)
        if self.shares_memory:
            main["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
            fields["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
        # Service links would set variables such as NAME_PORT, which some servers read as their own.
        spec = {"enableServiceLinks": False, "automountServiceAccountToken": False, **fields, "containers": [main]}
        return {"metadata": {"labels": self._labels()}, "spec": spec}

    def _object(self, version: str, kind: str, spec: Mapping[str, Any]) -> dict[str, Any]:
        metadata = {"name": self.name, **({"annotations": dict(self.annotations)} if self.annotations else {})}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}

    def _labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": self.name}


def _fits_env(name: str, value: str) -> bool:
    """A Dockerfile's ENV cannot hold a line break."""
    return name.isidentifier() and value.isprintable()
