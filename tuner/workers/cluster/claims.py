"""Says in Ray's resources what a study's work takes on a node, and what it asks of a node that is yet to start."""

from collections.abc import Mapping, Sequence

from compile_backends.base.interface import Backend
from compile_backends.devices.visibility import DEVICE_ACCESS
from search_spaces.devices import Device
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.study_file.space_parser import parse_config, parse_space
from tuner.study.problem import configs_of_each_width
from tuner.workers.ray_adapter import accelerator_types

Claim = Mapping[str, float]
Choice = Sequence[Claim]  # claims of which any one will do
KIND_RESOURCE = "accelerator_type:"


class Claims:
    def __init__(self, device: Device) -> None:
        self._device, self._access = device, DEVICE_ACCESS.get(device.family)
        self._built_in = self._access.ray_resource if self._access else None
        self._names = list(dict.fromkeys(filter(None, [self._built_in, device.name, device.family])))
        self.resource: str | None = None  # Ray's name for the study's devices, once any node has declared them

    def learn_resource(self, nodes: Sequence[Claim]) -> None:
        """The name outlasts the nodes that declared it, so that no other node is taken to have the devices."""
        if not self.resource and not self._device.is_cpu:
            self.resource = next((name for name in self._names if any(name in node for node in nodes)), None)

    def require_declared(self) -> None:
        self.resource = self.resource or self._built_in

    def named_accelerator(self) -> str:
        """Returns Ray's accelerator type for the study's device, or "" if Ray has none."""
        word = self._device.name.split("-")[0].upper()
        return next((name for name in accelerator_types() if word in name.split("-") and word != "RTX"), "")

    def for_work(self, devices: int, offered: Claim) -> Claim:
        """Returns what a build or run claims of its node, which keeps the cluster's other jobs off its devices."""
        if not devices:
            return {"CPU": min(1, offered["CPU"])}
        if self._device.is_cpu:
            return {"CPU": offered["CPU"]}
        if not self.resource:
            return {}
        takes_all = self._access and self._access.needs_neighbours and devices > 1  # Ray may not pick neighbours
        return {self.resource: offered[self.resource] if takes_all else devices}

    def choices(self, devices: int, accelerator: str, memory_bytes: int = 0) -> list[Choice]:
        """Returns the ways to ask for a node, best first. Not every autoscaler knows its nodes' accelerator types."""
        host = {"CPU": 1.0} | ({"memory": memory_bytes} if memory_bytes else {})
        if not devices or self._device.is_cpu:
            return [[host]]
        any_type = [host | {name: devices} for name in ([self.resource] if self.resource else self._names)]
        return [[any_type[0] | {KIND_RESOURCE + accelerator: 0.001}], any_type] if accelerator else [any_type]


def most_devices_per_run(definition: StudyDefinition, backend: Backend) -> int:
    given = backend.recommended_space() if definition.space is None else definition.space
    space = parse_space(backend.knobs(), dict(given), definition.rules)
    baseline = parse_config(space, definition.baseline, "baseline", backend.baseline_defaults())
    configs = [baseline, *configs_of_each_width(space)]
    return max(int(backend.standard_knobs(config).get("tp_degree", 1)) for config in configs)
