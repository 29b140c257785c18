"""Measures the best trials again. The best of many noisy readings is partly luck, and so is its gain.

The leaders race, and the first is compared with the baseline. If it then turns out slower than trials that it had
beaten, those race it. docs/measurement.md explains when each stage stops.
"""

import math
import statistics
from collections.abc import Callable, Sequence

from compile_backends.base.outcome import Outcome
from storage.records import Confirmation, Gain
from storage.trials import Purpose
from tuner.search.confirmation.comparison import Comparison, Result
from tuner.search.confirmation.rounds import NEGLIGIBLE, Entrant, Measure, Rounds, race
from tuner.study.disturbance import undisturbed
from tuner.study.judged import CONTENDER, JudgedTrial
from tuner.study.repeats import Repeats, passes_when_repeated
from tuner.workers.deadline import OutOfTimeError

_LEADERS = 3  # how many run the first race
_CANDIDATES = 5  # how many may fail before the study is left without a winner
_RIVALS = 4  # how many race a confirmed leader at a time


class Confirmer:
    def __init__(
        self,
        trials: Sequence[JudgedTrial],
        measure: Measure,
        rounds: int,
        baseline: int = 0,
        seconds_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._trials = list(trials)
        self._baseline = trials[baseline]
        self._least_rounds = rounds
        self._rounds = Rounds(trials, measure, seconds_left)
        self._repeats = self._rounds.repeats
        self._gains: dict[int | None, Gain | None] = {}  # over the baseline, by trial

    def confirm(self) -> Confirmation | None:
        """None if the time ran out before anything was shown, for or against any trial."""
        best = None
        try:
            candidates = self._candidates()
            best = self._first_to_pass(candidates)
            unraced = [trial for trial in candidates if trial is not self._baseline]
            while best and (rivals := self._rivals(best, unraced)):
                unraced = [trial for trial in unraced if trial.number not in {rival.number for rival in rivals}]
                best = self._race_again(best, rivals)
                best = best or self._first_to_pass(candidates)
        except OutOfTimeError:
            if not best or not self._survived_its_races(best):
                return self._cut_off()
        return self._confirmation(best)

    def _cut_off(self) -> Confirmation | None:
        """A trial that has failed must not come back as the unconfirmed best."""
        if all(run.outcome == Outcome.OK for run in self._repeats.runs):
            return None
        self._rounds.notes.append("the budget of time ran out before any config was confirmed")
        return self._confirmation(None).updated(is_cut_off=True)

    def _survived_its_races(self, best: Result) -> bool:
        return all(run.is_whole for run in self._repeats.of_trial(best.winner.number, Purpose.RACE))

    def go_on_from(self, confirmation: Confirmation, repeats: Repeats) -> None:
        self._repeats.runs.extend(repeats.runs)
        self._gains = {confirmation.challenger or confirmation.winner: confirmation.gain}

    def repeat(self, trial: JudgedTrial) -> list[JudgedTrial]:
        """The runs that confirm this trial, whether or not it beats the baseline. Empty if they do not bear it out."""
        if not self._was_compared(trial) and (result := self._compare(trial)):
            self._gains[trial.number] = result.gain
        runs = self._repeats.of_trial(trial.number)
        return runs if passes_when_repeated(runs) else []

    def with_winner(self, confirmation: Confirmation, number: int) -> Confirmation:
        """Adds the runs that were made since, and names this winner, which need not be the fastest."""
        if number == confirmation.winner:
            return confirmation.updated(runs=self._confirmation(None).runs)
        gain = None if number == self._baseline.number else self._gains.get(number)
        chosen = self._confirmation(Result(self._trials[number], gain))
        return chosen.updated(notes=list(dict.fromkeys([*confirmation.notes, *chosen.notes])))

    def _candidates(self) -> list[JudgedTrial]:
        """The trials in the order in which they are to be tried as the winner. A race decides among the leaders."""
        ranked = sorted((t for t in self._trials if t.outcome == Outcome.OK), key=undisturbed, reverse=True)
        best_clean = next((trial for trial in ranked if not trial.disturbed), ranked[0])
        leaders = [trial for trial in ranked[:_LEADERS] if undisturbed(trial) >= CONTENDER * undisturbed(best_clean)]
        return ranked if len(leaders) < 2 else race(self._rounds, leaders, in_full=False) + ranked[len(leaders) :]

    def _first_to_pass(self, candidates: Sequence[JudgedTrial]) -> Result | None:
        for trial in candidates[:_CANDIDATES]:
            if (trial is self._baseline or not self._was_compared(trial)) and (result := self._compare(trial)):
                return result
        return None

    def _rivals(self, best: Result, unraced: Sequence[JudgedTrial]) -> list[JudgedTrial]:
        """The trials that read faster than the best turned out to be."""
        bar = (1 + NEGLIGIBLE) * self._confirmed_speed(best)
        ahead = [trial for trial in unraced if not self._was_compared(trial) and self._latest_speed(trial) > bar]
        rivals = sorted(ahead, key=self._latest_speed, reverse=True)[:_RIVALS]
        runs = [best.winner, *rivals, *[best.winner] * 2 * self._least_rounds]  # a race, and a comparison after it
        return rivals if self._rounds.can_afford(list(map(Entrant, runs))) else []

    def _race_again(self, best: Result, rivals: Sequence[JudgedTrial]) -> Result | None:
        """Returns the best result after the race. None if the winner so far has failed in it."""
        leader = best.challenger or best.winner
        names = " and ".join(f"trial {rival.number}" for rival in rivals)
        note = f"trial {leader.number} was confirmed below the readings of {names}, which then raced it"
        self._rounds.notes.append(note)
        order = race(self._rounds, [leader, *rivals], in_full=True)
        if not self._survived_its_races(best):
            return None
        for trial in order:
            if trial is leader:
                break
            if self._latest_speed(trial) > self._confirmed_speed(best) and (result := self._compare(trial)):
                best = max(best, result, key=self._merit)
        return best

    def _compare(self, candidate: JudgedTrial) -> Result | None:
        return Comparison(self._rounds, candidate, self._baseline).run(self._least_rounds)

    def _was_compared(self, trial: JudgedTrial) -> bool:
        return bool(self._repeats.of_trial(trial.number))

    def _merit(self, result: Result) -> tuple[bool, float]:
        """A proven gain over the baseline counts first, and then the speed."""
        return result.winner is not self._baseline, self._confirmed_speed(result)

    def _confirmed_speed(self, result: Result) -> float:
        """The winner's median, or the challenger's if that is higher."""
        runs = [self._repeats.of_trial(trial.number) for trial in (result.winner, result.challenger) if trial]
        return max(statistics.median(run.objective or 0 for run in each) for each in runs)

    def _latest_speed(self, trial: JudgedTrial) -> float:
        """The median of its readings in races, or else the search's reading."""
        return statistics.median(map(undisturbed, self._repeats.of_trial(trial.number, Purpose.RACE) or [trial]))

    def _confirmation(self, best: Result | None) -> Confirmation:
        runs = self._repeats.of_trial(best.winner.number) if best else []
        return Confirmation(
            trials=len(self._trials),
            winner=best.winner.number if best else None,
            throughput=statistics.median(run.throughput for run in runs if run.throughput) if runs else None,
            gain=best.gain if best else None,
            gain_at_batch=best.gain_at_batch if best else None,
            challenger=best.challenger.number if best and best.challenger else None,
            notes=list(dict.fromkeys(self._rounds.notes)),
            runs=[(run.number, run.index) for run in self._repeats.runs],
        )
