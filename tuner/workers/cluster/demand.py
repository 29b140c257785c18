"""Asks a cluster's autoscaler for nodes, and waits for them.

A request is an empty task that no present node may run. It ends with the driver, however that ends. Ray's
`request_resources` would outlive a killed driver, and would replace the requests of the cluster's other users.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from compile_backends.base.interface import Backend
from compile_backends.devices.visibility import DEVICE_ACCESS
from search_spaces.devices import Device
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.study_file.space_parser import parse_config, parse_space
from search_spaces.units import format_duration, format_size
from storage.settings import node_wait_seconds
from tuner.study.problem import configs_of_each_width
from tuner.workers.ray_adapter import accelerator_types, autoscaler_report
from tuner.workers.remote import NODE_LABEL, Remote

ROLE_LABEL = "tuner-role"  # the value `build` keeps runs off a node, and `none` keeps all work off it
_DEFAULT_WAIT_SECONDS = 15 * 60
_FIRST_REPORT_SECONDS = 10  # a cluster that has just started may have an autoscaler that has not reported yet
_IDLE_REPORTS = 5  # an autoscaler that starts nothing in this many reports has no such node to give
_NOTICE_SECONDS = 90  # an autoscaler may count on a lost node for this long, and start no other
_POLL_SECONDS, _REMINDER_SECONDS = 0.5, 60
_CHANGE = "TUNER_NODE_WAIT sets the wait"


# Says in Ray's resources what a study's work takes on a node, and what it asks of a node that is yet to start.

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


class NodeDemand:
    def __init__(self, remote: Remote) -> None:
        self._remote, self._given_seconds = remote, node_wait_seconds()
        self._one_wait, self._one_change = threading.Lock(), threading.Lock()
        self._standing: list[Any] = []
        self._served: Choice | None = None  # the request that last brought a node
        self._noticed_by = 0.0  # the time by which the autoscaler should know of the last lost node

    def can_scale_up(self) -> bool:
        """Whether the cluster has an autoscaler that can add nodes."""
        return bool((report := autoscaler_report()) and report.adds_nodes)

    def note_lost_node(self) -> None:
        self._noticed_by = time.monotonic() + _NOTICE_SECONDS

    def ask_for_more(self, choices: Sequence[Choice], count: int) -> None:
        """Replaces the request for nodes that the study would use, but does not wait for."""
        with self._one_change:
            self._withdraw(self._standing)
            claims = [*(self._served or choices[0])] * count if count > 0 and self.can_scale_up() else []
            self._standing = self._ask(claims, self._remote.living_nodes())

    def wait(
        self, choices: Sequence[Choice], has_come: Callable[[], bool], tell: Callable[[str], None], *, is_needed: bool
    ) -> str | None:
        """Tries the choices in turn. Returns None once `has_come`, or else the reason, "" if there is no autoscaler."""
        insists = is_needed and self._given_seconds is not None
        with self._one_wait:
            started = time.monotonic()
            while not insists and not autoscaler_report() and time.monotonic() < started + _FIRST_REPORT_SECONDS:
                self._pause()
            if not (can_scale_up := self.can_scale_up()) and not insists:
                return None if has_come() else ""
            choices = [self._served] if self._served and self._served in choices else choices
            for choice in choices if can_scale_up else choices[-1:]:
                try:
                    if self._await(choice, has_come, tell, started, insists=insists and choice is choices[-1]):
                        return None
                except _GivenUpError as error:
                    return str(error)
            return f"the autoscaler starts no node with {_in_words(choice)}: it has no such type, or is at its limit"

    def _await(
        self, choice: Choice, has_come: Callable[[], bool], tell: Callable[[str], None], started: float, insists: bool
    ) -> bool:
        """Returns False if the autoscaler does nothing about this choice."""
        limit = _DEFAULT_WAIT_SECONDS if self._given_seconds is None else self._given_seconds
        known, wanted, idle_reports = self._remote.living_nodes(), _in_words(choice), set[float]()
        if has_come():
            return True
        tell(f"asking the cluster for a node with {wanted}, and waiting up to {format_duration(limit)}")
        requests, reminded = self._ask(choice, known), time.monotonic()
        try:
            while insists or len(idle_reports) < _IDLE_REPORTS:
                self._pause()
                was_run = self._remote.ray.wait(requests, timeout=0)[0]
                if has_come():
                    self._served = choice
                    tell(f"a node has come, after {format_duration(time.monotonic() - started)}")
                    return True
                if was_run:
                    if self._remote.living_nodes().keys() - known.keys():  # another would be no better
                        raise _GivenUpError("the node that came cannot be used")
                    self._withdraw(requests)  # a node came, and has gone again
                    requests, idle_reports = self._ask(choice, known), set()
                report, waited = autoscaler_report(), time.monotonic() - started
                trouble = f"; the autoscaler says: {report.failures[-1]}" if report and report.failures else ""
                if report and time.monotonic() > self._noticed_by:
                    idle_reports = set() if report.is_starting_nodes or trouble else idle_reports | {report.stamp}
                if waited > limit:
                    raise _GivenUpError(f"no node with {wanted} came in {format_duration(limit)}{trouble}; {_CHANGE}")
                if time.monotonic() > reminded + _REMINDER_SECONDS:
                    reminded = time.monotonic()
                    tell(f"still waiting for a node, after {format_duration(waited)}{trouble}")
            return False
        finally:
            self._withdraw(requests)

    def _ask(self, claims: Sequence[Claim], known: Collection[str]) -> list[Any]:
        labels = {NODE_LABEL: f"!in({','.join(known)})", ROLE_LABEL: "!in(build,none)"}
        return [self._remote.start(labels, claim, int) for claim in claims]

    def _withdraw(self, requests: Sequence[Any]) -> None:
        for request in requests:
            self._remote.ray.cancel(request)

    def _pause(self) -> None:
        time.sleep(_POLL_SECONDS)
        self._remote.check_open()


class _GivenUpError(Exception):
    pass


def _in_words(choice: Choice) -> str:
    claim = choice[0]
    words = [f"{amount:g} {name}" for name, amount in claim.items() if name != "memory" and KIND_RESOURCE not in name]
    types = [f"of type {name.removeprefix(KIND_RESOURCE)}" for name in claim if KIND_RESOURCE in name]
    memory = [f"and {format_size(int(claim['memory']))} of RAM"] if "memory" in claim else []
    return " ".join([words[-1], *types, *memory])
