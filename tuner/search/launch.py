"""Readies a study to be driven: a new one, or one from the database."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from compile_backends.interface import Backend, Toolchain
from search_spaces.errors import InputError
from search_spaces.machine import Machine
from search_spaces.model_source import ModelSource, find_model
from search_spaces.study_file.definition import StudyDefinition, parse_definition
from storage.artifact_cache import ArtifactCache
from storage.database import Database
from storage.home import Home
from storage.records import Change, StudyRecord, TrialRecord
from tuner.execution.cluster.connection import joined
from tuner.execution.cluster.survey import Survey
from tuner.proposal.stock_samplers import make_sampler
from tuner.proposal.takeover import with_origin
from tuner.search.driver import Driver
from tuner.study.new_study import define_study
from tuner.study.preflight import check_machine, check_model
from tuner.study.problem import Problem
from tuner.study.quality import quality_windows
from tuner.study.result import StudyResult
from tuner.study.screen import Screen
from tuner.study.setup import Setup

THIS_MACHINE = "local"


class Where:
    """Where a study's work is to be done. A cluster is joined only once the study is known to be sound."""

    def __init__(self, ray_address: str | None, on_exit: ExitStack) -> None:
        self.ray_address = None if ray_address == THIS_MACHINE else ray_address
        self.cluster: Survey | None = None
        self._on_exit = on_exit

    def setup(
        self, definition: StudyDefinition, backend: Backend, *, compile_only: bool, like: Setup | None = None
    ) -> Setup:
        if not self.ray_address:
            return Setup.here(backend)
        self.cluster = Survey(self._on_exit.enter_context(joined(self.ray_address)), definition, backend)
        return self.cluster.choose(compile_only=compile_only, like=like)

    def check(self, record: StudyRecord, home: Home) -> None:
        problem = Problem.of(record)
        _check_sampler(record.definition)
        if not self.cluster:
            check_machine(problem, ArtifactCache(home.cache))
        check_model(problem)


def defined(
    file: Path | None,
    overrides: Mapping[str, Any],
    *,
    storage: str | None,
    ray_address: str | None,
    screening: bool,
    from_study: str | None = None,
) -> StudyRecord:
    """Defines a study for a dry run, which stores nothing, and needs neither the devices nor the toolchain."""
    with ExitStack() as on_exit:
        where = Where(ray_address, on_exit)

        def setup(definition: StudyDefinition, backend: Backend) -> Setup:
            _check_sampler(definition)
            try:
                return where.setup(definition, backend, compile_only=True)
            except InputError as error:
                if where.ray_address or not backend.needs_model:  # then it is the study that is wrong
                    raise
                return Setup(Toolchain({}, "", [], missing=str(error)), Machine.here())

        database = Database(Home.find(), storage)
        source = _source(database, from_study)
        record = define_study(file, overrides, database, compile_only=False, screening=screening, find_setup=setup)
        return with_origin(record, source) if source else record


@contextmanager
def starting(
    file: Path | None,
    overrides: Mapping[str, Any],
    *,
    storage: str | None = None,
    ray_address: str | None = None,
    compile_only: bool = False,
    screening: bool = True,
    from_study: str | None = None,
) -> Iterator[Driver]:
    """A study that cannot work is refused before it takes its name."""
    home = Home.find()
    database = Database(home, storage)
    source = _source(database, from_study)
    with ExitStack() as on_exit:
        where = Where(ray_address, on_exit)
        record = define_study(
            file,
            overrides,
            database,
            compile_only=compile_only,
            screening=screening,
            find_setup=lambda definition, backend: where.setup(definition, backend, compile_only=compile_only),
        ).updated(ray_address=where.ray_address)
        where.check(record, home)
        record = with_origin(record, source) if source else record
        yield Driver(database.create(record), database, home, where.cluster)


@contextmanager
def resuming(
    name: str,
    budget: Mapping[str, Any],
    *,
    storage: str | None = None,
    ray_address: str | None = None,
    model: str | None = None,
    may_compile: bool = True,
    force: bool = False,
) -> Iterator[Driver]:
    """`budget` has the new totals, and `model` says where the model is now."""
    home = Home.find()
    database = Database(home, storage)
    study = database.open(name)
    with ExitStack() as on_exit:
        with study.lease:
            then, where = study.record, Where(ray_address or study.record.ray_address, on_exit)
            totals = parse_definition({"budget": then.definition.budget.model_dump() | dict(budget)}).budget
            now = with_model(then, model).updated(compile_only=then.compile_only and may_compile)
            problem = Problem.of(now)
            setup = where.setup(now.definition, problem.backend, compile_only=now.compile_only, like=Setup.of(then))
            # What has only been compiled depends on the toolchain, and not on the machine.
            earlier = Setup(then.toolchain, setup.machine if then.compile_only else then.machine)
            changes = _model_changes(then.model, now.model) + setup.changes_from(earlier, problem.device)
            if changes and not force:
                raise InputError(
                    f"cannot go on with {name}: {'; '.join(changes)}. "
                    "Start a new study, or give --force to mix its figures with new ones"
                )
            if not changes:  # a version that the study has never recorded would change its cache keys
                recorded = {part: v for part, v in setup.toolchain.versions.items() if part in then.toolchain.versions}
                setup = replace(setup, toolchain=replace(setup.toolchain, versions=recorded))
            now = now.updated(
                definition=now.definition.model_copy(update={"budget": totals}),
                toolchain=setup.toolchain,
                machine=setup.machine,
                ray_address=where.ray_address,
            )
            if changes:
                change = Change(trials=len(study.trials()), what=changes)
                now = now.updated(changes=[*now.changes, change], confirmation=None)
            where.check(now, home)
            if not may_compile:
                _check_something_is_built(now, study.trials(), home)
            study.update(**{field: value for field, value in now if value != getattr(then, field)})
        yield Driver(study, database, home, where.cluster, may_compile)


def _source(database: Database, name: str | None) -> StudyResult | None:
    return None if name is None else StudyResult.of(database.open(name))


def _check_sampler(definition: StudyDefinition) -> None:
    if not definition.sampler.is_frugal:
        make_sampler(definition.sampler, definition.seed)


def _check_something_is_built(record: StudyRecord, trials: Sequence[TrialRecord], home: Home) -> None:
    screen = Screen(Problem.of(record), only_from=ArtifactCache(home.cache))
    if not any(map(screen.is_built, [record.baseline, *(trial.config for trial in trials)])):
        raise InputError(f"nothing of {record.name} is built in {home.cache}: copy all of TUNER_HOME, or compile")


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


def _model_changes(then: ModelSource | None, now: ModelSource | None) -> list[str]:
    return [f"the model in {now.location} has changed"] if then and now and now.differs_from(then) else []
