"""Writes the files of a first study. It needs no toolchain, device or weights."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import yaml

from compile_backends.base.interface import Planner
from search_spaces.devices import find_device
from search_spaces.errors import InputError
from search_spaces.knobs import Config, Knob
from search_spaces.model.source import ModelSource, find_model
from search_spaces.space import Space
from search_spaces.study_file.definition import StudyDefinition, parse_definition
from search_spaces.units import format_size
from tuner.commands.starter.from_command import Today
from tuner.commands.starter.published import suggested_knobs
from tuner.commands.starter.schema import study_schema
from tuner.output.files import write_whole
from tuner.planning.fitting import Fitter
from tuner.planning.what_if import WhatIf
from tuner.study.backend_choice import choose_backend
from tuner.study.checkable import check_context, check_limits
from tuner.study.problem import make_planner, planner_type, with_traffic


def write_starter(
    given: Mapping[str, Any], file: Path, *, force: bool = False, command: str | None = None
) -> tuple[list[Path], list[str]]:
    """`given` has the shape of a study file, and `command` is the one that the user runs today.

    Returns the files written, study file first, and notes for the user.
    """
    if file.is_dir():
        raise InputError(f"{file} is a folder; give a file, such as {file / 'study.yaml'}")
    today = None if command is None else Today.read(command)
    given, notes = today.study(given) if today else (given, [])
    kind = planner_type(asked := parse_definition(given))
    model = find_model(asked.model, Path.cwd(), config_only=True) if asked.model else None
    if kind.needs_model:
        chosen, note = choose_backend(asked, Path.cwd(), model)
        kind, notes = planner_type(chosen), [*notes, note] if note else notes
    sample = Sample(dict(today.command.backend), space=today.own_space()) if today else Sample.of(kind)
    definition = parse_definition({**given, "backend": {"name": kind.name, **sample.options}, "space": sample.space})
    traffic = None
    if trace := definition.workload.trace:  # its longest request decides what fits, and its prompts what is tried
        definition, traffic = with_traffic(definition, Path.cwd(), model)
    remarks: list[str] = []
    baseline: Config = {}
    if not today:  # today's command runs as it is, so it needs no fitting
        definition, given, remarks = fitted(definition, given, model)
    planner = make_planner(definition, Path.cwd(), model, traffic=traffic)
    if today and not sample.space:
        stated, space, baseline = today.baseline_and_space(planner)
        given = {**given, "baseline": stated}
        sample = replace(sample, space=space)
        stated_study = parse_definition({**given, "backend": {"name": kind.name, **sample.options}, "space": space})
        definition = stated_study.model_copy(update={"workload": definition.workload}) if trace else stated_study
        planner = make_planner(definition, Path.cwd(), model, traffic=traffic)
        remarks = today.remarks(planner, space, baseline)
    check_context(planner, baseline)
    check_limits(planner, definition.limits)
    if model and not model.revision:
        given = {**given, "model": _path_from(file.parent, given["model"])}
    if trace:
        given = {**given, "workload": {**given["workload"], "trace": _path_from(file.parent, trace.file)}}
    schema = file.with_suffix(".schema.json")
    contents = {
        file: study_text(definition, given, planner, sample, schema),
        schema: json.dumps(study_schema(planner.knobs()), indent=2) + "\n",
        **{file.with_name(name): text for name, text in sample.files.items()},
    }
    if not force and (taken := [path for path, text in contents.items() if _holds_another(path, text)]):
        raise InputError(f"{taken[0]} exists; give another place with --out, or --force to replace it")
    for path, text in contents.items():
        write_whole(path, text)
    return list(contents), notes + remarks


def planner_of(definition: StudyDefinition, folder: Path) -> Planner:
    model = find_model(definition.model, folder, config_only=True) if definition.model else None
    return make_planner(choose_backend(definition, folder, model)[0], folder, model)


def _path_from(folder: Path, path: str) -> str:
    """Rewrites a relative path, because the paths in a study file start at the file's own folder."""
    if Path(path).expanduser().is_absolute():
        return path
    relative = os.path.relpath(Path(path).resolve(), folder.resolve())
    return relative if relative.startswith("../") else f"./{relative}"


def _holds_another(path: Path, text: str) -> bool:
    return os.path.lexists(path) and not (path.is_file() and path.read_bytes() == text.encode())


# Adjusts a first study until its model fits, so that it has configs to try.


def fitted(
    definition: StudyDefinition, given: Mapping[str, Any], model: ModelSource | None
) -> tuple[StudyDefinition, dict[str, Any], list[str]]:
    """Returns the definition and the user's own values, with more devices if needed, and notes on what changed."""
    given, notes, device = dict(given), [], find_device(definition.device)
    roomy = definition if definition.device.is_counted else _with_count(definition, device.most_per_machine)
    planner = make_planner(roomy, Path.cwd(), model)
    if not model or not planner.needs_model:
        return definition, given, []
    fitter = Fitter.of(WhatIf.of(roomy, planner))
    try:
        # The most precise format is the baseline, which the others' speed and quality are compared with.
        verdict = fitter.most_precise()
    except InputError as error:
        return definition, given, [f"The study will be unscreened, because the model could not be sized: {error}."]
    if not verdict:
        return definition, given, [f"No config is likely to fit on {device.name}; `tuner plan` shows others."]
    if not definition.device.is_counted and not device.is_cpu and (count := verdict.config.get("tp_degree", 1)) > 1:
        definition, given["device"] = _with_count(definition, count), {"name": device.name, "count": count}
        notes.append(f"The study uses {count} × {device.name}, which the model needs in {verdict.config['dtype']}.")
    return definition, given, notes


def _with_count(definition: StudyDefinition, count: int) -> StudyDefinition:
    return definition.model_copy(update={"device": definition.device.model_copy(update={"count": count})})


# A first study file: the backend's recommended space, with a comment on every knob.

_SAMPLE_FILE = "sample.yaml"
_COMMENT_COLUMN = 44


@dataclass(frozen=True)
class Sample:
    """A working example of the parts that only the user can supply. A backend keeps it in its sample.yaml."""

    options: dict[str, Any] = field(default_factory=dict)  # the keys of the `backend` section
    comments: dict[str, str] = field(default_factory=dict)  # a comment for each of those keys
    space: dict[str, Any] | None = None
    files: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(planner: type[Planner]) -> "Sample":
        file = resources.files(sys.modules[planner.__module__].__package__ or __package__) / _SAMPLE_FILE
        return Sample(**yaml.safe_load(file.read_text("utf-8"))) if file.is_file() else Sample()


def study_text(
    definition: StudyDefinition, given: Mapping[str, Any], planner: Planner, sample: Sample, schema: Path
) -> str:
    """`given` holds the values as the user spelt them."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), trim_blocks=True, lstrip_blocks=True)
    templates.globals.update(line=_line, optional=_optional_line)
    text = templates.get_template("study.yaml.jinja").render(
        schema=schema.name,
        given=given,
        workload=given.get("workload", {}),
        limits=given.get("limits", {}),
        request=definition.workload.requests[0],
        budget=definition.budget,
        planner=planner,
        device=planner.subject.device,
        capacity=format_size(planner.subject.device.memory_bytes).replace(" ", ""),
        sample=sample,
        space=list(_space_lines(planner, sample.space or planner.recommended_space())),
        has_batches=any(knob.name == "batch_size" for knob in planner.knobs()),
    )
    return text + "\n"


def _space_lines(planner: Planner, space: Mapping[str, Any]) -> Iterator[str]:
    knobs = {knob.name: knob for knob in planner.knobs()}
    for name, values in space.items():
        if name in ("flags", "env"):
            yield _line(f"  {name}", comment=f"any {'flag' if name == 'flags' else 'variable'}; null leaves it out")
            yield from (_line(f"    {free}", listed) for free, listed in values.items())
        else:
            yield _line(f"  {name}", values, knobs[name].help)
    defaults = Space(list(knobs.values()), {}).complete({})
    if suggested := {name: _line(f"  # {name}", values, why) for name, values, why in suggested_knobs(planner)}:
        yield "  # Others have published these. They are loaded only if you name them, so see whom you trust:"
        yield from suggested.values()
    if others := [knob for knob in knobs.values() if knob.name not in {*space, *suggested}]:
        yield "  # These keep their defaults until you name them:"
        yield from (_line(f"  # {knob.name}", _worth_naming(knob, defaults), knob.help) for knob in others)


def _worth_naming(knob: Knob, defaults: Config) -> object:
    if knob.choices:
        return list(knob.choices)
    return knob.minimum if defaults[knob.name] is None else defaults[knob.name]


def _line(key: str, value: object = ..., comment: str = "") -> str:
    text = f"{key}:" if value is ... else f"{key}: {_inline(value)}"
    return f"{text:<{_COMMENT_COLUMN}}  # {comment}" if comment else text


def _optional_line(section: Mapping[str, Any], key: str, example: str, comment: str = "") -> str:
    """The user's value, or else an example that is commented out."""
    return _line(f"  {key}", section[key], comment) if key in section else _line(f"  # {key}", example, comment)


def _inline(value: object) -> str:
    listed = yaml.safe_dump([value], default_flow_style=True, width=sys.maxsize, sort_keys=False, allow_unicode=True)
    return listed.strip()[1:-1]
