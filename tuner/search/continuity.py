"""Checks that a resumed study has the model, the device, the toolchain and the builds that it had."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from search_spaces.errors import InputError
from search_spaces.model.source import find_model
from storage.records import Change, StudyRecord
from tuner.study.judged import JudgedTrial
from tuner.study.other_models import changed_models
from tuner.study.problem import Problem, build_knobs, build_steps
from tuner.study.quality.text import quality_windows
from tuner.study.setup import Part, Platform, Setup, differences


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
    then: StudyRecord, now: StudyRecord, platform: Platform, trials: Sequence[JudgedTrial], *, force: bool
) -> StudyRecord:
    """The record on today's platform. Unless forced, it refuses a set-up that differs from the study's."""
    recorded = then.toolchain.versions
    # The space and the baseline decide which libraries, programs and files are part of the toolchain.
    if (now.space, now.baseline) != (then.space, then.baseline):
        recorded = {part: version for part, version in recorded.items() if part in platform.toolchain.versions}
    earlier = Setup.of(then.updated(toolchain=replace(then.toolchain, versions=recorded)))
    hardware = Part.TARGET if then.compile_only else Part.HARDWARE  # a build does not depend on the machine
    changes = list(map(str, differences(earlier, Setup.of(now, platform), Part.MODEL | hardware | Part.VERSIONS)))
    if changed := list(changed_models(now)):
        changes += [f"the model in {name} has changed" for name in changed]
        if force:
            now = now.updated(other_models=now.other_models | {n: find_model(n, Path(now.folder)) for n in changed})
    now = now.updated(toolchain=platform.toolchain, machine=platform.machine)
    if not changes:
        return now
    if not force:
        raise InputError(
            f"cannot go on with {then.name}: {'; '.join(changes)}. "
            f"Start a new study with `tuner run STUDY.yaml --from {then.name} --name NEW_NAME`, "
            "or give --force to mix its figures with new ones"
        )
    return now.updated(confirmation=None, changes=[*now.changes, Change(trials=len(trials), what=changes)])


def with_its_builds(record: StudyRecord, trials: Sequence[JudgedTrial], cache: Container[str]) -> StudyRecord:
    """The record with the cached builds that its trials have used, where this release would make others.

    An upgrade must not discard hours of compiling, nor confirm a winner with another build than its export holds.
    """
    problem, since = Problem.of(record.updated(kept_builds={})), max((c.trials for c in record.changes), default=0)
    built = {build_knobs(problem, trial.config): trial for trial in reversed(trials[since:]) if trial.build.artifacts}
    kept = {}
    for knobs, trial in built.items():
        used = {step: entry for step, entry in trial.build.artifacts.items() if entry in cache}
        if not problem.backend.why_illegal(trial.config) and set(used.values()) - set(
            build_steps(problem, trial.config)
        ):
            kept[knobs] = used
    return record.updated(kept_builds=kept)
