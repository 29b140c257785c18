"""Judges configs of one backend on one device, without a toolchain, weights or a study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compile_backends.base.interface import Planner
from search_spaces.errors import FieldError, InputError
from search_spaces.knobs import Config, Knob, KnobValue, as_text
from search_spaces.memory.estimate import Calibration, Estimate, Fit, estimate
from search_spaces.section import plain_key
from search_spaces.shared_knobs import SHARED_KNOBS
from search_spaces.space import Space
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.study_file.space_parser import parse_choice
from tuner.study.backend_choice import model_objections

_USUAL_TP_DEGREES = (1, 2, 4, 8, 12, 16, 24, 32, 64)


@dataclass(frozen=True)
class FitVerdict:
    config: Config
    estimate: Estimate
    objections: list[str]  # why the backend refuses this config; other values of its knobs may be accepted

    @property
    def works(self) -> bool:
        return self.estimate.fit == Fit.FITS and not self.objections


@dataclass(frozen=True)
class Pool:
    size_bytes: int  # on each device
    tokens: int
    requests: int  # how many of the workload's longest requests it holds at once


def pool_of(estimate: Estimate) -> Pool | None:
    """None for an engine that has no pool. What calibration adds to the other parts is taken from the pool."""
    profile = estimate.profile
    if not (pool := profile.kv_pool):
        return None
    correction = 0 if pool.is_fixed or not pool.size_bytes else estimate.peak.likely - profile.total.likely
    size = max(0, pool.size_bytes - correction)
    return Pool(size, pool.tokens_in(size), size // max(1, pool.request_bytes))


class WhatIf:
    """Takes any value of the shared knobs, so that there are figures even for what the backend cannot run."""

    def __init__(
        self,
        planner: Planner,
        limit_bytes: int,
        device_count: int | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        """Without a `device_count`, a config may take as many devices as it needs."""
        self.planner, self.device_count = planner, device_count
        self.knobs = {knob.name: knob for knob in planner.knobs()}
        self.model_objections = model_objections(planner)
        self.limit_bytes, self._calibration = limit_bytes, calibration

    @staticmethod
    def of(definition: StudyDefinition, planner: Planner, calibration: Calibration | None = None) -> WhatIf:
        device = planner.subject.device
        count = device.count if definition.device.is_counted and not device.is_cpu else None
        return WhatIf(planner, definition.limits.memory or device.memory_bytes, count, calibration)

    @property
    def tp_degrees(self) -> list[int]:
        """The usual values of `tp_degree` that the device allows, and for which there can be enough devices."""
        device = self.planner.subject.device
        most = self.device_count or device.most_per_machine
        return [degree for degree in _USUAL_TP_DEGREES if degree <= most and device.allows_tp(degree)]

    def parse(self, given: Mapping[str, Any]) -> Config:
        """Reads knobs as a study file gives them, except that any name in capitals is an environment variable."""
        knobs = SHARED_KNOBS | {name: _with_shared_choices(knob) for name, knob in self.knobs.items()}
        variables = {name: value for name, value in given.items() if name.isupper() and plain_key(name) not in knobs}
        others = {name: value for name, value in given.items() if name not in variables}
        try:
            return parse_choice(list(knobs.values()), others | ({"env": variables} if variables else {}), "--set")
        except FieldError as error:
            raise InputError(f"--set {error.path[-1]}: {error.problem}") from error

    def knows(self, given: Mapping[str, Any]) -> bool:
        """Whether `parse` accepts these knobs and values."""
        try:
            self.parse(given)
        except InputError:
            return False
        return True

    def has(self, given: Mapping[str, Any]) -> bool:
        """Whether the backend runs the model, and has these knobs and values. It may refuse their combination."""
        if self.model_objections or not self.knows(given):
            return False
        return not any(self.is_foreign(name, value) for name, value in self.parse(given).items())

    def why_not(self, given: Mapping[str, Any]) -> list[str]:
        """Every reason why the backend cannot run the config that the user gave, whatever memory it needs."""
        try:
            chosen = self.parse(given)
        except InputError as error:
            return [str(error)]
        return self.standing_objections(chosen) or self.verdict(chosen).objections

    def split_if_too_big(self, chosen: Config) -> Config:
        """Splits a config that is too big over all the counted devices that it can use, unless it sets `tp_degree`."""
        default = self.verdict(chosen)
        if not self.device_count or "tp_degree" in chosen or default.estimate.fit != Fit.TOO_BIG:
            return chosen
        for degree in reversed(self.tp_degrees):
            if degree <= default.config.get("tp_degree", degree):
                break
            split = {**chosen, "tp_degree": degree}
            if self.planner.shape.heads % degree == 0 and self.verdict(split).objections == default.objections:
                return split
        return chosen

    def standing_objections(self, chosen: Config) -> list[str]:
        """The objections that remain whatever values the knobs take."""
        lacking = [name for name in chosen if name in SHARED_KNOBS and name not in self.knobs]
        return self.model_objections + [f"the {self.planner.name} backend has no knob {name}" for name in lacking]

    def verdict(self, chosen: Config) -> FitVerdict:
        foreign = {name: value for name, value in chosen.items() if self.is_foreign(name, value)}
        own = Space(list(self.knobs.values()), {}).complete({n: v for n, v in chosen.items() if n not in foreign})
        config = {**own, **foreign}
        objections = [self._why_foreign(name, value) for name, value in foreign.items() if name in self.knobs]
        if not self.model_objections:
            objections += self.planner.why_illegal(own)
        if self.device_count and (needed := self.devices_for(config)) > self.device_count:
            taken = f"tp_degree is {needed}" if needed == config.get("tp_degree") else f"it takes {needed} devices"
            objections.append(f"{taken}, and the machine has {self.device_count} devices")
        profile = None if foreign or self.model_objections else self.planner.memory_profile(config)
        if not profile:  # the calibration applies only to the backend's own profiles
            return FitVerdict(config, estimate(self.planner.rough_memory_profile(config), self.limit_bytes), objections)
        return FitVerdict(config, estimate(profile, self.limit_bytes, self._calibration, config), objections)

    def devices_for(self, config: Config) -> int:
        return int(self.planner.standard_knobs(config).get("tp_degree", 1))

    def is_foreign(self, name: str, value: KnobValue) -> bool:
        """Whether this is a shared knob, or a value of one, that the backend lacks."""
        if name not in self.knobs:
            return name in SHARED_KNOBS
        return bool(self.knobs[name].choices) and value not in self.knobs[name].choices

    def _why_foreign(self, name: str, value: KnobValue) -> str:
        return f"the {self.planner.name} backend has no {name} {value}, only {_listed(self.knobs[name].choices)}"


def _with_shared_choices(knob: Knob) -> Knob:
    shared = SHARED_KNOBS.get(knob.name)
    if not shared or not knob.choices:
        return knob
    return replace(knob, choices=(*knob.choices, *shared.choices)) if shared.choices else shared


def _listed(values: Sequence[KnobValue]) -> str:
    return ", ".join(map(as_text, values))
