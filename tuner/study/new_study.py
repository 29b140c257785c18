"""Checks a study's definition, and fixes everything that it leaves open. No weights are downloaded."""

import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from compile_backends.base.interface import Backend, Planner
from search_spaces.errors import FieldError, InputError
from search_spaces.knobs import Config
from search_spaces.machine import who_am_i
from search_spaces.model.source import ModelSource, find_model
from search_spaces.section import plain_key
from search_spaces.space import Space
from search_spaces.study_file.definition import StudyDefinition, parse_definition
from search_spaces.study_file.space_parser import parse_choice, parse_config, parse_space
from search_spaces.study_file.yaml_document import YamlDocument
from storage.database import Database
from storage.records import StudyRecord
from tuner.study.backend_choice import OWN_ENGINE, choose_backend, pointing_to_other_backends, with_earlier_backend
from tuner.study.baseline import sensible_baseline
from tuner.study.checkable import check_context, check_limits, check_quality
from tuner.study.other_models import pin_other_models
from tuner.study.problem import configs_of_each_width, make_planner, planner_type, runnable, with_traffic
from tuner.study.quality.questions import questions_for
from tuner.study.quality.text import quality_windows
from tuner.study.setup import Platform
from tuner.study.speculation import prose_for

FindPlatform = Callable[[StudyDefinition, Backend], Platform]
_MOST_KNOBS = 500  # beyond this, the number of combinations can be too long for Python to print
_log = logging.getLogger(__name__)


def define_study(
    file: Path | None,
    overrides: Mapping[str, Any],
    database: Database,
    *,
    compile_only: bool,
    screening: bool,
    find_platform: FindPlatform = lambda _, backend: Platform.here(backend),
    earlier: StudyRecord | None = None,
) -> StudyRecord:
    """`overrides` has the same shape as a study file, and its values replace the file's.

    `earlier` is the study that this one starts from.
    """
    with reading_definition(file, overrides) as given:
        definition = with_earlier_backend(given, earlier) if earlier else given
        if definition.name:
            database.check_free(definition.name)
        record = _pin(definition, file.absolute().parent if file else Path.cwd(), database.names(), find_platform)
    return record.updated(compile_only=compile_only, screening=screening)


@contextmanager
def reading_definition(file: Path | None, overrides: Mapping[str, Any]) -> Iterator[StudyDefinition]:
    """An error about a field, also one from within the block, gets the field's line in the file."""
    document = YamlDocument(file) if file else None
    content = document.content if document else {}
    if not isinstance(content, dict):
        raise InputError(f"{file} is not a study file: expected keys such as model, device and space")
    try:
        yield parse_definition(_merged(content, overrides))
    except FieldError as error:
        raise InputError(f"{document.place_of(error.path)}: {error}" if document else str(error)) from error


def _merged(content: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged, spelling = dict(content), {plain_key(key): key for key in content}
    for key, value in overrides.items():
        old = merged.pop(spelling.get(key, key), None)
        if key in ("device", "backend") and isinstance(value, dict):
            old = _section_to_keep(old, value.get("name"))
        if key == "workload" and isinstance(old, dict) and isinstance(value, dict):
            old = _without_other_requests(old, value)
        merged[key] = _merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return merged


def _without_other_requests(workload: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A trace replaces the file's lengths, and lengths replace its trace or its mix."""
    lengths = {"input_tokens", "output_tokens"}
    replaced = {"trace", "requests"} if given.keys() & {"trace", *lengths} else set()
    if "trace" in given:
        replaced |= {*lengths, "shared_prefix_tokens"}
    return {key: value for key, value in workload.items() if plain_key(key) not in replaced}


def _section_to_keep(section: object, new_name: str | None) -> object:
    """The keys of a named section belong to that device or backend, so they are dropped if the name changes."""
    section = {"name": section} if isinstance(section, str) else section
    old_name = section.get("name") if isinstance(section, dict) else None
    return None if old_name and new_name and plain_key(old_name) != plain_key(new_name) else section


def _pin(definition: StudyDefinition, folder: Path, taken: Collection[str], find_platform: FindPlatform) -> StudyRecord:
    kind = planner_type(definition)  # reports a mistake in the file before the Hub is asked
    model = find_model(definition.model, folder) if definition.model else None
    if model and (kind.needs_model or kind.always_served):
        model.check_generates()
    definition, traffic = with_traffic(definition, folder, model)
    asked = definition
    definition, note = choose_backend(asked, folder, model)
    if note:
        _log.warning(note)
    if not traffic:  # the backend that was chosen may be one that is always served
        definition, traffic = with_traffic(definition, folder, model)
    backend = runnable(make_planner(definition, folder, model, traffic=traffic))
    if traffic and not backend.serves:
        problem = f"a rate or a trace is measured on a server, and the {backend.name} backend has none. {OWN_ENGINE}"
        raise FieldError(("workload",), problem)
    with pointing_to_other_backends(asked, backend):
        other_models = named_models(definition, backend, {})
        backend = runnable(make_planner(definition, folder, model, None, traffic, other_models))
        _, space, baseline = space_and_baseline(definition, backend)  # reports a mistake before a cluster is joined
    check_context(backend, baseline, space.complete(next(space.choices())))
    check_limits(backend, definition.limits)
    check_quality(backend, definition, baseline)
    with pointing_to_other_backends(asked, backend):
        platform = find_platform(definition, backend)
    section = definition.backend.model_copy(update=backend.options_for(platform.toolchain))
    definition = definition.model_copy(update={"backend": section})
    backend = runnable(make_planner(definition, folder, model, platform.machine, traffic, other_models))
    given, space, baseline = space_and_baseline(definition, backend)
    backend.check_toolchain(platform.toolchain, space, baseline)
    capacity = backend.subject.device.memory_bytes
    return StudyRecord(
        name=definition.name or _free_name(backend, model, taken),
        definition=with_device_count(definition, backend, [baseline, *configs_of_each_width(space)]),
        owner=who_am_i(),
        folder=str(folder),
        model=model,
        other_models=other_models,
        backend=backend.name,
        unit=backend.unit,
        toolchain=platform.toolchain,
        machine=platform.machine,
        space=given,
        baseline=dict(baseline),
        memory_limit=min(definition.limits.memory or capacity, capacity),
        serving_bytes=serving_bytes(definition, backend),
        traffic=traffic,
        prose=prose_for(backend, space, baseline),
        stated_limits=sorted(definition.limits.model_fields_set),
        quality_windows=quality_windows(definition.quality, model, folder),
        questions=questions_for(definition, backend, folder),
    )


def named_models(
    definition: StudyDefinition, backend: Backend, pinned: Mapping[str, ModelSource]
) -> dict[str, ModelSource]:
    knobs = backend.knobs()
    if not any(knob.names_model for knob in knobs):
        return dict(pinned)
    space = parse_space(knobs, definition.space or {})
    stated = parse_choice(knobs, definition.baseline, "baseline", list(space.dimensions))
    return pin_other_models(space, stated, backend.subject.folder, pinned)


def serving_bytes(definition: StudyDefinition, backend: Backend) -> int:
    """The part of the memory limit that is left to the export's server. A served trial's peak has it already."""
    return backend.serving_bytes() if definition.limits.leave_room_for_server and not backend.subject.served else 0


def space_and_baseline(definition: StudyDefinition, backend: Backend) -> tuple[dict[str, Any], Space, Config]:
    given = dict(backend.recommended_space() if definition.space is None else definition.space)
    space = parse_space(backend.knobs(), given, definition.rules)
    if len(space.dimensions) > _MOST_KNOBS:
        raise FieldError(("space",), f"has {len(space.dimensions):,} knobs, and the limit is {_MOST_KNOBS}")
    baseline = parse_config(space, definition.baseline, "baseline", backend.baseline_defaults())
    space.broken_rule(space.complete(next(space.choices())))  # a rule that cannot be evaluated is bad input
    backend.check_study(space, baseline)
    return given, space, sensible_baseline(definition, backend, space, serving_bytes(definition, backend))


def with_device_count(definition: StudyDefinition, backend: Planner, configs: Sequence[Config]) -> StudyDefinition:
    """A study that gives no count gets as many devices as its largest `tp_degree` needs."""
    section = definition.device
    if section.is_counted or backend.subject.device.is_cpu:
        return definition
    count = max(backend.standard_knobs(config).get("tp_degree", 1) for config in configs)
    return definition.model_copy(update={"device": section.model_copy(update={"count": count})})


def _free_name(backend: Planner, model: ModelSource | None, taken: Collection[str]) -> str:
    words = f"{model.short_name[:60] if model else backend.name}-{backend.subject.device.name}"
    stem = re.sub(r"[^\w.]+", "-", words.lower()).strip("-.")
    return next(name for n in itertools.count(1) if (name := stem if n == 1 else f"{stem}-{n}") not in taken)
