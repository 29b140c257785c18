"""Runs a known config again to find out whether the machine is at fault: whether it has slowed, or is broken."""

from collections.abc import Sequence

from compile_backends.base.outcome import Blame, Failure, Outcome
from storage.home import CONFIRMATION_LOG
from storage.trials import Purpose
from tuner.measure.method import Repeat
from tuner.search.ledger import Ledger
from tuner.search.trial import Bench
from tuner.study.judged import JudgedTrial
from tuner.workers.dispatch import Job

# Catches slowdowns that no meter sees, such as heat or another virtual machine, by measuring a known config again.

_EVERY, _EVERY_WHILE_SLOW, _BEFORE_THE_END = 6, 2, 3  # timed trials between two checks
_NOTABLE = 0.25  # the share of its speed that the known config must lose, twice running


class DriftWatch:
    def __init__(self, bench: Bench, ledger: Ledger) -> None:
        self._bench = bench
        self._ledger = ledger
        self._known: JudgedTrial | None = None  # with its usual speed
        self._passed: list[int] = []  # the trials after which the known config had its usual speed
        self._unchecked: list[int] = []  # the trials that were timed since the last check

    def saw(self, trial: JudgedTrial) -> None:
        if trial.has_run and (trial.objective or trial.objective_bound) and trial.number not in self._unchecked:
            self._unchecked.append(trial.number)

    def is_due(self, *, at_end: bool = False) -> bool:
        every = _EVERY_WHILE_SLOW if self._bench.drift else _BEFORE_THE_END if at_end else _EVERY
        is_on = self._bench.problem.definition.confirmation.rounds and not self._bench.is_busy
        return (
            bool(is_on) and len(self._unchecked) >= every and self._bench.time.has_room_for_trial(self._ledger.trials)
        )

    def check(self) -> Job[int]:
        """Marks the trials that turn out to have been measured on a slowed machine, and returns how many."""
        trials = self._ledger.trials
        recent, self._unchecked = self._unchecked, []
        clean = (t for t in trials if t.outcome == Outcome.OK and not t.disturbed)
        # The quickest to measure, and not the best, whose first reading is likely to have been lucky.
        known = self._known = self._known or min(clean, key=lambda trial: trial.run_seconds or 0, default=None)
        if not known or not (ratio := (yield from self._speed_ratio(known))):
            return 0
        self._bench.drift = 1 - ratio if ratio < 1 - _NOTABLE else None
        if 1 / ratio < 1 - _NOTABLE:  # it is the earlier readings that were slow
            slowed, self._passed = [*self._passed, *recent], []
            self._known = known.updated(objective=(known.objective or 0) * ratio)
        elif self._bench.drift:
            slowed = [number for number in recent if number != known.number]
        else:
            slowed, self._passed = [], [*self._passed, *recent]
        slowed = [number for number in slowed if trials[number].has_run]
        for number in slowed:
            self._ledger.mark_slowed(number, round(1 - min(ratio, 1 / ratio), 3))
        return len(slowed)

    def _speed_ratio(self, known: JudgedTrial) -> Job[float | None]:
        """Its speed now over its usual speed. A notable change is measured twice, and the smaller change counts."""
        ratios: list[float] = []
        while len(ratios) < 2 and all(min(ratio, 1 / ratio) < 1 - _NOTABLE for ratio in ratios):
            label = f"checking for drift with trial {known.number}"
            repeat = Repeat(Purpose.DRIFT, seconds=self._bench.time.run_seconds(self._ledger.trials))
            measured = yield from self._bench.measure_again(known, label, repeat, CONFIRMATION_LOG)
            if measured.is_abandoned:
                return None
            run = self._ledger.add_repeat(known.number, measured)
            if not run.objective or not known.objective or run.disturbed:
                return None
            ratios.append(run.objective / known.objective)
        return max(ratios, key=lambda ratio: min(ratio, 1 / ratio))


# Decides what is to blame when a run finds its environment broken.

_SECOND_CHANCES = 2  # other configs that a resumed study tries, where none has run yet


def is_broken_for_all(
    bench: Bench, failure: Failure | None, trials: Sequence[JudgedTrial], *, is_resumed: bool
) -> Job[bool]:
    """One value of a knob can break the environment by itself, as by naming a library that is missing."""
    if not failure or failure.kind != Outcome.ENVIRONMENT:
        return False
    if failure.blame == Blame.MACHINE:
        return True
    if ran := [other for other in trials if other.has_run]:
        witness = min(ran, key=lambda other: (not other.objective, other.run_seconds or 0))
        label = f"checking that trial {witness.number} still runs"
        repeat = Repeat(Purpose.DRIFT, seconds=bench.time.run_seconds(trials))
        again = yield from bench.measure_again(witness, label, repeat, CONFIRMATION_LOG)
        return bool(again.failure and again.failure.kind == Outcome.ENVIRONMENT)
    if any(other.outcome == Outcome.COMPILED for other in trials):
        return False
    return not is_resumed or sum(other.outcome == Outcome.ENVIRONMENT for other in trials) >= _SECOND_CHANCES
