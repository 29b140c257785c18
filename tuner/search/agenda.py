"""Which trial comes next: one that must be done again, or else a new proposal, while the budget lasts."""

import math
from collections.abc import Iterable

from compile_backends.base.outcome import Outcome
from storage.records import TrialRecord
from storage.stored_study import StoredStudy
from storage.trial_rows import UNFINISHED
from tuner.search.proposal.proposer import Proposer
from tuner.search.trial import Bench
from tuner.study.judge import CONTENDER
from tuner.study.result import best_of
from tuner.study.screen import Screen


class Agenda:
    def __init__(
        self, study: StoredStudy, trials: list[TrialRecord], bench: Bench, screen: Screen, proposer: Proposer
    ) -> None:
        """`trials` is the search's own list, which this adds to."""
        self._study, self._trials, self._bench, self._screen, self._proposer = study, trials, bench, screen, proposer
        to_redo = set(UNFINISHED) - ({Outcome.COMPILED} if study.record.compile_only else set())
        self._unfinished = [t for t in trials if t.outcome in to_redo and screen.is_built(t.config)]
        self._redone: set[int] = set()

    def next_trial(self) -> TrialRecord | None:
        if earlier := self._unfinished.pop(0) if self._unfinished else self._disturbed_trial() or self._due_trial():
            return self._start_again(earlier)
        if self._trials and self.spent_budget():
            return None
        config = self._proposer.propose(self._trials) if self._trials else self._study.record.baseline
        if config is None or not self._screen.is_built(config):
            return None
        self._trials.append(self._study.add_trial(config, self._bench.problem.space))
        return self._trials[-1]

    def redo(self, trials: Iterable[TrialRecord]) -> None:
        self._unfinished += trials

    def spent_budget(self) -> str | None:
        limit = self._study.record.definition.budget.trial_limit
        if limit and sum(trial.spends_budget for trial in self._trials) >= limit:
            return "the budget of trials is spent"
        return "the budget of time is spent" if self._is_out_of_time() else None

    def _is_out_of_time(self) -> bool:
        seconds = self._study.record.definition.budget.time
        return bool(seconds and self._study.lease.spent_seconds >= seconds)

    def _disturbed_trial(self) -> TrialRecord | None:
        """Each is measured once more, when the machine has recovered. One that was cut short does not wait for that."""
        has_recovered = not self._bench.is_busy and not self._bench.drift
        disturbed = (t for t in self._trials if t.disturbed and t.number not in self._redone)
        due = (t for t in disturbed if has_recovered or t.outcome == Outcome.CUT_SHORT)
        if self._is_out_of_time() or not (trial := next((t for t in due if self._screen.is_built(t.config)), None)):
            return None
        if has_recovered:  # on a slowed machine nothing is cut short, so that repeat happens only once too
            self._redone.add(trial.number)
        return trial

    def _due_trial(self) -> TrialRecord | None:
        """The most promising trial that an update has left without a result, or has made a contender again."""
        record, best = self._study.record, best_of(self._trials)
        if not record.updates or (best and self._is_out_of_time()):
            return None
        bar, has_budget = CONTENDER * (best.objective or 0) if best else 0, not self.spent_budget()

        def is_due(trial: TrialRecord) -> bool:
            if trial.set_aside != "due" and (trial.outcome != Outcome.CUT_SHORT or trial.number in self._redone):
                return False
            is_baseline = trial.number == record.baseline_trial and trial.set_aside
            may_win = is_baseline or (trial.objective_bound or math.inf) >= bar
            is_paid_for = trial.spends_budget or trial.shelved
            return bool(may_win and (is_paid_for or has_budget) and self._screen.is_built(trial.config))

        def promise(trial: TrialRecord) -> tuple[bool, float]:
            earlier = (reading.trial.objective or 0 for reading in trial.shelved)
            return trial.number == record.baseline_trial, trial.objective_bound or max(earlier, default=0)

        trial = max(filter(is_due, self._trials), key=promise, default=None)
        if trial and trial.outcome == Outcome.CUT_SHORT:
            self._redone.add(trial.number)
        return trial

    def _start_again(self, earlier: TrialRecord) -> TrialRecord:
        if self._study.record.confirmation:  # the new result may change the winner
            self._study.update(confirmation=None)
        trial = TrialRecord(**earlier.model_dump(include={"number", "config", "artifacts", "compile_seconds"}))
        self._trials[trial.number] = trial = trial.updated(
            repeats=earlier.repeats + earlier.disturbed, shelved=earlier.shelved
        )
        self._study.save_trial(trial)
        return trial
