"""Shares `budget.time` among a study's stages, so that it ends in time, and with a confirmed answer if it can."""

import math
import statistics
from collections.abc import Callable, Sequence

from tuner.fleet.demand import WINDOW_SECONDS
from tuner.study.judged import JudgedTrial, best_of
from tuner.study.problem import Problem

# Shares of the budget:
_RUN = 1 / 12  # the most for the timed part of a served trial
_REPLAY = 0.1
_USUAL_RESERVE = 0.45  # for all that follows the search
_LARGEST_RESERVE = 0.6  # if even a short confirmation needs more than the usual
_EARLY_RESERVE = 0.25  # the most that is kept before a few configs have run
_REPEATS = 0.1  # the most for repeating one disturbed run
_WRAP_UP = 0.01  # for stopping Ray, and writing the result

_WRAP_UP_SECONDS = 3  # on top of that share
_SIMULATION_SECONDS = 3  # for the simulation of a fleet, which cannot be stopped
_SECONDS_PER_REQUEST = 2e-5  # of a trace, on top of that
LEAST_RUN_SECONDS = 10  # for the timed part of a served run
COUNTLESS = 10**6  # trials. A space may have more combinations than a float can hold
_LEAST_OF_A_TRIAL = 0.7  # a trial is begun if this share of the usual time is left
_LONGER_TO_CONFIRM = 2  # the timed part of a served run that confirms, against that of a trial
_RACE_RUNS = 3
_FEWEST_TRIALS = 3
_LIGHT_LOAD = 0.25  # of the capacity. A replica with less to do is replayed only briefly
_BRIEF_REPLAY_SECONDS = 60
FEWEST_ROUNDS = 2  # that give an interval


class TimeBudget:
    """Without `budget.time`, what is left is infinite, and only the forecasts matter."""

    def __init__(self, problem: Problem, spent_seconds: Callable[[], float], trace_requests: int = 0) -> None:
        self._problem = problem
        self._spent_seconds = spent_seconds
        self._total = problem.definition.budget.time or math.inf
        simulation = _SIMULATION_SECONDS + _SECONDS_PER_REQUEST * trace_requests
        wrap_up = _WRAP_UP_SECONDS + simulation * problem.definition.workload.is_served
        self._wrap_up = min(wrap_up, self._total / 4)

    @staticmethod
    def unlimited(problem: Problem) -> "TimeBudget":
        """For work that no budget covers, such as a check."""
        return TimeBudget(problem, lambda: -math.inf)

    @property
    def left(self) -> float:
        return max((1 - _WRAP_UP) * self._total - self._wrap_up - self._spent_seconds(), 0)

    def has_room_for_trial(self, trials: Sequence[JudgedTrial]) -> bool:
        return self.left - self._reserve(self._to_confirm(trials)) > _LEAST_OF_A_TRIAL * usual_trial_seconds(trials)

    def left_for_trial(self, trials: Sequence[JudgedTrial]) -> float:
        """A trial that is late may take all but the shortest confirmation, since stopping it would waste it."""
        return max(self.left - self._shortest_confirmation(self._to_confirm(trials)), 0)

    def for_confirmation(self, best: JudgedTrial) -> Callable[[], float]:
        """Tells the seconds that are left of a confirmation that begins now. The replay gives way to a short one."""
        kept = min(self.replay_with_start(best), max(self.left - self._short_confirmation(best), 0))
        return lambda: max(self.left - kept, 0)

    def run_seconds(self, trials: Sequence[JudgedTrial]) -> float:
        """For the timed part of a served trial. A server that was slow to start is worth measuring for as long."""
        start = min((trial.start_seconds for trial in trials if trial.has_run), default=0)
        return max(_RUN * self._total, start, LEAST_RUN_SECONDS) if self.left < math.inf else math.inf

    def can_repeat(self, seconds: float) -> bool:
        return self.left == math.inf or seconds < min(_REPEATS * self._total, self.left / 4)

    def replay_seconds(self, capacity: float | None) -> float:
        """The length of a replay on a server with this capacity. It is 0 if the study has none."""
        problem, traffic = self._problem, self._problem.record.traffic
        if not (traffic and problem.definition.workload.is_served and problem.definition.confirmation.rounds):
            return 0
        is_light = traffic.rate and capacity and traffic.rate <= _LIGHT_LOAD * capacity
        wanted = _BRIEF_REPLAY_SECONDS if is_light else WINDOW_SECONDS
        return min(wanted, problem.run_timeout / 2, _REPLAY * self._total)

    def seconds_after_search(self, start: float, timed: float, capacity: float | None) -> float:
        """For the confirmation and the replay without any hurry, if the winner's trial took these seconds to run."""
        if not (rounds := self._problem.definition.confirmation.rounds):
            return 0
        confirming = start + timed * (_LONGER_TO_CONFIRM if capacity else 1)
        replay = self.replay_seconds(capacity)
        return _RACE_RUNS * (start + timed) + 2 * rounds * confirming + (replay and start + replay)

    def expected_seconds(self, trials: int, each_seconds: float, best: JudgedTrial | None) -> float:
        """Until the study ends, if `trials` more are made, as far as its budget of time allows."""
        return min(self.left, trials * each_seconds + (self._after_search(best) if best else 0))

    def _to_confirm(self, trials: Sequence[JudgedTrial]) -> JudgedTrial | None:
        """The trial that time is kept for. Where confirming is dear, trying a few configs at all comes first."""
        best = best_of(trials)
        is_early = sum(trial.has_run for trial in trials) < _FEWEST_TRIALS
        return None if is_early and self._shortest_confirmation(best) > _EARLY_RESERVE * self._total else best

    def _after_search(self, best: JudgedTrial) -> float:
        timed = (best.run_seconds or 0) - best.start_seconds
        return self.seconds_after_search(best.start_seconds, timed, best.capacity)

    def replay_with_start(self, best: JudgedTrial) -> float:
        return seconds + best.start_seconds if (seconds := self.replay_seconds(best.capacity)) else 0

    def _reserve(self, best: JudgedTrial | None) -> float:
        if not best or not self._shortest_confirmation(best):
            return 0
        usual = min(self._after_search(best), _USUAL_RESERVE * self._total)
        short = min(self._short_confirmation(best) + self.replay_with_start(best), _LARGEST_RESERVE * self._total)
        return max(usual, short)

    def _short_confirmation(self, best: JudgedTrial) -> float:
        """All its rounds, of shortened runs."""
        return 2 * self._problem.definition.confirmation.rounds * _shortest_run_seconds(best)

    def _shortest_confirmation(self, best: JudgedTrial | None) -> float:
        """Beside the baseline if that can be afforded, else alone. It is 0 if neither can."""
        if not best or not self._problem.definition.confirmation.rounds:
            return 0
        alone = FEWEST_ROUNDS * _shortest_run_seconds(best)
        return next((seconds for seconds in (2 * alone, alone) if seconds <= _LARGEST_RESERVE * self._total), 0)


def shortest_timed_seconds(trial: JudgedTrial) -> float:
    """For the timed part of a served repeat. Little is saved by making that shorter than the server's start."""
    timed = (trial.run_seconds or 0) - trial.start_seconds
    return min(timed, max(LEAST_RUN_SECONDS, timed / 2, trial.start_seconds))


def _shortest_run_seconds(trial: JudgedTrial) -> float:
    return trial.start_seconds + shortest_timed_seconds(trial)


def affordable_trials(problem: Problem, trials: Sequence[JudgedTrial]) -> float:
    """About how many more a served study has time for. It reads no clock, so that a resumed study agrees."""
    total, each = problem.definition.budget.time, usual_trial_seconds(trials)
    if not (total and each and problem.record.traffic):
        return math.inf
    at_once = problem.replicas(problem.record.baseline)
    return (at_once * (1 - _USUAL_RESERVE) * total - sum(trial.work_seconds for trial in trials)) / each


def usual_trial_seconds(trials: Sequence[JudgedTrial]) -> float:
    """0 until a trial has taken any time."""
    return statistics.median([trial.work_seconds for trial in trials if trial.work_seconds] or [0])
