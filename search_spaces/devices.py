"""The device catalog, and the devices that a study defines for itself."""

import functools
import re
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal

import yaml
from pydantic import Field, field_validator

from search_spaces.errors import FieldError, hint
from search_spaces.knobs import format_name
from search_spaces.machine import usable_memory_bytes
from search_spaces.section import Count, Section
from search_spaces.units import Bandwidth, Price, Size


class DeviceSection(Section):
    """A device as the catalog or a study file describes it. The study file's figures replace the catalog's."""

    name: str = "cpu"
    count: Count | None = None
    family: str | None = None
    backend: str | None = None
    architecture: str | None = None
    memory: Size | None = None
    bandwidth: Bandwidth | None = None
    flops: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    flops_8bit: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    interconnect: Bandwidth | None = None
    cores: Count | None = None
    dtypes: tuple[Literal["fp32", "bf16", "fp16", "fp8", "int8"], ...] | None = None
    tp_degrees: tuple[Count, ...] | None = None
    max_allocation: Size | None = None
    sources: tuple[str, ...] | None = None
    price: Price | None = None

    @classmethod
    def expand_shorthand(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @property
    def is_counted(self) -> bool:
        """Whether the section says how many devices there are, with a count or with the name of an instance."""
        return bool(self.count) or self.name.strip().lower() in instances()

    @field_validator("dtypes", mode="before")
    @classmethod
    def _any_spelling(cls, given: Any) -> Any:
        return [format_name(str(name)) or name for name in given] if isinstance(given, list) else given


@dataclass(frozen=True)
class Device:
    name: str
    family: str
    backend: str  # the backend to try first when the study names none
    architecture: str
    memory_bytes: int  # what a program can use on one device
    count: int = 1
    bandwidth_bytes_per_second: float | None = None
    flops: float | None = None  # operations a second on dense 16-bit matrices
    cores: int | None = None  # set only for devices on which a program chooses how many cores to use
    dtypes: tuple[str, ...] = ()  # the formats that its matrix units multiply; empty if no limit is known
    tp_degrees: tuple[int, ...] = ()  # the degrees that its interconnect allows; empty if no limit is known
    max_allocation_bytes: int | None = None
    sources: tuple[str, ...] = ()
    price_per_hour: float | None = None  # for one device, in the user's currency
    flops_8bit: float | None = None  # operations a second on dense 8-bit matrices; None means twice `flops`
    interconnect_bytes_per_second: float | None = None  # what it can send to the other devices of its machine

    @property
    def is_cpu(self) -> bool:
        return self.family == "cpu"

    @property
    def most_per_machine(self) -> int:
        """The most of these devices that one machine holds, and so the most that can share a model."""
        usual = 1 if self.is_cpu else int(_catalog()["most_per_machine"].get(self.family, 8))
        return max(self.count, max(self.tp_degrees, default=usual))

    def multiplies(self, dtype: str) -> bool:
        return not self.dtypes or dtype in self.dtypes

    def allows_tp(self, degree: int) -> bool:
        return not self.tp_degrees or degree in self.tp_degrees


@functools.cache
def _catalog() -> dict[str, dict[str, Any]]:
    return dict(yaml.safe_load(resources.files("search_spaces").joinpath("devices.yaml").read_text()))


def catalog() -> list[Device]:
    return [find_device(DeviceSection(name=name)) for name in _catalog()["devices"]]


def instances() -> dict[str, tuple[str, int]]:
    """The device of each cloud instance, and how many it has."""
    return {name: (device, count) for name, (device, count) in _catalog()["instances"].items()}


def find_device(section: DeviceSection) -> Device:
    name, count = _name_and_count(section)
    known = _catalog()["devices"]
    if name not in known and not section.memory:
        problem = f"unknown device {section.name!r}; {hint(name, [*known, *instances()])}"
        raise FieldError(("device",), f"{problem} (a study file can define one: {{name: ..., memory: 16GiB}})")
    entry = DeviceSection.model_validate(known.get(name, {}) | section.model_dump(exclude_none=True))
    family, default_backends = (entry.family or "other").lower(), _catalog()["default_backends"]
    if family not in default_backends and not entry.backend:
        raise FieldError(("device", "family"), f"unknown family {family!r}; {hint(family, default_backends)}")
    if entry.family and family != "other" and not entry.architecture:
        raise FieldError(("device", "architecture"), "is required with a family, such as sm_86 or gfx942")
    return Device(
        name=name,
        family=family,
        backend=entry.backend or _default_backend(family, f"{name} {entry.architecture}"),
        architecture=entry.architecture or name,
        memory_bytes=entry.memory or usable_memory_bytes(),
        count=count,
        bandwidth_bytes_per_second=entry.bandwidth,
        flops=entry.flops,
        flops_8bit=entry.flops_8bit,
        interconnect_bytes_per_second=entry.interconnect,
        cores=entry.cores,
        dtypes=entry.dtypes or (),
        tp_degrees=entry.tp_degrees or (),
        max_allocation_bytes=entry.max_allocation,
        sources=entry.sources or (),
        price_per_hour=entry.price,
    )


def _default_backend(family: str, name_and_architecture: str) -> str:
    for pattern, backend in _catalog()["default_backend_exceptions"].get(family, {}).items():
        if re.search(pattern, name_and_architecture, re.IGNORECASE):
            return str(backend)
    return str(_catalog()["default_backends"][family])


def _name_and_count(section: DeviceSection) -> tuple[str, int]:
    name = section.name.strip().lower()
    if name not in instances():
        return name, section.count or 1
    device, count = instances()[name]
    if section.count and section.count > count:
        raise FieldError(("device", "count"), f"{name} has {count} devices, not {section.count}")
    return device, section.count or count
