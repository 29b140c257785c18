"""Finds out what each node of a cluster could do for a study, and which kind of node its runs go to."""

import logging
import socket
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_backends.base.interface import Backend
from search_spaces.devices import Device
from search_spaces.errors import InputError, TunerError
from search_spaces.study_file.definition import StudyDefinition
from storage.home import Home
from tuner.study.preflight import other_gpu
from tuner.study.setup import Difference, Part, Platform, Setup, differences
from tuner.workers.cluster import on_node
from tuner.workers.cluster.demand import KIND_RESOURCE, ROLE_LABEL, Claims, NodeDemand, most_devices_per_run
from tuner.workers.cluster.transfer import LocalFiles, NodeHome, Packed, call, send
from tuner.workers.ray_adapter import HEAD_RESOURCE, held_by_job
from tuner.workers.remote import Remote, WorkerLostError

_KIND = Part.HARDWARE | Part.VERSIONS  # only nodes that agree in these measure for one study
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """A node that has the study's toolchain."""

    place: NodeHome
    platform: Platform
    resources: Mapping[str, float]
    resource: str | None = None  # Ray's name for the study's devices, if Ray knows them

    @property
    def devices(self) -> int:
        attached = 0 if self.platform.toolchain.missing else len(self.platform.toolchain.devices)
        return min(attached, int(self.resources.get(self.resource, 0))) if self.resource else attached

    def differences_from(self, wanted: Platform, device: Device) -> list[Difference]:
        return differences(Setup.probed(wanted, device), Setup.probed(self.platform, device), _KIND)


class Survey:
    def __init__(self, remote: Remote, definition: StudyDefinition, backend: Backend) -> None:
        self.remote, self.files, self.driver = remote, LocalFiles(backend), NodeHome("the driver", None, Home.find())
        self.claims, self.demand = Claims(backend.subject.device), NodeDemand(remote)
        self.refused: dict[str, str] = {}  # the reason for each living node that cannot be used
        self._definition = definition
        self._backend = backend
        self._code = on_node.code_digest()
        self._seen: dict[str, Member | str] = {}  # each node as a member, or why it is none
        self._lock = threading.Lock()

    def members(self) -> list[Member]:
        """Returns the usable nodes that are alive now, after probing any that have joined since the last call."""
        with self._lock:
            living = self.remote.living_nodes()
            # A node that offers Ray no CPUs, as a head often does, is meant to be given no work.
            ours = {i: n for i, n in living.items() if n["IsOpen"] and n["Resources"].get("CPU") and _role(n) != "none"}
            self.claims.learn_resource([node["Resources"] for node in living.values()])
            if new := [node_id for node_id in ours if node_id not in self._seen]:
                with ThreadPoolExecutor(len(new)) as threads:
                    self._seen |= dict(zip(new, threads.map(self._look_at, map(ours.__getitem__, new)), strict=True))
            seen = [(_name(node), self._seen[node_id]) for node_id, node in ours.items()]
            self.refused = {name: found for name, found in seen if isinstance(found, str)}
            return [replace(found, resource=self.claims.resource) for _, found in seen if isinstance(found, Member)]

    def choose(self, *, compile_only: bool, like: Platform | None = None) -> Platform:
        """Chooses the kind of node that the study has run on so far, or else the kind with the most devices."""
        device, kinds = self._backend.subject.device, defaultdict[str, list[Member]](list)
        why_none_came, members = self._await_first(compile_only, like), self.members()
        able = [member for member in members if member.devices] or (members if compile_only else [])
        has_measured = like and (like.toolchain.device_name or like.machine.accelerator)
        others = {} if compile_only or has_measured else _with_other_gpus(able, device)
        for member in able:
            if member.place.name not in others:
                kinds[repr(Setup.probed(member.platform, device).fields(_KIND))].append(member)
        if not kinds:
            lacking = {
                m.place.name: m.platform.toolchain.missing or f"Ray finds no {m.resource} there" for m in members
            }
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in (self.refused | lacking | others).items())
            waited = f" ({why_none_came})" if why_none_came else ""
            raise InputError(f"no node of the cluster can run this study{waited}{':' + reasons if reasons else ''}")

        def merit(kind: Sequence[Member]) -> tuple[bool, bool, int]:
            platform = kind[0].platform
            names = f"{platform.machine.accelerator} {platform.toolchain.device_name}".lower()
            as_named = device.name.split("-")[0] in names
            size = sum(member.platform.machine.cores if device.is_cpu else member.devices for member in kind)
            return bool(like and not kind[0].differences_from(like, device)), as_named, size

        largest = max(max(kinds.values(), key=merit), key=lambda member: member.devices)
        if not compile_only and HEAD_RESOURCE in largest.resources and self.demand.can_scale_up():
            _log.warning("tuner: measuring on the cluster's head; give it no CPUs, and workers are started instead")
        return largest.platform

    def _await_first(self, compile_only: bool, like: Platform | None) -> str | None:
        """Asks for a node if the cluster lacks the study's devices. Returns the reason if none came."""
        claims, device = self.claims, self._backend.subject.device
        accelerator = (like and like.machine.accelerator) or claims.named_accelerator()

        def with_devices() -> list[Member]:
            return [m for m in self.members() if compile_only or (m.devices and (m.resource or device.is_cpu))]

        def has_come() -> bool:
            types = [member.platform.machine.accelerator for member in with_devices()]
            return any(compile_only or not (its and accelerator) or accelerator in its for its in types)

        if has_come():
            return None
        devices = 0 if compile_only else most_devices_per_run(self._definition, self._backend)
        choices = claims.choices(devices, accelerator)
        can_do_without = any(member.devices for member in self.members())
        reason = self.demand.wait(
            choices[:1] if with_devices() else choices,
            has_come,
            lambda note: _log.warning("tuner: %s", note),
            is_needed=not can_do_without,
        )
        if (
            self.demand.can_scale_up()
        ):  # or a head with CPUs would pass for a node with devices that nobody has declared
            claims.require_declared()
        return reason

    def unpack(self, packed: Packed, place: NodeHome) -> Path:
        """Sends the driver's files to the node unless it has them, and returns their path there."""
        # An empty stand-in for a folder that has gone would turn the missing scripts into the configs' failures.
        if self.is_driver(place) or not (packed.parcel.root / packed.inside).exists():
            return packed.parcel.root / packed.inside
        # The checksums are not compared, because the user's commands may write into their folder.
        if not call(self.remote, place, on_node.cached, place.cache, [packed.entry]):
            send(self.remote, packed.parcel, self.driver, place, packed.entry)
        return place.cache.folder / packed.entry / packed.inside

    def is_driver(self, place: NodeHome) -> bool:
        return place.home == self.driver.home and place.name.startswith(f"{socket.gethostname()} ")

    def _look_at(self, node: Mapping[str, Any]) -> Member | str:
        node_id = node["NodeID"]
        held = held_by_job() if node_id == self.remote.own_node else {}
        resources = {name: amount - held.get(name, 0) for name, amount in node["Resources"].items()}
        try:
            if self.remote.call(node_id, on_node.code_digest) != self._code:
                raise TunerError("it has another version of tuner")
            home, machine = self.remote.call(node_id, on_node.describe)
            place = NodeHome(_name(node), node_id, home)
            folder, model = self.unpack(self.files.folder, place), self._backend.subject.model
            toolchain = self.remote.call(node_id, on_node.probe, self._definition, folder, model)
        except (TunerError, WorkerLostError, ImportError) as error:
            is_bare = "No module named" in str(error) or "cannot import name" in str(error)
            self.remote.release(node_id)
            return "this tuner is not installed where its Ray runs" if is_bare else str(error)
        if _role(node) == "build":
            toolchain = replace(toolchain, missing=f"it is labelled {ROLE_LABEL}=build")
        kind = next((key.removeprefix(KIND_RESOURCE) for key in resources if key.startswith(KIND_RESOURCE)), "")
        return Member(place, Platform(toolchain, replace(machine, accelerator=kind)), resources)


def _with_other_gpus(members: Sequence[Member], device: Device) -> dict[str, str]:
    """The nodes whose GPUs are another model than the study's, each with the reason."""
    reasons = {}
    for member in members:
        name = member.platform.toolchain.device_name or member.platform.machine.accelerator
        if name and other_gpu(device, replace(member.platform.toolchain, device_name=name)):
            reasons[member.place.name] = f"it has {name}, and the study is for {device.name}"
    return reasons


def _name(node: Mapping[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeID'][-6:]})"


def _role(node: Mapping[str, Any]) -> str | None:
    role: str | None = node["Labels"].get(ROLE_LABEL)
    return role
