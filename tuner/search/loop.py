"""The search loop: propose, screen, compile, run, judge, record, learn."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Protocol

from compile_backends.base.outcome import Outcome
from search_spaces.errors import TunerError
from storage.artifact_cache import ArtifactCache
from storage.connection import DatabaseError
from storage.records import TrialRecord, now
from storage.stored_study import StoredStudy
from tuner.search.agenda import Agenda
from tuner.search.drift import DriftWatch
from tuner.search.environment import is_broken_for_all
from tuner.search.proposal.proposer import Proposer
from tuner.search.trial import Bench, Trial
from tuner.study.learning import calibration, observation_log, observe
from tuner.study.quality.gate import Gate
from tuner.study.result import best_of
from tuner.study.screen import Screen
from tuner.workers.dispatch import Dispatcher, Job

Workers = Dispatcher[TrialRecord | None]  # a job that only checks for drift gives None


class Observer(Protocol):
    def activity(self, text: str) -> None: ...

    def note(self, text: str) -> None: ...

    def trial_ended(self, trial: TrialRecord) -> None: ...


class Search:
    def __init__(self, study: StoredStudy, bench: Bench, screen: Screen, workers: Workers, observer: Observer) -> None:
        self._study, self._bench, self._screen, self._workers, self._observer = study, bench, screen, workers, observer
        self._problem, self._trials = bench.problem, study.trials()
        self._gate = Gate(self._problem)
        self._judge_stored_trials()
        built = [t.config for t in self._trials if screen.only_from and t.artifacts and screen.is_built(t.config)]
        self._proposer = Proposer(self._problem, screen, ArtifactCache(bench.home.cache), among=built)
        self._agenda = Agenda(study, self._trials, bench, screen, self._proposer)
        self._drift = DriftWatch(bench, lambda run: study.update(drift_checks=[*study.record.drift_checks, run]))
        self._observations = observation_log(self._problem.backend, study.engine)
        self._is_resumed = any(trial.outcome == Outcome.ENVIRONMENT for trial in self._trials)
        self._fatal: set[int] = set()  # the trials that found the environment broken for every config
        self._screen.learn(self._trials)
        self._calibrate()

    def _judge_stored_trials(self) -> None:
        """A kill may have come between a reference and the verdicts that waited for it; or the rules are newer."""
        for trial in self._gate.changed(self._trials):
            if trial.outcome != self._trials[trial.number].outcome:
                self._study.update(confirmation=None)
                self._study.save_trial(trial)
                self._trials[trial.number] = trial

    def _loop(self, after_each: Callable[[], object]) -> str:
        workers = self._workers
        while True:
            while workers.has_room and not self._drift.is_due() and (trial := self._agenda.next_trial()):  # propose
                workers.submit(self._try(trial))
            if self._drift.is_due(at_end=workers.is_idle):
                workers.submit(self._check_for_drift())
            if workers.is_idle:
                return self._agenda.spent_budget() or "no untried config is left that could fit"
            if ended := workers.next_result():
                for trial in list(self._gate.after(ended, self._trials)):
                    self._record(trial)
                    self._learn(trial)
                after_each()

    def _try(self, trial: TrialRecord) -> Job[TrialRecord]:
        estimate = self._screen.estimate(trial.config)
        trial = trial.updated(predicted_bytes=estimate.peak.likely if estimate else None)
        if refusal := self._screen.refusal(trial.config):  # screen
            verdict = {"outcome": Outcome.SCREENED, "reason": refusal.reason, "constraints": refusal.constraints}
            return trial.updated(**verdict, started_at=now(), ended_at=now())
        trial = yield from Trial(self._bench, trial, self._trials, f"trial {trial.number}").run()  # compile, run, judge
        if trial.outcome == Outcome.ENVIRONMENT and (
            yield from is_broken_for_all(self._bench, trial, self._trials, is_resumed=self._is_resumed)
        ):
            self._fatal.add(trial.number)
        return trial

    def _record(self, trial: TrialRecord) -> None:
        self._study.save_trial(trial)
        self._trials[trial.number] = trial
        self._observer.trial_ended(trial)
        if trial.number in self._fatal:
            raise TunerError(f"trial {trial.number} found the environment broken: {trial.reason}")
        if trial.outcome == Outcome.COMPILED or trial is best_of(self._trials):
            self._workers.keep(trial.artifacts.values())

    def _learn(self, trial: TrialRecord) -> None:
        if observation := observe(self._problem.backend, trial):
            self._observations.add(self._problem.toolchain.versions, observation)
            self._calibrate()
        self._screen.learn([trial])
        self._drift.saw(trial)
        self._proposer.learn(self._trials)

    def run(self, after_each: Callable[[], object]) -> str:
        """Returns why the search ended."""
        try:
            ending = self._loop(after_each)
        except DatabaseError:
            while not self._workers.is_idle:  # what is under way has been paid for, and the journal keeps it
                with contextlib.suppress(DatabaseError):
                    if ended := self._workers.next_result():
                        self._study.save_trial(ended)
            raise
        if self._trials and all(trial.outcome == Outcome.ENVIRONMENT for trial in self._trials):
            raise TunerError(f"trial {self._trials[-1].number} found the environment broken: {self._trials[-1].reason}")
        return ending

    def measure_in_full(self, trials: Iterable[TrialRecord], after_each: Callable[[], object]) -> None:
        self._bench.cuts_short = False
        self._agenda.redo(trials)
        self.run(after_each)

    def _check_for_drift(self) -> Job[None]:
        if slowed := (yield from self._drift.check(self._trials)):
            self._observer.note(f"the machine's speed has drifted: {len(slowed)} readings are set aside as disturbed")
        for trial in slowed:
            self._study.save_trial(trial)
            self._trials[trial.number] = trial

    def _calibrate(self) -> None:
        seen = self._observations.read(self._problem.toolchain.versions)
        self._screen.calibrate(calibration(self._problem.backend, seen))
