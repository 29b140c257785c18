"""The answer of `tuner plan`: on each kind of device, the cheapest count and format that serve a workload."""

import contextlib
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_backends.registry import find_backend
from search_spaces.devices import DeviceSection, catalog, find_device
from search_spaces.errors import FieldError, InputError
from search_spaces.memory.estimate import Fit
from search_spaces.model.source import ModelSource, find_model, model_context, too_long
from search_spaces.study_file.definition import BackendSection, StudyDefinition
from search_spaces.study_file.space_parser import parse_space
from search_spaces.units import currency_of, parse_price
from search_spaces.workload import RequestLengths, Workload
from tuner.fleet.demand import NO_RATE, Demand
from tuner.fleet.simulation import LatencyGoal
from tuner.planning.fitting import Fitter, another_engine_note, count_for_another_engine
from tuner.planning.offer import LARGEST_BATCH, Need, Offer, Shop
from tuner.planning.speed import WIDER_RANGES, doubt_about, typical_request, why_unpredictable
from tuner.planning.suggestions import bits_of
from tuner.planning.what_if import WhatIf
from tuner.study.backend_choice import candidates, refusal
from tuner.study.new_study import reading_definition
from tuner.traces.scaling import at_rate
from tuner.traces.served import recorded_demand

_OPTIONS = (  # the keys of a study that `run` and `init` take as options
    *("model", "input_tokens", "output_tokens", "trace", "rate", "routing"),
    *("time_to_first_token", "time_per_output_token", "attainment"),
)


@dataclass(frozen=True)
class DevicePlan:
    device: str  # as the user named it, so it may be an instance
    backend: str | None  # None if no backend runs the model on this device
    best: Offer  # the nearest miss if nothing fits
    formats: list[Offer]  # the best offer in each format that fits, the most precise first
    reference_count: int  # the fewest devices that hold the most precise format
    why_unpredictable: str | None
    notes: Sequence[str] = ()
    another_engine_count: int | None = None  # the devices that another engine needs, if no backend is sure to fit

    def as_json(self) -> dict[str, Any]:
        unknown = [f"No speed is predicted: {self.why_unpredictable}."] if self.why_unpredictable else []
        more = {"formats": {each.dtype: each.as_json() for each in self.formats}, "notes": [*self.notes, *unknown]}
        return {"device": self.device, "backend": self.backend, **self.best.as_json(), **more}


@dataclass(frozen=True)
class Plan:
    model: ModelSource
    need: Need
    devices: list[DevicePlan]  # the best first
    notes: Sequence[str]
    file: Path | None  # the study file
    study_device: str
    options: Sequence[str]  # those that were given for the model, the workload and the limits

    @property
    def command(self) -> str | None:
        """The command that would measure the best offer. None if the model fits nowhere, or is too slow everywhere."""
        first = self.devices[0]
        backend, count, estimate = first.backend, first.best.count, first.best.verdict.estimate
        if estimate.peak.likely > estimate.limit_bytes and first.another_engine_count:
            backend, count = None, first.another_engine_count
        elif estimate.fit == Fit.TOO_BIG or (first.best.broken_limit and not first.best.likely_replicas):
            return None
        elif backend and find_backend(backend).always_served:
            count = max(count, first.reference_count)  # a quantized format is scored against the most precise one
        file = [str(self.file)] if self.file else []
        model = [] if "--model" in self.options else ["--model", self.model.location]
        words = ["tuner", *(["run", *file] if backend else ["init", *model]), *self.options]
        if not (backend and self.file and first.device == self.study_device):  # --device would drop its figures
            words += ["--device", first.device]
        return shlex.join([*words, *(["--count", str(count)] if count > 1 else []), "--backend", backend or "server"])

    def as_json(self) -> dict[str, Any]:
        devices = [device.as_json() for device in self.devices]
        return {"devices": devices, "command": self.command, "notes": list(self.notes)}


def make_plan(
    file: Path | None, overrides: Mapping[str, Any], devices: Sequence[str], prices: Mapping[str, str]
) -> Plan:
    """`overrides` has the shape of a study file. `prices` is like {"h100": "2.50/h"}.

    Without `devices`, it plans for every accelerator of the catalog, and the study's own.
    """
    folder = file.absolute().parent if file else Path.cwd()
    with reading_definition(file, overrides) as given:
        if not given.model:
            raise FieldError(("model",), "is required: give --model, or a study file that names one")
        hourly = _hourly_prices(prices, given.device)
        backend, notes = given.backend, []
        if backend.name and not find_backend(backend.name).needs_model:
            notes.append(f"The {backend.name} backend cannot be planned, so each device has its default.")
            backend = BackendSection()
        sections = [_section(name, given.device) for name in _names(devices, given.device, backend, hourly)]
        model = find_model(given.model, folder, config_only=True)
        model.check_generates()
        need, workload, trace_notes = _need(given, folder, model)
        study = given.model_copy(update={"workload": workload, "backend": backend})
        plans = [_plan_device(study, folder, model, need, section, hourly) for section in sections]
    predicted = (find_device(section) for section, plan in zip(sections, plans, strict=True) if plan.best.speed)
    notes += [*trace_notes, *([WIDER_RANGES] if any(doubt_about(device) != 1 for device in predicted) else [])]
    plans.sort(key=_rank)
    degrees, count = (given.space or {}).get("tp_degree"), plans[0].best.count
    if isinstance(degrees, int | list) and count not in ([degrees] if isinstance(degrees, int) else degrees):
        notes.append(f"Before measuring the first row, add {count} to `tp_degree` in the study's space.")
    return Plan(model, need, plans, notes, file, given.device.name.strip().lower(), _as_options(overrides))


def _as_options(overrides: Mapping[str, Any]) -> list[str]:
    values = {"model": overrides.get("model"), **(overrides.get("workload") or {}), **(overrides.get("limits") or {})}
    given = {key: values[key] for key in _OPTIONS if isinstance(values.get(key), str | int)}
    return [word for key, value in given.items() for word in (f"--{key.replace('_', '-')}", str(value))]


def _section(name: str, own: DeviceSection) -> DeviceSection:
    """A study's own device keeps its figures and price. Its count is only what the study has to tune on."""
    name = name.strip().lower()
    is_own = name == own.name.strip().lower()
    return own.model_copy(update={"name": name, "count": None}) if is_own else DeviceSection(name=name)


def _names(asked: Sequence[str], own: DeviceSection, backend: BackendSection, priced: Mapping[str, float]) -> list[str]:
    if asked:
        return list(dict.fromkeys(name.strip().lower() for name in asked))
    families = find_backend(backend.name).families if backend.name else None
    names = dict.fromkeys([*(device.name for device in catalog()), own.name.strip().lower(), *priced])
    found = {name: find_device(_section(name, own)) for name in names}
    usable = [name for name, device in found.items() if families is None or device.family in families]
    usable = [name for name in usable if find_backend(backend.name or found[name].backend).needs_model]
    return [name for name in usable if not found[name].is_cpu or name in priced] or usable


def _hourly_prices(prices: Mapping[str, str], own: DeviceSection) -> dict[str, float]:
    hourly: dict[str, float] = {}
    for name, text in prices.items():
        try:
            find_device(_section(name, own))
            if name.lower() in hourly:
                raise ValueError("is given twice")
            hourly[name.lower()] = parse_price(text)
        except ValueError as error:
            raise InputError(f"--price {name}: {error}") from error
    if len(currencies := sorted(set(map(currency_of, prices.values())) - {""})) > 1:
        raise InputError(f"--price: prices in {' and '.join(currencies)} cannot be compared; use one currency")
    return hourly


def _need(definition: StudyDefinition, folder: Path, model: ModelSource) -> tuple[Need, Workload, list[str]]:
    """Also returns the workload that sizes the memory, and notes for the user."""
    workload, limits = definition.workload, definition.limits
    if (longest := model_context(model)) and workload.context > longest:
        raise InputError(too_long(workload.context, longest))
    goal = LatencyGoal(limits.time_to_first_token, limits.time_per_output_token, limits.attainment)
    request = typical_request(workload.requests)
    if not workload.is_served:
        return Need(request, goal, None, workload.routing), workload, []
    notes: list[str] = []
    demand = at_rate(
        recorded_demand(workload, folder, model, definition.seed, notes=notes), workload.rate, definition.seed
    )
    if workload.trace:
        means = (round(float(tokens.mean())) for tokens in (demand.input_tokens, demand.output_tokens))
        request = RequestLengths(input_tokens=next(means), output_tokens=next(means))
        workload = _with_longest_requests(workload, demand)
    notes += [*demand.notes, *([] if demand.rate else [NO_RATE])]
    return Need(request, goal, demand if demand.rate else None, workload.routing), workload, notes


def _with_longest_requests(workload: Workload, demand: Demand) -> Workload:
    inputs, outputs = demand.input_tokens, demand.output_tokens
    indices = inputs.argmax(), (inputs + outputs).argmax()
    requests = tuple(RequestLengths(input_tokens=int(inputs[at]), output_tokens=int(outputs[at])) for at in indices)
    return workload.model_copy(update={"requests": requests})


def _plan_device(
    study: StudyDefinition,
    folder: Path,
    model: ModelSource,
    need: Need,
    section: DeviceSection,
    prices: Mapping[str, float],
) -> DevicePlan:
    name, device = section.name, find_device(section)
    if not find_backend(study.backend.name or device.backend).needs_model:
        raise InputError(f"no backend that knows a model's memory runs on {name}; give the device a `family`")
    is_own = name == study.device.name.strip().lower()
    available = device.count if section.is_counted else device.most_per_machine
    for_this_device: dict[str, Any] = {
        "device": section.model_copy(update={"count": available}),
        "limits": study.limits if is_own else study.limits.model_copy(update={"memory": None}),
        "space": None,
        "baseline": {},
    }
    definition = study.model_copy(update=for_this_device)
    what_ifs = [WhatIf.of(definition, planner) for planner in candidates(definition, folder, model)]
    price = prices[name] / device.count if name in prices else prices.get(device.name, device.price_per_hour)

    def plan_with(what_if: WhatIf, fitter: Fitter | None = None) -> DevicePlan:
        """`fitter` is given for another engine than the backend."""
        shop, backend = Shop(what_if, need, price, device.count), None if fitter else what_if.planner.name
        fitter = fitter or _in_formats_of(study, what_if)
        if not (fewest := fitter.fewest()):
            return DevicePlan(name, backend, shop.unpredicted(fitter.leanest()), [], 1, None)
        reason = why_unpredictable(what_if.planner, fewest[0].config) if backend else "no backend runs the model"
        if reason:
            formats = [shop.unpredicted(fitter.with_largest_batch(verdict)) for verdict in fewest]
        else:
            formats = [shop.cheapest(fitter.on_each_count(verdict, LARGEST_BATCH)) for verdict in fewest]
        best = min(formats, key=lambda offer: offer.rank)
        return DevicePlan(name, backend, best, formats, fewest[0].config.get("tp_degree", 1), reason)

    able = [each for each in what_ifs if not each.model_objections]
    if not able:
        notes = [f"{refusal(each.planner, each.model_objections)}.".replace("the", "The", 1) for each in what_ifs]
        return replace(plan_with(what_ifs[0], Fitter.for_another_engine(what_ifs[0])), notes=notes)
    # The first is the backend that a study would get. Only a serving engine replaces it, and only if it fits better.
    plan = plan_with(able[0])
    if not plan.formats:
        plan = min([plan, *(plan_with(each) for each in able[1:] if each.planner.always_served)], key=_fit_rank)
    if not plan.formats and (count := count_for_another_engine(what_ifs[0])):
        return replace(plan, notes=[another_engine_note(count, device.name)], another_engine_count=count)
    return plan


def _in_formats_of(study: StudyDefinition, what_if: WhatIf) -> Fitter:
    """The formats in the study's space, if this backend has them on this device. Otherwise those that it recommends."""
    fitter = Fitter.of(what_if)
    if formats := (study.space or {}).get("dtype"):
        with contextlib.suppress(InputError):
            dimensions = parse_space(what_if.planner.knobs(), {"dtype": formats}).dimensions
            return replace(fitter, values={**fitter.values, "dtype": dimensions["dtype"]})
    return fitter


def _fit_rank(plan: DevicePlan) -> int:
    return list(Fit).index(plan.best.verdict.estimate.fit)


def _rank(plan: DevicePlan) -> tuple[float, ...]:
    """What fits and keeps the limits comes first: the cheapest, or without a price the fewest devices for the work."""
    best = plan.best
    certainty, devices = best.rank
    cost = (best.sizing and best.sizing.cost_per_million_tokens) or math.inf
    is_hopeless = not plan.formats and not plan.another_engine_count
    return _fit_rank(plan), is_hopeless, plan.backend is None, certainty, cost, devices, -bits_of(best.dtype)
