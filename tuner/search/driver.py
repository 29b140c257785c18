"""Drives a stored study to its end, as its only writer."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from search_spaces.errors import TunerError
from storage.artifact_cache import ArtifactCache
from storage.database import Database
from storage.home import CONFIRMATION_LOG, Home
from storage.pruning import keep_within_limit, remember_winners
from storage.records import Confirmation, TrialRecord, now
from storage.stored_study import StoredStudy
from tuner.measure.method import Repeat
from tuner.search.confirmation import Confirmer
from tuner.search.loop import Observer, Search, Workers
from tuner.search.trial import Bench
from tuner.study.problem import Problem
from tuner.study.result import StudyResult, best_of
from tuner.study.screen import Screen
from tuner.workers.cluster.site import ClusterSite
from tuner.workers.cluster.survey import Survey
from tuner.workers.dispatch import Site
from tuner.workers.local_site import LocalSite


@dataclass(frozen=True)
class Driver:
    study: StoredStudy
    database: Database
    home: Home
    cluster: Survey | None = None
    may_compile: bool = True
    notes: Sequence[str] = ()  # sentences for the user on what an update has changed

    def drive(self, observer: Observer) -> None:
        study = self.study
        with study.lease, ExitStack() as on_exit:
            study.update(ending=None, failure=None)
            study.repair()
            problem = Problem.of(study.record)
            screen = Screen(problem, None if self.may_compile else ArtifactCache(self.home.cache))
            try:
                with Workers(self._site(problem, observer, on_exit), observer.activity) as workers:
                    search = Search(study, bench := Bench(problem, self.home), screen, workers, observer)
                    ending = search.run(self._tidy)
                    study.update(confirmation=self._confirm(bench, screen, workers))
                    if may_win := _cut_short_in_vain(StudyResult.as_stored(study)):
                        search.measure_in_full(may_win, self._tidy)
                        study.update(confirmation=self._confirm(bench, screen, workers))
                    if winner := StudyResult.of(study).best:
                        workers.keep(winner.artifacts.values())
                    workers.finish_keeping()
                    study.update(ending=ending)
            except TunerError as error:
                with suppress(TunerError):  # the first error is the one to tell
                    study.update(failure=str(error))
                raise
        remember_winners(self.home, self.database)

    def _tidy(self) -> None:
        keep_within_limit(self.home, self.database)

    def _site(self, problem: Problem, observer: Observer, on_exit: ExitStack) -> Site:
        if self.cluster:
            return ClusterSite(problem, self.cluster, observer.note)
        return LocalSite(problem, on_exit, observer.activity)

    def _confirm(self, bench: Bench, screen: Screen, workers: Workers) -> Confirmation | None:
        result, rounds = StudyResult.as_stored(self.study), bench.problem.definition.confirmation.rounds
        if result.confirmation or not rounds or not best_of(result.trials):
            return result.confirmation

        def measure(trial: TrialRecord, repeat: Repeat) -> TrialRecord:
            was_run = trial.outcome == Outcome.OK
            refusal = None if was_run else screen.refusal(trial.config)
            if reason := "; ".join(screen.broken_rules(trial.config)) or (refusal and refusal.reason):
                refused = TrialRecord(number=trial.number, config=trial.config, started_at=now(), ended_at=now())
                return refused.updated(outcome=Outcome.SCREENED, reason=reason)
            what = f"trial {trial.number}" if was_run else "the baseline at the winner's batch size"
            workers.submit(bench.measure_again(trial, f"confirming {what}", repeat, CONFIRMATION_LOG))
            run = workers.next_result()
            assert run is not None
            return run

        return Confirmer(result.trials, measure, rounds, result.record.baseline_trial).confirm()


def _cut_short_in_vain(result: StudyResult) -> list[TrialRecord]:
    """The trials that were stopped as far behind a leader, which confirmation then showed to be slower than that."""
    bar = result.best.objective or 0 if result.best else 0
    cut_short = [trial for trial in result.trials if trial.outcome == Outcome.CUT_SHORT]
    return [trial for trial in cut_short if (trial.objective_bound or 0) > bar] if result.confirmation else []
