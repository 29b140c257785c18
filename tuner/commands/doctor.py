"""Finds out, for each backend, whether its toolchain is installed and its devices are attached."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from compile_backends.base.interface import Planner
from compile_backends.registry import backend_names, find_backend
from search_spaces.devices import catalog, find_device
from search_spaces.errors import InputError
from search_spaces.study_file.definition import parse_definition
from tuner.study.problem import make_planner, runnable

_ANY_MODEL = "unused"  # a probe does not look at the model


@dataclass(frozen=True)
class Readiness:
    backend: str
    device: str
    is_default: bool  # a study on this device gets this backend if it names none
    can_compile: bool = False
    can_run: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    devices: int = 0
    problem: str | None = None  # why it cannot run here, and what to install


def examine(backend: str | None, device: str | None, python: str | None) -> list[Readiness]:
    """If no device is given, each backend is probed with one device of each family that it runs on."""
    names = [backend] if backend else [name for name in backend_names() if find_backend(name).needs_model]
    pairs = [(name, each) for name in names for each in _devices(find_backend(name), device, is_asked=bool(backend))]
    with ThreadPoolExecutor(max(1, len(pairs))) as threads:
        findings = threads.map(lambda pair: _examine(pair[0], pair[1], python), pairs)
    return sorted(findings, key=lambda finding: not finding.is_default)


def _devices(planner: type[Planner], device: str | None, *, is_asked: bool) -> Sequence[str]:
    if not planner.needs_model:
        raise InputError(f"{planner.name} runs a study's own files: check those with `tuner run STUDY --dry-run`")
    if device:
        family = find_device(parse_definition({"device": device}).device).family
        return [device] if is_asked or family in (planner.families or [family]) else []
    devices = sorted(catalog(), key=lambda known: known.backend != planner.name)  # those it is the default of first
    first_of_family = {known.family: known.name for known in reversed(devices)}
    return [first_of_family[family] for family in planner.families or ["cpu"] if family in first_of_family]


def _examine(backend: str, device: str, python: str | None) -> Readiness:
    section = {"name": backend, "python": python}
    definition = parse_definition({"model": _ANY_MODEL, "device": device, "backend": section})
    planner = make_planner(definition, Path.cwd(), None)
    is_default = planner.name == planner.subject.device.backend
    try:
        found = runnable(planner).probe()
    except InputError as error:
        return Readiness(backend, device, is_default, problem=str(error))
    return Readiness(
        backend,
        device,
        is_default,
        can_compile=True,
        can_run=not found.missing,
        versions=found.versions,
        devices=len(found.devices),
        problem=found.missing,
    )
