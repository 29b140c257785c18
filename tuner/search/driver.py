"""Drives a stored study to its end, as its only writer."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from compile_backends.base.outcome import Outcome
from search_spaces.errors import TunerError
from storage.artifact_cache import ArtifactCache
from storage.database import Database
from storage.home import Home
from storage.pruning import keep_within_limit, remember_winners
from storage.records import Confirmation
from storage.stored_study import StoredStudy
from tuner.search.confirmation import Confirmer
from tuner.search.fleet_choice import FleetChoice
from tuner.search.forecast import expected_seconds
from tuner.search.loop import Observer, Search, Workers
from tuner.search.time_budget import TimeBudget
from tuner.search.trial import Bench
from tuner.study.demand import demand_of, recorded_requests
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.problem import Problem
from tuner.study.result import StudyResult
from tuner.study.screen import Screen
from tuner.workers.cluster.site import ClusterSite
from tuner.workers.cluster.survey import Survey
from tuner.workers.dispatch import WorkSite
from tuner.workers.local_site import LocalSite


@dataclass(frozen=True)
class Driver:
    study: StoredStudy
    database: Database
    home: Home
    cluster: Survey | None = None
    may_compile: bool = True
    notes: Sequence[str] = ()  # sentences for the user on what an update has changed
    launched: float = field(default_factory=time.monotonic)  # the time since then counts as spent

    def drive(self, observer: Observer) -> None:
        study = self.study
        with study.lease, ExitStack() as on_exit:
            study.lease.count_from(self.launched)
            study.update(ending=None, failure=None)
            study.repair()
            problem = Problem.of(study.record)
            screen = Screen(problem, None if self.may_compile else ArtifactCache(self.home.cache))
            # The trace is copied now, since it may be gone by the time that it is needed.
            requests = len(recorded_requests(problem, self.home) or ()) if problem.definition.workload.trace else 0
            budget = TimeBudget(problem, lambda: study.lease.spent_seconds, requests)
            if (expected := (expected_seconds(problem) or 0) - study.lease.spent_seconds) > 0:
                observer.time_left(expected)
            try:
                with Workers(self._site(problem, observer, on_exit), observer.activity) as workers:
                    search = Search(study, Bench(problem, self.home, budget), screen, workers, observer)
                    ending = search.run(self._tidy)
                    observer.time_left(budget.expected_seconds(0, 0, best_of(search.ledger.trials)))
                    study.update(confirmation=self._confirm(search))
                    if may_win := _cut_short_in_vain(StudyResult.as_stored(study)):
                        search.measure_in_full(may_win, self._tidy)
                        study.update(confirmation=self._confirm(search))
                    self._size_fleet(problem, search, observer)
                    if winner := StudyResult.of(study).best:
                        workers.keep(winner.build.artifacts.values())
                    workers.finish_keeping()
                    study.update(ending=ending)
            except TunerError as error:
                with suppress(TunerError):  # the first error is the one to tell
                    study.update(failure=str(error))
                raise
        remember_winners(self.home, self.database)

    def _tidy(self) -> None:
        keep_within_limit(self.home, self.database)

    def _site(self, problem: Problem, observer: Observer, on_exit: ExitStack) -> WorkSite:
        if self.cluster:
            return ClusterSite(problem, self.cluster, observer.note)
        return LocalSite(problem, on_exit, observer.activity)

    def _confirm(self, search: Search) -> Confirmation | None:
        record, trials = self.study.record, search.ledger.trials
        rounds = record.definition.confirmation.rounds
        stored, best = self.study.confirmation(), best_of(trials)
        if (stored and not stored.is_cut_off) or not rounds or not best:
            return stored
        seconds_left = search.time.for_confirmation(best)
        return Confirmer(trials, search.measure_again, rounds, record.baseline_trial, seconds_left).confirm() or stored

    def _size_fleet(self, problem: Problem, search: Search, observer: Observer) -> None:
        result = StudyResult.as_stored(self.study)
        if not problem.definition.workload.is_served or result.is_sized:
            return
        self.study.update(sized_fleet=None)
        if result.best and (demand := demand_of(problem, self.home)):
            observer.time_left(min(search.time.replay_with_start(result.best), search.time.left))
            sized, confirmation = FleetChoice(problem, demand, search, observer).run(result)
            self.study.update(sized_fleet=sized, confirmation=confirmation)


def _cut_short_in_vain(result: StudyResult) -> list[JudgedTrial]:
    """The trials that were stopped as too slow, although no winner has turned out to be faster."""
    bar = result.best.objective or 0 if result.best else 0
    cut_short = [trial for trial in result.trials if trial.outcome == Outcome.CUT_SHORT]
    return [trial for trial in cut_short if (trial.objective_bound or 0) > bar]
