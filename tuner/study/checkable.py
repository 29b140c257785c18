"""Refuses a study that asks for what its model or its backend cannot give, before anything is spent on it."""

from collections.abc import Collection

from compile_backends.base.interface import Backend, Planner
from compile_backends.shared.user_commands.template import Template
from search_spaces.errors import FieldError
from search_spaces.knobs import Config
from search_spaces.model.source import too_long
from search_spaces.study_file.definition import Limits, StudyDefinition
from tuner.study.quality.exams import OWN_PLACEHOLDERS


def why_context_is_too_long(planner: Planner, config: Config) -> str | None:
    needed, longest = planner.subject.workload.context, planner.longest_context(config)
    return too_long(needed, longest) if longest and needed > longest else None


def check_context(planner: Planner, *configs: Config) -> None:
    """It is enough that one of the configs takes the workload."""
    reasons = [why_context_is_too_long(planner, config) for config in configs]
    if all(reasons):
        raise FieldError(("workload",), str(reasons[0]))


def check_limits(planner: Planner, limits: Limits, already_stated: Collection[str] = ()) -> None:
    """A stored study goes on with the limits that it has `already_stated`."""
    subject, unmeasured = planner.subject, planner.unmeasured_limits()
    for name in sorted(limits.model_fields_set.difference(already_stated)):
        if getattr(limits, name) is None:
            continue
        if name in unmeasured:
            problem = f"the {planner.name} backend does not measure this on {subject.device.name}"
            raise FieldError(("limits", name), f"{problem}, so nothing could check the limit; remove it")
        if name == "attainment" and not subject.served:
            problem = "only a served study measures this; give the workload a `rate` or a `trace`, or remove the limit"
            raise FieldError(("limits", name), problem)


def check_quality(backend: Backend, definition: StudyDefinition, baseline: Config) -> None:
    quality, limits = definition.quality, definition.limits
    stated = {name for name in limits.model_fields_set if getattr(limits, name) is not None}
    if "score_drop" in stated and not quality.command:
        raise FieldError(("limits", "score_drop"), "limits the score of `quality.command`; give one, or remove this")
    if quality.command and not backend.serves:
        raise FieldError(("quality", "command"), f"needs a running server, and the {backend.name} backend has none")
    for path, is_given in {
        ("quality", "prompts"): quality.prompts,
        ("limits", "divergence"): "divergence" in stated,
    }.items():
        if is_given and not backend.answers:
            raise FieldError(path, f"needs replies to compare, and the {backend.name} backend gives none; remove it")
    Template(quality.command or ()).check(("quality", "command"), baseline, OWN_PLACEHOLDERS)
