"""Measures a study's winner again with today's toolchain. It writes nothing to the study."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from compile_backends.base.outcome import Blame, Outcome
from search_spaces.errors import InputError, TunerError
from search_spaces.metrics import QUALITY
from search_spaces.units import format_size, parse_percentage
from storage.database import Database
from storage.home import CHECK_LOG, Home
from storage.pruning import keep_within_limit
from storage.records import StudyRecord
from storage.settings import interference_limit
from storage.trials import Measurement, Purpose
from tuner.measure.method import Repeat
from tuner.search.check.regression import Check, examine, stored_runs
from tuner.search.continuity import with_model
from tuner.search.launch import Where
from tuner.search.loop import Observer
from tuner.search.time_budget import TimeBudget
from tuner.search.trial import Bench
from tuner.study.comparability import short_version
from tuner.study.judged import JudgedTrial, with_medians
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.setup import Part, Platform, Setup, differences
from tuner.study.sharing import Sharing
from tuner.study.verdict import Judge
from tuner.workers.cluster.site import ClusterSite
from tuner.workers.dispatch import Dispatcher, WorkSite
from tuner.workers.local_site import LocalSite

_SIMILAR_MEMORY = 0.9  # a host with less than this share of the study's RAM is to blame if it runs out


def check(
    name: str,
    observer: Observer,
    *,
    tolerance: str,
    model: str | None = None,
    ray_address: str | None = None,
    storage: str | None = None,
) -> Check:
    """Raises InputError if the study cannot be checked here, and TunerError if the check itself fails."""
    allowed, home = _parse_tolerance(tolerance), Home.find()
    interference_limit()  # a bad setting is refused before anything is built
    database = Database(home, storage)
    result = StudyResult.as_stored(database.open(name))
    if not (best := result.best):
        raise InputError(f"{name} has no winner to check; `tuner show {name}` says why")
    stored = stored_runs(result)
    winner = with_medians(best, stored.runs)  # as measured in the way that today's readings are, so without replays
    with ExitStack() as on_exit:
        where = Where(ray_address or result.record.ray_address, on_exit)
        problem = _as_of_today(result.record, best, where, model)
        where.check(problem.record, home)
        with suppress(OSError):
            home.log(problem.record.id, CHECK_LOG).unlink()
        site: WorkSite = (
            ClusterSite(problem, where.cluster, observer.note)
            if where.cluster
            else LocalSite(problem, on_exit, observer.activity)
        )
        with Dispatcher[Measurement](site, observer.activity) as workers:
            bench = Bench(problem, home, TimeBudget.unlimited(problem))
            runner = _WinnerRunner(result, winner, bench, workers, observer)
            assessment = examine(runner.measure, stored, allowed)
    keep_within_limit(home, database)
    changes = _changes(result.record, problem.record)
    done = Check(result.record, winner, result.is_confirmed(best), allowed, changes, assessment)
    return Sharing(result.record).shown(done)


class _WinnerRunner:
    """Builds, scores and runs the winner as a trial is, and holds it to the study's references for quality."""

    def __init__(
        self, result: StudyResult, best: JudgedTrial, bench: Bench, workers: Dispatcher[Measurement], observer: Observer
    ) -> None:
        self._result, self._best, self._bench, self._workers, self._observer = result, best, bench, workers, observer
        bench.facts = self._facts = list(result.facts)  # with today's readings, which are not stored
        # A served run uses the method that gave the stored figure: it confirms this capacity, or else it searches.
        self._capacity = best.capacity if result.is_confirmed(best) else None

    def measure(self, turn: int) -> JudgedTrial:
        run = self._run(turn, Repeat(Purpose.CHECK, turn if self._capacity else 0, self._capacity))
        if self._capacity and run.is_whole and not run.capacity and not run.disturbed:
            # A confirmation that starts far above the capacity may run out of time before any load holds.
            run = self._run(turn, Repeat(Purpose.CHECK, turn))
            self._capacity = run.capacity
        self._observer.trial_ended(run)
        return run

    def _run(self, turn: int, repeat: Repeat) -> JudgedTrial:
        problem, facts, number = self._bench.problem, self._facts, self._best.number
        self._workers.submit(self._bench.measure_again(self._best, f"reading {turn}", repeat, CHECK_LOG))
        trial = facts[number] = facts[number].with_measurement(self._workers.next_result())
        judge = Judge(problem, facts, also_needed=self._best.constraints.keys() & {QUALITY.name})
        run = JudgedTrial.of(trial, judge.of_measurement(trial, len(trial.measurements) - 1))
        _refuse_if_not_the_configs_fault(run, self._result.record, problem.record)
        return run


def _parse_tolerance(text: str) -> float:
    try:
        tolerance = parse_percentage(text)
    except ValueError as error:
        raise InputError(f"the tolerance {error}") from error
    if tolerance >= 1:
        raise InputError(f"the tolerance is the share of its speed that the winner may lose, so {text} is too large")
    return tolerance


def _as_of_today(then: StudyRecord, best: JudgedTrial, where: Where, model: str | None) -> Problem:
    """The study with the toolchain, the scripts and the model as they are now, on the same kind of hardware."""
    problem = Problem.of(now := with_model(then, model).updated(kept_builds={}))
    if not problem.backend.needs_model and not Path(then.folder).is_dir():
        raise InputError(f"cannot check {then.name}: its commands run in {then.folder}, which does not exist")
    any_versions = Platform(replace(then.toolchain, versions={}), then.machine)
    platform = where.platform(now.definition, problem.backend, compile_only=False, like=any_versions)
    if platform.toolchain.missing:
        raise InputError(f"cannot check {then.name}: {platform.toolchain.missing}")
    others = list(map(str, differences(Setup.of(then), Setup.of(now, platform), Part.HARDWARE)))
    if (found := len(platform.toolchain.devices)) < (needed := problem.devices_for(best.config)):
        others.append(f"the winner needs {needed} devices, and there are {found}")
    if others:
        raise InputError(f"cannot check {then.name} on other hardware than it was measured on: {'; '.join(others)}")
    backend = now.definition.backend.model_copy(update=problem.backend.options_for(platform.toolchain))
    definition = now.definition.model_copy(update={"backend": backend})
    return Problem.of(now.updated(definition=definition, toolchain=platform.toolchain, machine=platform.machine))


def _refuse_if_not_the_configs_fault(run: JudgedTrial, then: StudyRecord, now: StudyRecord) -> None:
    memory = now.machine.memory_bytes
    if run.blame == Blame.WORKER:
        raise TunerError(f"cannot check {then.name}: {run.reason}")
    if run.blame:
        raise InputError(f"cannot check {then.name} here: {'; '.join(filter(None, [run.reason, run.advice]))}")
    if run.outcome == Outcome.HOST_OOM and memory < _SIMILAR_MEMORY * then.machine.memory_bytes:
        has, had = format_size(memory), format_size(then.machine.memory_bytes)
        raise InputError(f"cannot check {then.name} here: its {has} of RAM ran out, and the study had {had}")


def _changes(then: StudyRecord, now: StudyRecord) -> dict[str, tuple[str, str | None]]:
    changes: dict[str, tuple[str, str | None]] = {}
    for change in differences(Setup.of(then), Setup.of(now), Part.MODEL | Part.SCRIPTS | Part.VERSIONS):
        if change.part is Part.MODEL:
            was, is_now = (f"{m.location}@{m.revision or m.fingerprint[:16]}" for m in (change.was, change.now))
            changes["the model"] = (was, is_now if is_now != was else "the same weights with another config.json")
        else:
            changes[change.field] = (short_version(change.was), change.now and short_version(change.now))
    return changes
