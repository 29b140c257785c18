"""Checks that a resumed study has the model, the device, the toolchain and the builds that it had."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from search_spaces.errors import InputError
from search_spaces.model.source import find_model
from storage.records import Change, StudyRecord, TrialRecord
from tuner.study.differences import differences
from tuner.study.problem import Problem
from tuner.study.quality.text import quality_windows
from tuner.study.setup import Part, Platform, Setup
from tuner.study.steps import build_knobs, build_steps


def with_model(record: StudyRecord, given: str | None) -> StudyRecord:
    """The record with its model as it is now. A Hub revision never changes, so it is not looked up again."""
    if not record.model or (record.model.revision and not given):
        return record
    try:
        model = find_model(given or record.model.location, Path.cwd())
    except InputError as error:
        raise error if given else InputError(f"{error}; if it has moved, --model says where it is") from None
    windows = record.quality_windows or quality_windows(record.definition.quality, model, Path(record.folder))
    return record.updated(model=model, quality_windows=windows)


def with_platform(
    then: StudyRecord, now: StudyRecord, platform: Platform, trials: Sequence[TrialRecord], *, force: bool
) -> StudyRecord:
    """The record on today's platform. Unless forced, it refuses a set-up that differs from the study's."""
    found, recorded = platform.toolchain.versions, then.toolchain.versions
    # The space and the baseline decide which libraries, programs and files are part of the toolchain.
    if (now.space, now.baseline) != (then.space, then.baseline):
        joining = {p: v for p, v in found.items() if p not in recorded and _keeps_builds(then, trials, {p: v})}
        recorded = {part: version for part, version in recorded.items() if part in found} | joining
    earlier = Setup.of(then.updated(toolchain=replace(then.toolchain, versions=recorded)))
    hardware = Part.TARGET if then.compile_only else Part.HARDWARE  # a build does not depend on the machine
    changes = list(map(str, differences(earlier, Setup.of(now, platform), Part.MODEL | hardware | Part.VERSIONS)))
    if not changes:  # a version that the study has never recorded would change its cache keys
        versions = {part: version for part, version in found.items() if part in recorded}
        return now.updated(toolchain=replace(platform.toolchain, versions=versions), machine=platform.machine)
    if not force:
        raise InputError(
            f"cannot go on with {then.name}: {'; '.join(changes)}. "
            f"Start a new study with `tuner run STUDY.yaml --from {then.name} --name NEW_NAME`, "
            "or give --force to mix its figures with new ones"
        )
    now = now.updated(toolchain=platform.toolchain, machine=platform.machine, confirmation=None)
    return now.updated(changes=[*now.changes, Change(trials=len(trials), what=changes)])


def with_its_builds(record: StudyRecord, trials: Sequence[TrialRecord], cache: Container[str]) -> StudyRecord:
    """The record with the cached builds that its trials have used, where this release would make others.

    An upgrade must not discard hours of compiling, nor confirm a winner with another build than its export holds.
    """
    problem, since = Problem.of(record.updated(kept_builds={})), max((c.trials for c in record.changes), default=0)
    built = {build_knobs(problem, trial.config): trial for trial in reversed(trials[since:]) if trial.artifacts}
    kept = {}
    for knobs, trial in built.items():
        used = {step: entry for step, entry in trial.artifacts.items() if entry in cache}
        if not problem.backend.why_illegal(trial.config) and set(used.values()) - set(
            build_steps(problem, trial.config)
        ):
            kept[knobs] = used
    return record.updated(kept_builds=kept)


def _keeps_builds(study: StudyRecord, trials: Sequence[TrialRecord], versions: dict[str, str]) -> bool:
    """Whether the study's builds stay in the cache if it records these versions too."""
    more = study.updated(toolchain=replace(study.toolchain, versions=study.toolchain.versions | versions))
    before, after = Problem.of(study), Problem.of(more)
    built = (trial.config for trial in trials if trial.artifacts)
    return all(build_steps(before, config).keys() == build_steps(after, config).keys() for config in built)
