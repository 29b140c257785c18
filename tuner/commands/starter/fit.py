"""Adjusts a first study until its model fits, so that it has configs to try."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from search_spaces.devices import find_device
from search_spaces.errors import InputError
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import StudyDefinition
from tuner.planning.fitting import Fitter
from tuner.planning.what_if import WhatIf
from tuner.study.problem import make_planner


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
