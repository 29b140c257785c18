"""A study's set-up: what it measures, with what, and under which settings; and how two set-ups differ."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from pydantic import ValidationError

from compile_backends.base.interface import Backend, Toolchain
from compile_backends.registry import find_backend
from search_spaces.devices import Device, find_device
from search_spaces.errors import InputError
from search_spaces.machine import Machine
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import Limits
from search_spaces.units import format_duration, format_size
from search_spaces.workload import Workload
from storage.records import StudyRecord

Fields = Mapping[str, Any]  # named as in a study file, where it has a key for them
_OF_LATENCY = {"time_to_first_token", "time_per_output_token", "attainment"}
# The figures of a device that no measurement depends on.
_FOR_PLANNING = ("price", "bandwidth", "flops", "flops_8bit", "interconnect")

_LONGEST_VALUE = 200
_FORMATS: dict[Callable[[float], str], tuple[str, ...]] = {
    format_size: ("limits.memory", "device.memory", "device.max_allocation"),
    format_duration: ("limits.time_", "budget.time", "timeouts."),
    lambda share: f"{100 * share:g}%": ("limits.attainment", "limits.perplexity_increase", "limits.output_difference"),
    "{:g}/h".format: ("device.price",),
    "{:g}/s".format: ("workload.rate",),
}


class Part(Flag):
    MODEL = auto()
    TARGET = auto()  # the hardware, in the backend's words
    MACHINE = auto()
    SCRIPTS = auto()  # the rest of a toolchain, which may be mended between runs: the user's scripts and variables
    VERSIONS = auto()
    DEVICE = auto()  # as the catalog or the study file describes it
    BACKEND = auto()
    OPTIONS = auto()  # the backend's
    UNIT = auto()
    METHOD = auto()
    REQUESTS = auto()
    CONTEXT = auto()
    LATENCY_LIMITS = auto()  # those under which a capacity holds
    SETTINGS = auto()  # limits, budget, prices and the like
    QUALITY = auto()
    DEVICE_COUNT = auto()

    HARDWARE = TARGET | MACHINE
    PROBED = HARDWARE | SCRIPTS | VERSIONS


@dataclass(frozen=True)
class Platform:
    """A toolchain on a machine, as a probe finds it."""

    toolchain: Toolchain
    machine: Machine

    @staticmethod
    def here(backend: Backend) -> Platform:
        return Platform(backend.probe(), Machine.here())

    @staticmethod
    def of(study: StudyRecord) -> Platform:
        return Platform(study.toolchain, study.machine)


@dataclass(frozen=True)
class Setup:
    parts: Mapping[Part, Fields]

    @staticmethod
    def of(study: StudyRecord, platform: Platform | None = None) -> Setup:
        """The set-up that the study has, or would have on another platform. Equal meanings give equal fields."""
        definition, device = study.definition, find_device(study.definition.device)
        stated: dict[Part, Fields] = {
            Part.MODEL: {"model": study.model},
            Part.DEVICE: _device(device),
            Part.BACKEND: {"backend": study.backend},
            Part.OPTIONS: flattened({"backend": _options(study)}),
            Part.UNIT: {"unit": study.unit},
            Part.METHOD: {"served": bool(study.traffic)},
            Part.REQUESTS: _requests(definition.workload),
            Part.CONTEXT: {"workload.max_context": definition.workload.context},
            Part.LATENCY_LIMITS: _latency_limits(definition.limits),
            Part.SETTINGS: _settings(study),
            Part.QUALITY: flattened({"quality": dict(definition.quality)}),
            Part.DEVICE_COUNT: {"device.count": device.count},
        }
        return Setup({**Setup.probed(platform or Platform.of(study), device).parts, **stated})

    @staticmethod
    def probed(platform: Platform, device: Device) -> Setup:
        """Only the parts that the platform decides. A cluster's nodes are compared before there is a study."""
        toolchain, machine = platform.toolchain, platform.machine
        target = {"the target": toolchain.target}
        host: Fields = {"the number of cores": machine.cores}
        if not device.is_cpu:
            target["the device"] = toolchain.device_name
            host = {"Ray's accelerator type": machine.accelerator}
        versions = dict(sorted(toolchain.versions.items()))
        return Setup(
            {Part.TARGET: target, Part.MACHINE: host, Part.SCRIPTS: toolchain.target_details, Part.VERSIONS: versions}
        )

    def fields(self, parts: Part) -> dict[str, Any]:
        return {name: value for part in parts for name, value in self.parts[part].items()}


def flattened(sections: Fields) -> dict[str, Any]:
    """Each value under its dotted path, such as limits.memory."""
    flat: dict[str, Any] = {}
    for key, value in sections.items():
        inner = flattened({f"{key}.{name}": v for name, v in value.items()}) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else inner
    return flat


def _device(device: Device) -> Fields:
    names = ("family", "backend", "architecture", "cores", "dtypes", "tp_degrees")
    return {
        "device": device.name,
        **{f"device.{name}": getattr(device, name) for name in names},
        "device.memory": device.memory_bytes,
        "device.max_allocation": device.max_allocation_bytes,
    }


def _options(study: StudyRecord) -> Fields:
    """With the defaults filled in, unless the backend has been uninstalled or no longer takes these options."""
    section = study.definition.backend
    options = section.model_extra or {}
    with contextlib.suppress(InputError, ImportError, ValidationError):
        options = find_backend(study.backend).Options.model_validate(options).model_dump()
    return {"python": section.python, **options}


def _requests(workload: Workload) -> Fields:
    """The rate is left out, because it decides the number of replicas and not the speed of one."""
    total = sum(request.weight for request in workload.requests)
    shares = defaultdict[tuple[int, int], float](float)
    for request in workload.requests:
        shares[request.input_tokens, request.output_tokens] += 100 * request.weight / total
    mix = [f"{prompt} in and {reply} out ({share:g}%)" for (prompt, reply), share in sorted(shares.items())]
    shapes = workload.requests[0].model_dump(exclude={"weight"}) if len(mix) == 1 else {"requests": ", ".join(mix)}
    rest = {"shared_prefix_tokens": workload.shared_prefix_tokens, "trace": bool(workload.trace)}
    return flattened({"workload": shapes | rest})


def _latency_limits(limits: Limits) -> Fields:
    if not (limits.time_to_first_token or limits.time_per_output_token):
        return {}
    return flattened({"limits": limits.model_dump(include=_OF_LATENCY)})


def _settings(study: StudyRecord) -> Fields:
    definition = study.definition
    sections = {name: dict(getattr(definition, name)) for name in ("limits", "budget", "timeouts", "confirmation")}
    sections["device"] = {name: getattr(definition.device, name) for name in _FOR_PLANNING}
    return flattened(sections) | {
        "workload.rate": definition.workload.rate,
        "seed": definition.seed,
        "the study's folder": study.folder,
        "sampler": definition.sampler.model_dump(),
    }


@dataclass(frozen=True)
class Difference:
    part: Part
    field: str
    was: Any  # None where the set-up has no such field
    now: Any

    def __str__(self) -> str:
        if self.part is Part.MODEL and self.was and self.now:
            return f"the model in {self.now.location} has changed"
        return was_and_is(self.field, self.was, self.now)


def differences(then: Setup, now: Setup, parts: Part) -> list[Difference]:
    found = []
    for part in parts:
        before, after = then.parts[part], now.parts[part]
        for field in {**before, **after}:
            if _differs(part, before.get(field), after.get(field)):
                found.append(Difference(part, field, before.get(field), after.get(field)))
    return found


def _differs(part: Part, was: object, now: object) -> bool:
    """What the earlier set-up does not know, such as a version that it never recorded, is not known to differ."""
    if isinstance(was, ModelSource) and isinstance(now, ModelSource):
        return now.differs_from(was)
    if part in Part.PROBED and was is None:
        return False
    if part in Part.HARDWARE and "" in (was, now):  # such as the name of a device that is not attached
        return False
    return was != now


def was_and_is(field: str, old: object, now: object) -> str:
    was, is_now = _text(field, old), _text(field, now)
    return f"{field} was {was} and is {is_now}" if was != is_now else f"{field} was {old} and is {now}"


def _text(field: str, value: object) -> str:
    if value is None:
        return "not set"
    formats = (format for format, fields in _FORMATS.items() if field.startswith(fields))
    if isinstance(value, int | float) and (format := next(formats, None)):
        return format(value)
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
