"""A stored study's record under a new study file. What the file leaves as it was stays as it was pinned."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from search_spaces.devices import find_device
from search_spaces.knobs import config_key
from search_spaces.metrics import QUALITY
from search_spaces.study_file.definition import StudyDefinition
from storage.records import StudyRecord
from storage.trials import Trial
from tuner.study.checkable import check_limits, check_quality
from tuner.study.new_study import named_models, reading_definition, serving_bytes, space_and_baseline, with_device_count
from tuner.study.problem import Problem, backend_of, configs_of_each_width
from tuner.study.speculation import prose_for
from tuner.study.update import fixed_parts
from tuner.study.update.fixed_parts import FixedPartError


def redefine(
    then: StudyRecord, trials: Sequence[Trial], update: Path | Mapping[str, Any]
) -> tuple[StudyRecord, list[str]]:
    """`update` is a study file, or its content. Returns the new record, and sentences for the user."""
    file, content = (update, {}) if isinstance(update, Path) else (None, update)
    folder = file.absolute().parent if file else Path.cwd()
    with reading_definition(file, content) as new:
        try:
            now = _with_fixed_parts(then, new, folder, trials)
        except FixedPartError as error:
            run = shlex.join(["tuner", "run", str(file or "STUDY.yaml"), "--from", then.name])
            raise FixedPartError(
                f"cannot update {then.name}, because its figures would not hold: {error}. "
                f"Start a new study from what it learned: `{run}{' --name NEW_NAME' * (new.name == then.name)}`"
            ) from None
        now = _with_space(then.updated(folder=now.folder, model=now.model), now)
    notes = [f"the study keeps its name {then.name}, though the file says {new.name}"]
    return now, notes if new.name not in (None, then.name) else []


def _is_scored(trial: Trial) -> bool:
    by_a_step = any(each.scores and each.scores.figures for each in trial.measurements)
    return by_a_step or trial.last_verdict.figures.get(QUALITY.name) is not None


def _with_fixed_parts(then: StudyRecord, new: StudyDefinition, folder: Path, trials: Sequence[Trial]) -> StudyRecord:
    fixed_parts.same_device(then, new)
    then = then.updated(model=fixed_parts.same_model(then, new, folder))
    workload, traffic = fixed_parts.same_traffic(then, new, folder)
    windows = fixed_parts.same_quality(then, new, folder, is_scored=any(map(_is_scored, trials)))
    new = new.model_copy(update={"name": then.definition.name, "workload": workload})
    new = new.model_copy(update={"backend": fixed_parts.same_backend(then, new)})
    questions = fixed_parts.same_exam(then, new, folder, trials)
    folder = fixed_parts.same_folder(then, folder)
    return then.updated(
        definition=new, folder=str(folder), traffic=traffic, quality_windows=windows, questions=questions
    )


def _with_space(then: StudyRecord, now: StudyRecord) -> StudyRecord:
    old, new = then.definition, now.definition
    now = now.updated(other_models=named_models(new, backend_of(now), now.other_models))
    backend = backend_of(now)
    unchanged = [name for name, limit in old.limits if limit == getattr(new.limits, name)]
    check_limits(backend, new.limits, already_stated=unchanged)
    # The recommended space and the defaults may follow the memory limit, but are not to follow a new release.
    old_backend, stored = Problem.of(then).backend, {"space": then.space}
    is_recommended = old.space is None and new.space is None
    keeps_space = is_recommended and old_backend.recommended_space() == backend.recommended_space()
    given, space, baseline = space_and_baseline(new.model_copy(update=stored) if keeps_space else new, backend)
    _, _, old_baseline = space_and_baseline(old.model_copy(update=stored), old_backend)
    check_quality(backend, new, baseline)
    backend.check_toolchain(now.toolchain, space, baseline)
    limits, capacity = new.limits, backend.subject.device.memory_bytes
    if limits.memory != old.limits.memory:
        now = now.updated(memory_limit=min(limits.memory or capacity, capacity))
    if limits.leave_room_for_server != old.limits.leave_room_for_server:
        now = now.updated(serving_bytes=serving_bytes(new, backend))
    new = with_device_count(new, backend, [baseline, *configs_of_each_width(space)])
    if find_device(new.device).count < (count := find_device(old.device).count):  # a narrower space keeps its devices
        new = new.model_copy(update={"device": new.device.model_copy(update={"count": count})})
    return now.updated(
        definition=new,
        space=given,
        prose=now.prose or prose_for(backend, space, baseline),
        baseline=then.baseline if config_key(baseline) == config_key(old_baseline) else dict(baseline),
        stated_limits=sorted(limits.model_fields_set),
    )
