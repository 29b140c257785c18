"""Catches slowdowns that no meter sees, such as heat or another virtual machine, by measuring a known config again."""

from collections.abc import Callable, Sequence

from compile_backends.base.outcome import Outcome
from storage.home import CONFIRMATION_LOG
from storage.records import TrialRecord
from tuner.measure.method import Repeat
from tuner.search.trial import Bench
from tuner.workers.dispatch import Job

_EVERY, _EVERY_WHILE_SLOW, _BEFORE_THE_END = 6, 2, 3  # timed trials between two checks
_NOTABLE = 0.25  # the share of its speed that the known config must lose, twice running


class DriftWatch:
    def __init__(self, bench: Bench, on_check: Callable[[TrialRecord], None]) -> None:
        self._bench, self._on_check = bench, on_check
        self._known: TrialRecord | None = None  # with its usual speed
        self._passed: list[int] = []  # the trials after which the known config had its usual speed
        self._unchecked: list[int] = []  # the trials that were timed since the last check

    def saw(self, trial: TrialRecord) -> None:
        if trial.has_run and (trial.objective or trial.objective_bound) and trial.number not in self._unchecked:
            self._unchecked.append(trial.number)

    def is_due(self, *, at_end: bool = False) -> bool:
        every = _EVERY_WHILE_SLOW if self._bench.drift else _BEFORE_THE_END if at_end else _EVERY
        is_on = self._bench.problem.definition.confirmation.rounds and not self._bench.is_busy
        return bool(is_on) and len(self._unchecked) >= every

    def check(self, trials: Sequence[TrialRecord]) -> Job[list[TrialRecord]]:
        """Returns the trials that turn out to have been measured on a slowed machine, marked so."""
        recent, self._unchecked = self._unchecked, []
        clean = (t for t in trials if t.outcome == Outcome.OK and not t.disturbed)
        # The quickest to measure, and not the best, whose first reading is likely to have been lucky.
        known = self._known = self._known or min(clean, key=lambda trial: trial.run_seconds or 0, default=None)
        if not known or not (ratio := (yield from self._speed_ratio(known))):
            return []
        self._bench.drift = 1 - ratio if ratio < 1 - _NOTABLE else None
        if 1 / ratio < 1 - _NOTABLE:  # it is the earlier readings that were slow
            slowed, self._passed = [*self._passed, *recent], []
            self._known = known.updated(objective=(known.objective or 0) * ratio)
        elif self._bench.drift:
            slowed = [number for number in recent if number != known.number]
        else:
            slowed, self._passed = [], [*self._passed, *recent]
        drift = round(1 - min(ratio, 1 / ratio), 3)
        return [trials[n].updated(drift=drift, disturbed=True) for n in slowed if trials[n].has_run]

    def _speed_ratio(self, known: TrialRecord) -> Job[float | None]:
        """Its speed now over its usual speed. A notable change is measured twice, and the smaller change counts."""
        ratios: list[float] = []
        while len(ratios) < 2 and all(min(ratio, 1 / ratio) < 1 - _NOTABLE for ratio in ratios):
            label = f"checking for drift with trial {known.number}"
            self._on_check(run := (yield from self._bench.measure_again(known, label, Repeat(), CONFIRMATION_LOG)))
            if not run.objective or not known.objective or run.disturbed:
                return None
            ratios.append(run.objective / known.objective)
        return max(ratios, key=lambda ratio: min(ratio, 1 / ratio))
