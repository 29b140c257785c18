"""The devices and the host memory that one replica of an export asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from compile_backends.base.deployment import Container
from compile_backends.devices.visibility import DEVICE_ACCESS
from search_spaces.arithmetic import round_up
from search_spaces.devices import Device
from search_spaces.units import GIB, MIB
from tuner.study.judged import JudgedTrial
from tuner.study.problem import Problem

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
