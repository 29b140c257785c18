"""Writes the files of a first study. It needs no toolchain, device or weights."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from compile_backends.base.interface import Planner
from search_spaces.errors import InputError
from search_spaces.knobs import Config
from search_spaces.model.source import find_model
from search_spaces.study_file.definition import StudyDefinition, parse_definition
from tuner.commands.starter.fit import fitted
from tuner.commands.starter.from_command import Today
from tuner.commands.starter.schema import study_schema
from tuner.commands.starter.study_file import Sample, study_text
from tuner.output.files import write_whole
from tuner.study.backend_choice import choose_backend
from tuner.study.checkable import check_context, check_limits
from tuner.study.problem import make_planner, planner_type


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
    remarks: list[str] = []
    baseline: Config = {}
    if not today:  # today's command runs as it is, so it needs no fitting
        definition, given, remarks = fitted(definition, given, model)
    planner = make_planner(definition, Path.cwd(), model)
    if today and not sample.space:
        stated, space, baseline = today.baseline_and_space(planner)
        given = {**given, "baseline": stated}
        sample = replace(sample, space=space)
        definition = parse_definition({**given, "backend": {"name": kind.name, **sample.options}, "space": space})
        planner = make_planner(definition, Path.cwd(), model)
        remarks = today.remarks(planner, space, baseline)
    check_context(planner, baseline)
    check_limits(planner, definition.limits)
    if model and not model.revision:
        given = {**given, "model": _path_from(file.parent, given["model"])}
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


def _path_from(folder: Path, model: str) -> str:
    """Rewrites a relative path, because the paths in a study file start at the file's own folder."""
    if Path(model).expanduser().is_absolute():
        return model
    relative = os.path.relpath(Path(model).resolve(), folder.resolve())
    return relative if relative.startswith("../") else f"./{relative}"


def _holds_another(path: Path, text: str) -> bool:
    return os.path.lexists(path) and not (path.is_file() and path.read_bytes() == text.encode())
