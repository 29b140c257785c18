"""Which trial comes next: one that must be done again, or else a new proposal, while the budget lasts."""

import math
from collections.abc import Iterable

from compile_backends.base.outcome import Outcome
from search_spaces.metrics import OBJECTIVE
from storage.stored_study import StoredStudy
from storage.trial_rows import UNFINISHED
from storage.trials import Measurement
from tuner.search.ledger import Ledger
from tuner.search.proposal.proposer import Proposer
from tuner.search.time_budget import COUNTLESS
from tuner.search.trial import Bench
from tuner.study.judged import CONTENDER, JudgedTrial, best_of
from tuner.study.limits import speeds
from tuner.study.screen import Screen


class Agenda:
    def __init__(self, study: StoredStudy, ledger: Ledger, bench: Bench, screen: Screen, proposer: Proposer) -> None:
        self._study = study
        self._ledger = ledger
        self._trials = ledger.trials
        self._bench = bench
        self._screen = screen
        self._proposer = proposer
        to_redo = set(UNFINISHED) - ({Outcome.COMPILED} if study.record.compile_only else set())
        self._unfinished = [t for t in self._trials if t.outcome in to_redo and screen.is_built(t.config)]
        self._redone: set[int] = set()

    def next_trial(self) -> JudgedTrial | None:
        if self._trials and self._is_out_of_time():
            return None
        if earlier := self._unfinished.pop(0) if self._unfinished else self._disturbed_trial() or self._due_trial():
            return self._start_again(earlier)
        if self._trials and self.spent_budget():
            return None
        config = self._proposer.propose(self._trials) if self._trials else self._study.record.baseline
        if config is None or not self._screen.is_built(config):
            return None
        return self._ledger.add(self._study.add_trial(config, self._bench.problem.space))

    def redo(self, trials: Iterable[JudgedTrial]) -> None:
        self._unfinished += trials

    def spent_budget(self) -> str | None:
        limit = self._study.record.definition.budget.trial_limit
        if limit and sum(trial.spends_budget for trial in self._trials) >= limit:
            return "the budget of trials is spent"
        return "the budget of time is spent" if self._is_out_of_time() else None

    def trials_left(self) -> int:
        """The most that are still to end."""
        limit = self._study.record.definition.budget.trial_limit or math.inf
        ended = [trial for trial in self._trials if trial.outcome != Outcome.RUNNING]
        untried = self._bench.problem.space.size + 1 - len(ended)  # the baseline may lie outside the space
        return int(max(min(limit - sum(trial.spends_budget for trial in ended), untried, COUNTLESS), 0))

    def _is_out_of_time(self) -> bool:
        return not self._bench.time.has_room_for_trial(self._trials)

    def _disturbed_trial(self) -> JudgedTrial | None:
        """Each is measured once more, when the machine has recovered. One that was cut short does not wait for that."""
        has_recovered = not self._bench.is_busy and not self._bench.drift
        disturbed = (t for t in self._trials if t.disturbed and t.number not in self._redone)
        due = (t for t in disturbed if has_recovered or t.outcome == Outcome.CUT_SHORT)
        if not (trial := next((t for t in due if self._screen.is_built(t.config)), None)):
            return None
        if has_recovered:  # on a slowed machine nothing is cut short, so that repeat happens only once too
            self._redone.add(trial.number)
        return trial

    def _due_trial(self) -> JudgedTrial | None:
        """The most promising trial that is without a result, or that an update has made a contender again."""
        record, best = self._study.record, best_of(self._trials)
        bar, has_budget = CONTENDER * (best.objective or 0) if best else 0, not self.spent_budget()

        def results(trial: JudgedTrial) -> list[Measurement]:
            return [each for each in self._ledger.facts[trial.number].measurements if each.is_result]

        def is_due(trial: JudgedTrial) -> bool:
            may_catch_up = record.updates and trial.outcome == Outcome.CUT_SHORT and trial.number not in self._redone
            if trial.set_aside != "due" and not may_catch_up:
                return False
            is_baseline = trial.number == record.baseline_trial and trial.set_aside
            may_win = is_baseline or (trial.objective_bound or math.inf) >= bar
            is_paid_for = trial.spends_budget or results(trial)
            return bool(may_win and (is_paid_for or has_budget) and self._screen.is_built(trial.config))

        def promise(trial: JudgedTrial) -> tuple[bool, float]:
            earlier = (speeds(each.run).get(OBJECTIVE.name, 0) for each in results(trial))
            return trial.number == record.baseline_trial, trial.objective_bound or max(earlier, default=0)

        trial = max(filter(is_due, self._trials), key=promise, default=None)
        if trial and trial.outcome == Outcome.CUT_SHORT:
            self._redone.add(trial.number)
        return trial

    def _start_again(self, earlier: JudgedTrial) -> JudgedTrial:
        if self._study.record.confirmation:  # the new result may change the winner
            self._study.update(confirmation=None)
        return self._ledger.begin(earlier.number)
