"""The parts of a study that its figures depend on, and that an update therefore may not change.

Each function takes the stored study and the new definition, and raises FixedPartError if they differ in its part.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compile_backends.plugin import user_files
from compile_backends.registry import find_backend
from search_spaces.errors import InputError
from search_spaces.exam import Question
from search_spaces.model.source import ModelSource, find_model
from search_spaces.study_file.definition import BackendSection, StudyDefinition
from search_spaces.traffic import Traffic
from search_spaces.workload import Workload
from storage.records import StudyRecord
from storage.trials import Trial
from tuner.study.problem import Problem, make_planner, with_backend
from tuner.study.quality.questions import questions_for
from tuner.study.quality.text import quality_windows
from tuner.study.setup import Part, Setup, differences, was_and_is


class FixedPartError(InputError):
    """Names a field whose change would make the study's figures meaningless."""


def same_model(then: StudyRecord, new: StudyDefinition, folder: Path) -> ModelSource | None:
    """The study's model, which may have moved. A Hub id that is unchanged keeps its pinned revision."""
    is_same_name = new.model == then.definition.model
    if then.model and new.model:
        path = (folder / Path(new.model).expanduser()).resolve()
        if path == Path(then.model.location).resolve() or (is_same_name and not path.exists()):
            return then.model
        if path.exists() or new.model.partition("@")[0].partition(":")[0] == then.model.location:
            if not (found := find_model(new.model, folder)).differs_from(then.model):
                return found
            raise FixedPartError(f"model: {new.model} has other weights or another config than the study's model")
    elif is_same_name:
        return None
    raise FixedPartError(was_and_is("model", then.definition.model, new.model))


def same_device(then: StudyRecord, new: StudyDefinition) -> None:
    parts = Part.DEVICE | Part.DEVICE_COUNT if new.device.is_counted else Part.DEVICE
    _refuse_differences(then, parts, device=new.device)


def same_backend(then: StudyRecord, new: StudyDefinition) -> BackendSection:
    new = with_backend(new, new.backend.name or then.backend)
    if (kind := find_backend(str(new.backend.name))).name != then.backend:
        raise FixedPartError(was_and_is("backend", then.backend, kind.name))
    make_planner(new, Path(then.folder), then.model)  # reports a mistake in the options as such
    probed = Problem.of(then).backend.options_for(then.toolchain)
    old, now = (with_backend(each, kind.name).backend.model_copy(update=probed) for each in (then.definition, new))
    _refuse_differences(_with_sections(then, backend=old), Part.OPTIONS, backend=now)
    return now


def same_folder(then: StudyRecord, folder: Path) -> Path:
    """Where the backend's relative paths start. Builds are cached by folder, so it moves only if its files have."""
    old = Path(then.folder)
    backend = Problem.of(then.updated(folder=str(folder))).backend
    present = [name for name in backend.user_files() if user_files.path_of(folder, name).exists()]
    has_moved = not old.is_dir() or not all(user_files.path_of(old, name).exists() for name in present)
    changed = (
        backend.changed_files(then.toolchain)
        if has_moved
        else user_files.changed(folder, user_files.digests(old, present))
    )
    if changed:
        raise FixedPartError(f"backend: {changed[0]} in {folder} is not the file that the study ran in {old}")
    return folder if has_moved else old


def same_traffic(then: StudyRecord, new: StudyDefinition, folder: Path) -> tuple[Workload, Traffic | None]:
    """The rate is free to change, because it only decides how many replicas are needed."""
    old, now, traffic = then.definition.workload, new.workload, then.traffic
    if old.is_served != now.is_served and not find_backend(then.backend).always_served:
        served = "a rate or a trace" if old.is_served else "no rate and no trace"
        raise FixedPartError(f"workload: the study has {served}, and that decides how trials are measured")
    if traffic and new.seed != then.definition.seed:
        raise FixedPartError(f"{was_and_is('seed', then.definition.seed, new.seed)}, which draws other requests")
    if bool(old.trace) != bool(now.trace):
        raise FixedPartError(was_and_is("workload.trace", *(each.trace and each.trace.file for each in (old, now))))
    notes = None
    if traffic and old.trace and now.trace and (start := _folder_with(now.trace.file, old.trace.file, folder, then)):
        from tuner.traces.served import resolve_traffic  # slow to import

        context = Problem.of(then).backend.longest_context(then.baseline)
        trace, asked = now.trace, now
        drawn, now = resolve_traffic(asked, start, then.model, new.seed, context)
        if drawn.arrivals != traffic.arrivals and not (trace.send or any(each.body for each in traffic.arrivals)):
            # A study from before requests were sent as they were logged goes on sending text.
            as_text = asked.model_copy(update={"trace": trace.model_copy(update={"send": "text"})})
            drawn, now = resolve_traffic(as_text, start, then.model, new.seed, context)
            now = now.model_copy(update={"trace": trace})
        if now.context == old.context and (drawn.arrivals, now.requests) != (traffic.arrivals, old.requests):
            raise FixedPartError(f"workload.trace: {trace.file} has other requests than the study's trace had")
        notes = drawn.notes if now.rate != old.rate else None
        traffic = replace(traffic, trace_rate=drawn.trace_rate)
    elif old.trace and now.trace:  # the study has stored its sample, and needs the file no more
        for (key, was), (_, is_now) in zip(old.trace, now.trace, strict=True):
            if key != "file" and was != is_now:
                raise FixedPartError(was_and_is(f"workload.trace.{key}", was, is_now))
        rate = now.rate or _rate_of_lost_trace(old.trace.file, old.rate, traffic)
        now = old.model_copy(
            update={"rate": rate, "routing": now.routing, "max_context": now.max_context or old.max_context}
        )
    # A trace's requests have been compared above, unless another context has cut them otherwise.
    _refuse_differences(then, Part.CONTEXT if now.trace else Part.REQUESTS | Part.CONTEXT, workload=now)
    return now, traffic and replace(traffic, rate=now.rate, notes=traffic.notes if notes is None else notes)


def _rate_of_lost_trace(file: str, rate: float | None, traffic: Traffic | None) -> float | None:
    """Returns the trace's own rate. `rate` is the study's, which its file may have stated."""
    if traffic and traffic.trace_rate is not None:
        return traffic.trace_rate or None
    if rate:
        raise InputError(
            f"workload.rate: its default is the busiest minute of {file}, which is gone. Put the file back, or give"
            f" the rate; the study has {rate:g}/s"
        )
    return None


def same_quality(then: StudyRecord, new: StudyDefinition, folder: Path, *, is_scored: bool) -> list[list[int]]:
    """The windows that perplexity is measured on. Until a trial has been scored, the section is free to change."""
    old, now, windows = then.definition.quality, new.quality, then.quality_windows
    start = _folder_with(now.text, old.text, folder, then) if now.text else None
    if now.enabled and (start or (now.text, now.tokens, now.enabled) != (old.text, old.tokens, old.enabled)):
        windows = quality_windows(now, then.model, start or folder)
    if is_scored and now.reference_perplexity != old.reference_perplexity:
        field = "quality.reference_perplexity"
        raise FixedPartError(was_and_is(field, old.reference_perplexity, now.reference_perplexity))
    if is_scored and windows != then.quality_windows:
        _refuse_differences(then, Part.QUALITY, quality=now)
        raise FixedPartError(f"quality.text: {now.text} has another text than the study was scored on")
    return windows


def same_exam(then: StudyRecord, new: StudyDefinition, folder: Path, trials: Sequence[Trial]) -> tuple[Question, ...]:
    """The prompts that replies are compared on. They and the user's test may change until they have given a result."""
    old, now = then.definition.quality, new.quality
    exams = [each.exam for trial in trials for each in trial.measurements if each.exam]
    if now.command and now.command != old.command and any(exam.score is not None for exam in exams):
        raise FixedPartError("quality.command is not the test that the study's scores came from")
    start = _folder_with(now.prompts, old.prompts, folder, then) if now.prompts else None
    is_asked_for = now.enabled != old.enabled or new.limits.divergence != then.definition.limits.divergence
    if not now.enabled or not (start or now.prompts != old.prompts or (is_asked_for and not then.questions)):
        return then.questions
    questions = questions_for(new, Problem.of(then).backend, start or folder)
    if questions != then.questions and any(exam.has_answers for exam in exams):
        raise FixedPartError("quality.prompts has other prompts than the study's replies were compared on")
    return questions


def _folder_with(name: str, stored_name: str | None, folder: Path, then: StudyRecord) -> Path | None:
    """Where a file's relative path starts. None if it is the file that the study has read, and is gone."""
    found = (start for start in (folder, Path(then.folder)) if user_files.path_of(start, name).exists())
    return next(found, None if name == stored_name else folder)


def _refuse_differences(then: StudyRecord, parts: Part, **sections: object) -> None:
    if found := differences(Setup.of(then), Setup.of(_with_sections(then, **sections)), parts):
        raise FixedPartError(str(found[0]))


def _with_sections(study: StudyRecord, **sections: object) -> StudyRecord:
    return study.updated(definition=study.definition.model_copy(update=sections))
