"""What to change in a study whose dry run leaves no config to try."""

from search_spaces.knobs import as_text
from search_spaces.units import format_size
from tuner.planning.suggestions import Suggestion, suggest
from tuner.planning.what_if import WhatIf
from tuner.study.dry_run import DryRun
from tuner.study.problem import Problem

_MOST_SHOWN = 3


def advice_for(run: DryRun) -> list[str]:
    """Empty if the study has something to try."""
    if run.passed["left"]:
        return []
    advice = [f"loosen the rule `{rule}`" for rule, _ in run.broken_rules.most_common(_MOST_SHOWN)]
    advice += [f"change what is not legal: {reason}" for reason, _ in run.illegal.most_common(_MOST_SHOWN)]
    if not run.leanest:
        return advice
    problem = Problem.of(run.record)
    what_if = WhatIf(problem.backend, run.record.run_memory_limit)
    needed = format_size(what_if.verdict(run.leanest).estimate.peak.likely)
    untried = [each for each in suggest(what_if, run.leanest) if not _was_refused(each, problem)]
    changes = [_in_study_terms(each, problem) for each in untried[:_MOST_SHOWN]]
    larger = f"the smallest legal config needs {needed}; `tuner plan` shows the devices that hold this model"
    return [*changes, *advice, larger]


def _was_refused(suggestion: Suggestion, problem: Problem) -> bool:
    """The space has these values and the study has the devices, so a rule or the quality limit ruled them out."""
    is_in_space = all(value in problem.space.dimensions.get(name, ()) for name, value in suggestion.changes.items())
    return is_in_space and problem.devices_for(suggestion.verdict.config) <= problem.device.count


def _in_study_terms(suggestion: Suggestion, problem: Problem) -> str:
    values = ", ".join(f"{name}: {as_text(value)}" for name, value in suggestion.changes.items())
    needed, device = problem.devices_for(suggestion.verdict.config), problem.device
    more = f", with `device: {{name: {device.name}, count: {needed}}}`" if needed > device.count else ""
    return f"put `{values}` in the space{more}"
