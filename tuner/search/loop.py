"""The search loop: propose, screen, compile, run, judge, record, learn."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Protocol

from compile_backends.base.outcome import Outcome
from search_spaces.errors import TunerError
from search_spaces.memory.estimate import Estimate
from search_spaces.metrics import PEAK
from storage.artifact_cache import ArtifactCache
from storage.connection import DatabaseError
from storage.home import CONFIRMATION_LOG
from storage.stored_study import StoredStudy
from storage.trials import Measurement, Purpose, Refusal, now
from tuner.measure.method import Repeat
from tuner.search.agenda import Agenda
from tuner.search.ledger import Ledger
from tuner.search.machine_checks import DriftWatch, is_broken_for_all
from tuner.search.proposal.proposer import Proposer
from tuner.search.time_budget import usual_trial_seconds
from tuner.search.trial import Bench
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.learning import calibration, observation_log, observe
from tuner.study.problem import Problem
from tuner.study.screen import Screen
from tuner.workers.deadline import OutOfTimeError
from tuner.workers.dispatch import Dispatcher, Job

Ended = tuple[int, Measurement]  # a trial's number, and what became of it
Workers = Dispatcher[Ended | None]  # a job that only checks for drift gives None


class Observer(Protocol):
    def activity(self, text: str) -> None: ...

    def note(self, text: str) -> None: ...

    def trial_ended(self, trial: JudgedTrial) -> None: ...

    def time_left(self, seconds: float) -> None:
        """Takes a forecast of the time until the study ends."""


class Search:
    def __init__(self, study: StoredStudy, bench: Bench, screen: Screen, workers: Workers, observer: Observer) -> None:
        self._bench = bench
        self.time = bench.time
        self._screen = screen
        self._workers = workers
        self._observer = observer
        self._problem = bench.problem
        self.ledger = _up_to_date(study, bench.problem)
        self._trials = trials = self.ledger.trials
        bench.facts = self.ledger.facts
        built = [t.config for t in trials if screen.only_from and t.build.artifacts and screen.is_built(t.config)]
        self._proposer = Proposer(self._problem, screen, ArtifactCache(bench.home.cache), among=built)
        self._agenda = Agenda(study, self.ledger, bench, screen, self._proposer)
        self._drift = DriftWatch(bench, self.ledger)
        self._observations = observation_log(self._problem.backend, study.engine)
        self._is_resumed = any(trial.outcome == Outcome.ENVIRONMENT for trial in trials)
        self._fatal: set[int] = set()  # the trials that found the environment broken for every config
        self._screen.learn(trials)
        self._calibrate()

    def _loop(self, after_each: Callable[[], object]) -> str:
        workers = self._workers
        while True:
            while workers.has_room and not self._drift.is_due() and (trial := self._agenda.next_trial()):  # propose
                workers.submit(self._try(trial), self.time.left_for_trial(self._trials))
            if self._drift.is_due(at_end=workers.is_idle):
                workers.submit(self._check_for_drift(), self.time.left_for_trial(self._trials))
            if workers.is_idle:
                return self._agenda.spent_budget() or self._proposer.why_none_is_left
            if ended := workers.next_result():
                for trial in self.ledger.end(*ended):  # record, judge
                    self._announce(trial)
                    self._learn(trial)
                after_each()
                self._tell_time_left()

    def _try(self, trial: JudgedTrial) -> Job[Ended]:
        estimate = self._screen.estimate(trial.config)
        predicted = estimate.peak.likely if estimate else None
        if refusal := self._screen.refusal(trial.config):  # screen
            refused = self._bench.begin(Purpose.SEARCH, predicted_bytes=predicted, refusal=refusal)
            if trial.number == self._problem.record.baseline_trial and self._is_worth_asking(refusal, estimate):
                refused = yield from self._bench.examine(trial, refused)
            return trial.number, refused.updated(ended_at=now())
        measured = yield from self._bench.measure(trial, self._trials, predicted_bytes=predicted)  # compile, run
        if (yield from is_broken_for_all(self._bench, measured.failure, self._trials, is_resumed=self._is_resumed)):
            self._fatal.add(trial.number)
        return trial.number, measured

    def _is_worth_asking(self, refusal: Refusal, estimate: Estimate | None) -> bool:
        """Whether only the limit on memory rules the baseline out, and smaller configs will need a reference."""
        fits = estimate and estimate.peak.high < self._problem.device.memory_bytes
        if not fits or refusal.constraints.keys() != {PEAK.limit} or self._screen.only_from:
            return False
        return not self._screen.refusal(self._screen.smallest_config())

    def _announce(self, trial: JudgedTrial) -> None:
        self._observer.trial_ended(trial)
        if trial.number in self._fatal:
            raise TunerError(f"trial {trial.number} found the environment broken: {trial.reason}")
        if trial.outcome == Outcome.COMPILED or trial is best_of(self._trials):
            self._workers.keep(trial.build.artifacts.values())

    def _tell_time_left(self) -> None:
        if each := usual_trial_seconds(self._trials) / self._workers.capacity:
            self._observer.time_left(
                self.time.expected_seconds(self._agenda.trials_left(), each, best_of(self._trials))
            )

    def _learn(self, trial: JudgedTrial) -> None:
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
                        self.ledger.end(*ended)
            raise
        if self._trials and all(trial.outcome == Outcome.ENVIRONMENT for trial in self._trials):
            raise TunerError(f"trial {self._trials[-1].number} found the environment broken: {self._trials[-1].reason}")
        return ending

    def measure_in_full(self, trials: Iterable[JudgedTrial], after_each: Callable[[], object]) -> None:
        self._bench.cuts_short = False
        self._agenda.redo(trials)
        self.run(after_each)

    def measure_again(self, trial: JudgedTrial, repeat: Repeat) -> JudgedTrial:
        """One run for a confirmation or a replay. The search has ended, so the workers are idle.

        Raises OutOfTimeError.
        """
        is_new = bool(trial.measurement.changes)
        refusal = self._screen.refusal(trial.config) if is_new else None
        if reason := "; ".join(self._screen.broken_rules(trial.config)) or (refusal and refusal.reason):
            refused = self._bench.begin(
                repeat.purpose, changes=trial.measurement.changes, refusal=Refusal(reason=reason)
            )
            return self.ledger.add_repeat(trial.number, refused.updated(ended_at=now()))
        what = "the baseline at the winner's batch size" if is_new else f"trial {trial.number}"
        label = f"replaying the hardest stretch on {what}" if repeat.turns else f"confirming {what}"

        def job() -> Job[Ended]:
            measured = yield from self._bench.measure_again(trial, label, repeat, CONFIRMATION_LOG)
            return trial.number, measured

        self._workers.submit(job(), self.time.left)
        ended = self._workers.next_result()
        assert ended, "no check for drift is under way"
        if ended[1].is_abandoned:
            raise OutOfTimeError
        return self.ledger.add_repeat(*ended)

    def _check_for_drift(self) -> Job[None]:
        if slowed := (yield from self._drift.check()):
            self._observer.note(f"the machine's speed has drifted: {slowed} readings are set aside as disturbed")

    def _calibrate(self) -> None:
        seen = self._observations.read(self._problem.toolchain.versions)
        self._screen.calibrate(calibration(self._problem.backend, seen))


def _up_to_date(study: StoredStudy, problem: Problem) -> Ledger:
    """Replaces the study's last verdicts by today's."""
    ledger = Ledger(problem, study.trials(), study.save_trial)
    if ledger.has_new_outcomes:
        study.update(confirmation=None)
    ledger.save_verdicts()
    if study.record.keeps_last_verdicts:
        study.update(keeps_last_verdicts=False)
    return ledger
