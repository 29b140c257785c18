"""A study's definition, resolved against its backend, device and model."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from compile_backends.base.interface import Backend, BuildStep, Planner, Subject, Toolchain
from compile_backends.registry import find_backend
from search_spaces.devices import Device, find_device
from search_spaces.errors import FieldError, InputError
from search_spaces.knobs import Config, config_key
from search_spaces.machine import Machine
from search_spaces.model.source import ModelSource
from search_spaces.section import field_error
from search_spaces.space import Space
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.study_file.space_parser import parse_choice, parse_config, parse_space
from search_spaces.traffic import Traffic
from storage.artifact_cache import entry_name
from storage.records import StudyRecord

_MOST_WIDTHS = 256  # a range of tp_degree or num_cores may be huge, so only its first values are looked at
_FAR_BEHIND = 1 / 3
_OUT_OF_REACH = 0.8  # what is compared is a server's saturation, which its capacity cannot exceed


@dataclass(frozen=True)
class Problem:
    """A stored study together with its backend and its parsed search space."""

    record: StudyRecord
    backend: Backend
    space: Space

    @staticmethod
    def of(record: StudyRecord) -> Problem:
        definition, backend = record.definition, backend_of(record)
        space = parse_space(backend.knobs(), record.space, record.definition.rules)
        # A knob that the backend gained after the study began would make every tried config look untried.
        known = [knob for knob in space.knobs if knob.name in record.baseline or knob.name in space.dimensions]
        stated = parse_choice(space.knobs, definition.baseline, "baseline", list(space.dimensions))
        known = [knob if knob.name in stated else knob.kept_as(record.baseline) for knob in known]
        return Problem(record, backend, replace(space, knobs=known) if record.baseline else space)

    @property
    def definition(self) -> StudyDefinition:
        return self.record.definition

    @property
    def device(self) -> Device:
        return self.backend.subject.device

    @property
    def toolchain(self) -> Toolchain:
        return self.record.toolchain

    @property
    def run_timeout(self) -> float:
        return self.definition.timeouts.run or self.backend.run_timeout_seconds

    @property
    def hopeless_share(self) -> float:
        """A config that cannot reach this share of the best is cut short, or not started.

        Users who list the configs themselves and set no time want readings of them, and not only a winner.
        """
        is_hurried = self.definition.budget.time or self.definition.space is None
        return _OUT_OF_REACH if is_hurried and self.record.traffic else _FAR_BEHIND

    def devices_for(self, config: Config) -> int:
        """The devices that one replica takes. On a CPU that is one, because `tp_degree` only splits the host."""
        return 1 if self.device.is_cpu else int(self.backend.standard_knobs(config).get("tp_degree", 1))

    def replicas(self, config: Config) -> int:
        return 1 if self.device.is_cpu else max(1, self.device.count // self.devices_for(config))


def backend_of(record: StudyRecord) -> Backend:
    pinned = (record.model, record.machine, record.traffic, record.other_models)
    return runnable(make_planner(record.definition, Path(record.folder), *pinned))


def configs_of_each_width(space: Space) -> list[Config]:
    """Returns one config for each value of the knobs that decide how many devices a run takes."""
    knobs = [name for name in ("tp_degree", "num_cores") if name in space.dimensions]
    choices = (space.choice_like({name: value}) for name in knobs for value in space.dimensions[name][:_MOST_WIDTHS])
    return list(map(space.complete, choices))


def with_backend(definition: StudyDefinition, name: str) -> StudyDefinition:
    return definition.model_copy(update={"backend": definition.backend.model_copy(update={"name": name})})


def with_traffic(
    definition: StudyDefinition, folder: Path, model: ModelSource | None
) -> tuple[StudyDefinition, Traffic | None]:
    """For a served study, draws the requests to send, and gives the workload the shapes that its trace holds."""
    if not (definition.workload.is_served or planner_type(definition).always_served):
        return definition, None
    from tuner.traces.served import resolve_traffic  # slow to import

    context = _longest_context(definition, folder, model)
    traffic, workload = resolve_traffic(definition.workload, folder, model, definition.seed, context)
    return definition.model_copy(update={"workload": workload}), traffic


def _longest_context(definition: StudyDefinition, folder: Path, model: ModelSource | None) -> int | None:
    """The model's context, which a flag of the study may stretch."""
    try:
        planner = make_planner(definition, folder, model)
        space = parse_space(planner.knobs(), definition.space or {})
        configs = [parse_config(space, definition.baseline, "baseline"), space.complete(next(space.choices()))]
    except InputError:  # it is reported once the backend is chosen
        return None
    return max(filter(None, map(planner.longest_context, configs)), default=None)


def planner_type(definition: StudyDefinition) -> type[Planner]:
    device = find_device(definition.device)
    planner = find_backend(definition.backend.name or device.backend)
    if planner.families is not None and device.family not in planner.families:
        raise FieldError(("backend",), f"{planner.name} does not run on {device.name}; use {device.backend}")
    if planner.needs_model and not definition.model:
        raise FieldError(("model",), "is required")
    return planner


def make_planner(
    definition: StudyDefinition,
    folder: Path,
    model: ModelSource | None,
    machine: Machine | None = None,
    traffic: Traffic | None = None,
    other_models: Mapping[str, ModelSource] | None = None,
) -> Planner:
    planner, section, device = planner_type(definition), definition.backend, find_device(definition.device)
    machine = machine or Machine.here()
    if device.is_cpu:
        device = replace(device, memory_bytes=definition.device.memory or machine.memory_bytes)
    subject = Subject(
        model=model,
        device=device,
        workload=definition.workload,
        folder=folder,
        python=_interpreter(section.python, folder),
        options=_checked_options(planner, section.model_extra or {}),
        space=definition.space or {},
        baseline=definition.baseline,
        machine=machine,
        served=definition.workload.is_served or planner.always_served,
        has_real_text=traffic is not None and any(arrival.text for arrival in traffic.arrivals),
        memory_limit_bytes=definition.limits.memory,
        other_models=other_models or {},
        shares_prefixes=traffic is not None and traffic.shares_prefixes,
    )
    return planner(subject)


def runnable(planner: Planner) -> Backend:
    if not isinstance(planner, Backend):
        raise InputError(f"the {planner.name} backend can estimate memory, but cannot run a study")
    return planner


def _checked_options(planner: type[Planner], options: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        planner.Options.model_validate(dict(options))
    except ValidationError as error:
        raise field_error(error, "backend") from error
    return options


def _interpreter(given: str | None, folder: Path) -> str:
    if not given:
        return sys.executable
    return str(folder / Path(given).expanduser()) if "/" in given else given


# A config's build and analysis steps, under the names of their cache entries.

Steps = dict[str, BuildStep]


def build_steps(problem: Problem, config: Config) -> Steps:
    steps = problem.backend.build_steps(config, problem.toolchain)
    wanted = [step for step in steps if not (problem.record.compile_only and step.needs_weights)]
    kept = problem.record.kept_builds and problem.record.kept_builds.get(build_knobs(problem, config))
    return {(kept or {}).get(step.name) or entry_of(problem, step): step for step in wanted}


def build_knobs(problem: Problem, config: Config) -> str:
    """Returns text that identifies the part of a config that its build may depend on."""
    knobs = problem.space.knobs
    left_out = {
        knob.name for knob in knobs if not knob.compile_time or config.get(knob.name) == knob.default_in(config)
    }
    return config_key({name: value for name, value in config.items() if name not in left_out})


def analysis_steps(problem: Problem, config: Config) -> Steps:
    """The step that reads the compiler's output for this config. Empty if the backend has none."""
    step = problem.backend.analysis_step(config, problem.toolchain)
    return {entry_of(problem, step, *analyzed_entries(problem, config).values()): step} if step else {}


def analyzed_entries(problem: Problem, config: Config) -> dict[str, str]:
    """The cache entries that the analysis reads, by step. They are the same with and without `--compile-only`."""
    return {step.name: entry for entry, step in build_steps(problem, config).items() if not step.needs_weights}


def entry_of(problem: Problem, step: BuildStep, *depends_on: object) -> str:
    return entry_name(step.name, {"backend": problem.backend.name, "key": step.key, "from": depends_on})
