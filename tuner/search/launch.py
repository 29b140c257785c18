"""Readies a study to be driven: a new one, or one from the database."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from compile_backends.base.interface import Backend, Toolchain
from search_spaces.errors import FieldError, InputError
from search_spaces.machine import Machine
from search_spaces.study_file.definition import StudyDefinition, parse_definition
from storage.artifact_cache import ArtifactCache
from storage.database import Database
from storage.home import Home
from storage.records import StudyRecord
from storage.stored_study import StoredStudy
from tuner.search.continuity import with_its_builds, with_model, with_platform
from tuner.search.driver import Driver
from tuner.search.proposal.optuna_study import make_sampler
from tuner.search.proposal.warm_start import with_warm_start
from tuner.study.judged import JudgedTrial
from tuner.study.new_study import define_study
from tuner.study.preflight import check_formats_can_be_scored, check_machine, check_model
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.screen import Screen
from tuner.study.setup import Platform
from tuner.study.update.apply import apply_update
from tuner.study.update.redefinition import redefine
from tuner.workers.cluster.connection import advise, joined, lasting
from tuner.workers.cluster.survey import Survey

THIS_MACHINE = "local"


class Where:
    """Where a study's work is to be done. A cluster is joined only once the study is known to be sound."""

    def __init__(self, ray_address: str | None, on_exit: ExitStack) -> None:
        self.ray_address = None if ray_address == THIS_MACHINE else ray_address
        self.cluster: Survey | None = None
        self._on_exit = on_exit

    def platform(
        self, definition: StudyDefinition, backend: Backend, *, compile_only: bool, like: Platform | None = None
    ) -> Platform:
        if not self.ray_address:
            return Platform.here(backend)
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

        def platform(definition: StudyDefinition, backend: Backend) -> Platform:
            _check_sampler(definition)
            try:
                return where.platform(definition, backend, compile_only=True)
            except InputError as error:
                is_study_wrong = isinstance(error, FieldError) or not backend.needs_model
                if where.ray_address or is_study_wrong:
                    raise
                return Platform(Toolchain({}, "", [], missing=str(error)), Machine.here())

        database = Database(Home.find(), storage)
        source = _source(database, from_study)
        record = define_study(
            file,
            overrides,
            database,
            compile_only=False,
            screening=screening,
            find_platform=platform,
            earlier=source.record if source else None,
        )
        return with_warm_start(record, source) if source else record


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
    launched = time.monotonic()
    home = Home.find()
    database = Database(home, storage)
    source = _source(database, from_study)
    with ExitStack() as on_exit:
        where = Where(ray_address, on_exit)
        advise(ray_address, home)
        record = define_study(
            lasting(file, home),
            overrides,
            database,
            compile_only=compile_only,
            screening=screening,
            find_platform=lambda definition, backend: where.platform(definition, backend, compile_only=compile_only),
            earlier=source.record if source else None,
        ).updated(ray_address=where.ray_address)
        where.check(record, home)
        check_formats_can_be_scored(Problem.of(record))
        record = with_warm_start(record, source) if source else record
        yield Driver(database.create(record), database, home, where.cluster, launched=launched)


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
    update: Path | Mapping[str, Any] | None = None,
) -> Iterator[Driver]:
    """`budget` has the new totals, `model` says where the model is now, and `update` is a study file or its content."""
    home = Home.find()
    database = Database(home, storage)
    study = database.open(name)
    then = study.record
    advise(ray_address or then.ray_address, home)
    update = lasting(update if isinstance(update, Path) else None, home) or update
    now, notes = _as_asked(study, budget, model, update)  # before the lease, so that a refusal changes nothing
    with ExitStack() as on_exit:
        with study.lease:
            study.reload()
            if study.record != then:  # another driver wrote to it before we had the lease
                then, (now, notes) = study.record, _as_asked(study, budget, model, update)
            where = Where(ray_address or then.ray_address, on_exit)
            now = now.updated(compile_only=then.compile_only and may_compile, ray_address=where.ray_address)
            backend, trials = Problem.of(now).backend, list(map(JudgedTrial.as_last_judged, study.trials()))
            platform = where.platform(now.definition, backend, compile_only=now.compile_only, like=Platform.of(then))
            now = with_platform(then, now, platform, trials, force=force)
            now = with_its_builds(now, trials, ArtifactCache(home.cache))
            where.check(now, home)
            if not may_compile:
                _check_something_is_built(now, trials, home)
            if update is None:
                study.update(**{field: value for field, value in now if value != getattr(then, field)})
            else:
                notes += apply_update(study, now)
        yield Driver(study, database, home, where.cluster, may_compile, notes)


def _as_asked(
    study: StoredStudy, budget: Mapping[str, Any], model: str | None, update: Path | Mapping[str, Any] | None
) -> tuple[StudyRecord, list[str]]:
    """The study's record with what the user has changed, and sentences for the user."""
    record, notes = with_model(study.record, model) if model else study.record, list[str]()
    if update is not None:
        record, notes = redefine(record, study.trials(), update)
    totals = parse_definition({"budget": record.definition.budget.model_dump() | dict(budget)}).budget
    record = record.updated(definition=record.definition.model_copy(update={"budget": totals}))
    return record if model else with_model(record, None), notes


def _source(database: Database, name: str | None) -> StudyResult | None:
    return None if name is None else StudyResult.of(database.open(name))


def _check_sampler(definition: StudyDefinition) -> None:
    if not definition.sampler.is_frugal:
        make_sampler(definition.sampler, definition.seed)


def _check_something_is_built(record: StudyRecord, trials: Sequence[JudgedTrial], home: Home) -> None:
    screen = Screen(Problem.of(record), only_from=ArtifactCache(home.cache))
    if not any(map(screen.is_built, [record.baseline, *(trial.config for trial in trials)])):
        raise InputError(f"nothing of {record.name} is built in {home.cache}: copy all of TUNER_HOME, or compile")
