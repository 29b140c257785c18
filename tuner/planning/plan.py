"""The answer of `tuner plan`: which devices can hold a model, how many it takes, and how fast they could be."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_backends.registry import find_backend
from search_spaces.devices import DeviceSection, catalog, find_device
from search_spaces.errors import InputError
from search_spaces.memory.estimate import Fit
from search_spaces.model.source import ModelSource, model_context, too_long
from search_spaces.study_file.definition import StudyDefinition, parse_definition
from search_spaces.units import currency_of, parse_price
from tuner.planning.bound import format_of, throughput_bound
from tuner.planning.fitting import Fitter, another_engine_note, count_for_another_engine
from tuner.planning.suggestions import bits_of
from tuner.planning.what_if import FitVerdict, WhatIf
from tuner.study.backend_choice import candidates, refusal


@dataclass(frozen=True)
class Candidate:
    """One config on the fewest devices that hold it."""

    verdict: FitVerdict
    dtype: str  # the format of the weights
    count: int
    throughput_bound: float | None  # generated tokens a second, of all `count` devices together
    price_per_hour: float | None  # of all `count` devices together

    @property
    def cost_floor(self) -> float | None:
        """The least that a million generated tokens can cost."""
        if not self.price_per_hour or not self.throughput_bound:
            return None
        return self.price_per_hour / (self.throughput_bound * 3600) * 1e6

    def as_json(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "format": self.dtype,
            "config": {name: value for name, value in self.verdict.config.items() if value is not None},
            "fit": str(self.verdict.estimate.fit),
            "peak_bytes": self.verdict.estimate.peak.likely,
            "throughput_bound": self.throughput_bound,
            **({"cost_floor_per_million_tokens": self.cost_floor} if self.price_per_hour else {}),
        }


@dataclass(frozen=True)
class DevicePlan:
    device: str  # as the user named it, so it may be an instance
    backend: str | None  # None if no backend runs the model on this device
    best: Candidate  # the most precise format on the smallest count, or the nearest miss if nothing fits
    formats: list[Candidate]  # each format that fits, on its own smallest count
    notes: Sequence[str] = ()
    another_engine_count: int | None = None  # the devices that another engine needs, if no backend is sure to fit

    def as_json(self) -> dict[str, Any]:
        more = {"formats": {each.dtype: each.as_json() for each in self.formats}, "notes": list(self.notes)}
        return {"device": self.device, "backend": self.backend, **self.best.as_json(), **more}


@dataclass(frozen=True)
class Plan:
    definition: StudyDefinition
    model: ModelSource
    devices: list[DevicePlan]  # the best first

    @property
    def command(self) -> str | None:
        """The command that would measure the best candidate. None if the model fits nowhere."""
        first, request = self.devices[0], self.definition.workload.hardest
        backend, count, estimate = first.backend, first.best.count, first.best.verdict.estimate
        if estimate.peak.likely > estimate.limit_bytes and first.another_engine_count:
            backend, count = None, first.another_engine_count
        elif estimate.fit == Fit.TOO_BIG:
            return None
        elif first.formats and backend and find_backend(backend).always_served:
            count = first.formats[0].count  # its quantized formats are scored against a run of the most precise one
        words = ["--model", self.definition.model, "--device", first.device, *(["--count", count] if count > 1 else [])]
        words += ["--backend", backend or "server"]
        words += ["--input-tokens", request.input_tokens, "--output-tokens", request.output_tokens]
        return shlex.join(["tuner", "run" if backend else "init", *map(str, words)])

    def as_json(self) -> dict[str, Any]:
        return {"devices": [device.as_json() for device in self.devices], "command": self.command}


def make_plan(
    definition: StudyDefinition, model: ModelSource, devices: Sequence[str], prices: Mapping[str, str]
) -> Plan:
    """Without `devices`, plans for every accelerator of the catalog. `prices` is like {"h100": "2.50/h"}."""
    hourly, needed, longest = _hourly_prices(prices), definition.workload.context, model_context(model)
    if longest and needed > longest:
        raise InputError(too_long(needed, longest))
    names = [name.strip().lower() for name in devices] or [*(d.name for d in catalog() if not d.is_cpu), *hourly]
    plans = [_plan_device(definition, model, name, hourly) for name in dict.fromkeys(names)]
    return Plan(definition, model, sorted(plans, key=_rank))


def _hourly_prices(prices: Mapping[str, str]) -> dict[str, float]:
    hourly: dict[str, float] = {}
    for name, text in prices.items():
        try:
            find_device(DeviceSection(name=name))
            if name.lower() in hourly:
                raise ValueError("is given twice")
            hourly[name.lower()] = parse_price(text)
        except ValueError as error:
            raise InputError(f"--price {name}: {error}") from error
    if len(currencies := sorted(set(map(currency_of, prices.values())) - {""})) > 1:
        raise InputError(f"--price: prices in {' and '.join(currencies)} cannot be compared; use one currency")
    return hourly


def _plan_device(definition: StudyDefinition, model: ModelSource, name: str, prices: Mapping[str, float]) -> DevicePlan:
    section = parse_definition({"device": name}).device
    device = find_device(section)
    available = device.count if section.is_counted else device.most_per_machine
    definition = definition.model_copy(update={"device": section.model_copy(update={"count": available})})
    what_ifs = [WhatIf.of(definition, planner) for planner in candidates(definition, Path.cwd(), model)]
    own, price = what_ifs[0], prices[name] / device.count if name in prices else prices.get(device.name)
    shape = own.planner.shape

    def candidate(verdict: FitVerdict) -> Candidate:
        count = 1 if device.is_cpu else verdict.config.get("tp_degree", 1)
        bound = throughput_bound(shape, device, definition.workload.hardest, verdict.config)
        is_too_big = verdict.estimate.fit == Fit.TOO_BIG
        dtype = format_of(shape, verdict.config)
        return Candidate(verdict, dtype, count, None if is_too_big else bound, price and price * count)

    def plan_with(backend: str | None, fitter: Fitter) -> DevicePlan:
        formats = list(map(candidate, fitter.fitting()))
        best = min(formats, key=lambda each: each.count) if formats else candidate(fitter.leanest())
        return DevicePlan(name, backend, best, formats)

    able = [each for each in what_ifs if not each.model_objections]
    if not able:
        notes = [f"{refusal(each.planner, each.model_objections)}.".replace("the", "The", 1) for each in what_ifs]
        return replace(plan_with(None, Fitter.for_another_engine(own)), notes=notes)
    # The first is the backend that a study would get. Only a serving engine replaces it, and only if it fits better.
    engines = [able[0], *(each for each in able[1:] if each.planner.always_served)]
    plan = min((plan_with(each.planner.name, Fitter.of(each)) for each in engines), key=_fit_rank)
    if not plan.formats and (count := count_for_another_engine(own)):
        return replace(plan, notes=[another_engine_note(count, device.name)], another_engine_count=count)
    return plan


def _fit_rank(plan: DevicePlan) -> int:
    return list(Fit).index(plan.best.verdict.estimate.fit)


def _rank(plan: DevicePlan) -> tuple[float, ...]:
    """What fits and can be run comes first: the cheapest, or without a price the fewest devices, then the fastest."""
    best = plan.best
    unpriced = (best.count, -bits_of(best.dtype), -(best.throughput_bound or 0))
    is_hopeless = not plan.formats and not plan.another_engine_count
    return _fit_rank(plan), is_hopeless, plan.backend is None, best.cost_floor or math.inf, *unpriced
