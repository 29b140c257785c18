"""Chooses the backend for a study that names none: the device's own, or else the first that can run the model."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from compile_backends.interface import Backend, Planner
from compile_backends.registry import backend_names, find_backend
from search_spaces.errors import InputError
from search_spaces.model_source import ModelSource
from search_spaces.study_file.definition import StudyDefinition
from tuner.study.problem import make_planner, with_backend

OWN_ENGINE = "`tuner init --backend server` starts a study of any other engine that serves the OpenAI API"


def candidates(definition: StudyDefinition, folder: Path, model: ModelSource | None) -> Iterator[Planner]:
    """Yields the backend that the definition names. Without one, yields all that run on the device, its own first."""
    yield (first := make_planner(definition, folder, model))
    if not definition.backend.name and first.needs_model:
        yield from _others(definition, first)


def choose_backend(
    definition: StudyDefinition, folder: Path, model: ModelSource | None
) -> tuple[StudyDefinition, str | None]:
    """Returns the definition with its backend named, and a sentence for the user if that is not the device's own."""
    first = make_planner(definition, folder, model)
    if not (reasons := model_objections(first)):
        return with_backend(definition, first.name), None
    able = (other for other in _others(definition, first) if not model_objections(other))
    if definition.backend.name or not (other := next(able, None)):
        raise InputError(f"{refusal(first, reasons)}. {way_out(definition, first)}")
    return with_backend(definition, other.name), switch_note(other, refusal(first, reasons))


def way_out(definition: StudyDefinition, refusing: Planner) -> str:
    """Tells the user what can run a model that this backend cannot."""
    sentences = []
    for other in _others(definition, refusing):
        if not (reasons := model_objections(other)):
            return f"The {other.name} backend can run this model: give --backend {other.name}"
        sentences.append(f"The {other.name} backend cannot run it either: {'; '.join(reasons)}")
    return ". ".join([*sentences, OWN_ENGINE])


def model_objections(planner: Planner) -> list[str]:
    """The reasons why no config of this backend can run the model."""
    try:
        if not (reasons := planner.why_model_is_unsupported()) and planner.needs_model:
            planner.knobs()  # some backends need the model's shape for their knobs
    except InputError as error:
        return [str(error)]
    return reasons


def refusal(planner: Planner, reasons: Sequence[str], what: str | None = None) -> str:
    model = planner.subject.model
    what = what or (model.short_name if model else "this study")
    return f"the {planner.name} backend cannot run {what}: {'; '.join(reasons)}"


def switch_note(chosen: Planner, why: str) -> str:
    return f"Using the {chosen.name} backend, because {why}."


def _others(definition: StudyDefinition, first: Planner) -> Iterator[Planner]:
    subject = first.subject
    names = sorted(backend_names(), key=lambda name: name != subject.device.backend)  # the device's own first
    for name in names if subject.model else ():
        # Skips a plugin that is broken, and a backend that does not take this device or these options.
        with contextlib.suppress(ImportError, InputError):
            kind = find_backend(name)
            if kind.name != first.name and kind.needs_model and issubclass(kind, Backend):
                yield make_planner(with_backend(definition, name), subject.folder, subject.model)
