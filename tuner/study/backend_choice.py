"""Chooses the backend for a study that names none: the device's own, or else the first that can run the model."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from compile_backends.base.interface import Backend, Planner
from compile_backends.registry import backend_names, find_backend
from search_spaces.devices import find_device
from search_spaces.errors import FieldError, InputError
from search_spaces.knobs import is_flag
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import StudyDefinition
from search_spaces.study_file.space_parser import parse_config, parse_space
from storage.records import StudyRecord
from tuner.study.problem import make_planner, with_backend

OWN_ENGINE = "`tuner init --backend server` starts a study of any other engine that serves the OpenAI API"


def candidates(definition: StudyDefinition, folder: Path, model: ModelSource | None) -> Iterator[Planner]:
    """Yields the backend that the definition names. Without one, yields all that run on the device, its own first."""
    first = make_planner(definition, folder, model)
    others = _others(definition, first) if not definition.backend.name and first.needs_model else iter(())
    yield next(others, first) if _refuses_gguf(first) else first
    yield from others


def _refuses_gguf(planner: Planner) -> bool:
    return planner.needs_model and planner.model.gguf is not None and not planner.loads_gguf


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


def with_earlier_backend(definition: StudyDefinition, earlier: StudyRecord) -> StudyDefinition:
    """A study that starts from another on the same accelerator, and names no backend, keeps that study's."""
    device = find_device(definition.device)
    is_same_accelerator = not device.is_cpu and device.name == find_device(earlier.definition.device).name
    if definition.backend.name or definition.device.backend or not is_same_accelerator:
        return definition
    if earlier.backend not in backend_names() or not find_backend(earlier.backend).needs_model:
        return definition
    return with_backend(definition, earlier.backend)


@contextlib.contextmanager
def pointing_to_other_backends(asked: StudyDefinition, chosen: Planner) -> Iterator[None]:
    """If a study names no backend and the chosen one refuses it, the error says which `backend:` line would do."""
    if asked.backend.name:
        yield
        return
    try:
        _refuse_foreign_flags(asked, chosen)
        yield
    except InputError as error:
        if not (names := [other.name for other in _others(asked, chosen) if _takes(other, asked)]):
            raise
        lines = " or ".join(f"`backend: {name}`" for name in names)
        advice = f"The study names no backend, so it gets {chosen.name}. If it is meant for another, add {lines}"
        if isinstance(error, FieldError):
            raise FieldError(error.path, f"{error.problem}\n{advice}") from error
        raise InputError(f"{error}\n{advice}") from error


def _refuse_foreign_flags(definition: StudyDefinition, planner: Planner) -> None:
    """Any flag may be given, so only its spelling shows that it is for another backend."""
    flags = _flags(definition, planner)
    for other in _others(definition, planner) if flags else ():
        for flag, section in flags.items():
            if flag.startswith(other.flag_prefixes) and not flag.startswith(planner.flag_prefixes):
                raise FieldError((section,), f"{flag} is a flag of the {other.name} backend")


def _flags(definition: StudyDefinition, planner: Planner) -> dict[str, str]:
    """The study's flags, each with its section. Raises FieldError unless the backend has the knobs and values."""
    space = parse_space(planner.knobs(), definition.space or {}, definition.rules)
    baseline = parse_config(space, definition.baseline, "baseline")
    return {name: "space" if name in space.dimensions else "baseline" for name in baseline if is_flag(name)}


def _takes(planner: Planner, definition: StudyDefinition) -> bool:
    try:
        _refuse_foreign_flags(definition, planner)
    except InputError:
        return False
    return not model_objections(planner)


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
    if _refuses_gguf(planner):
        return ["it does not load GGUF files"]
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
            takes_format = kind.needs_model and kind.loads_gguf == bool(subject.model and subject.model.gguf)
            if kind.name != first.name and takes_format and issubclass(kind, Backend):
                yield make_planner(with_backend(definition, name), subject.folder, subject.model)
