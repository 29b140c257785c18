"""Measures configs in turns, and keeps a confirmation's runs and notes."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from compile_backends.base.outcome import Outcome
from storage.trials import Purpose
from tuner.measure.method import Repeat
from tuner.measure.speed_ratio import Noise
from tuner.search.time_budget import LEAST_RUN_SECONDS, shortest_timed_seconds
from tuner.study.disturbance import undisturbed
from tuner.study.judged import JudgedTrial
from tuner.study.repeats import Repeats, passes_when_repeated, rules_out

MOST_RACE_ROUNDS = 5

Measure = Callable[[JudgedTrial, Repeat], JudgedTrial]


@dataclass(eq=False)
class Entrant:
    """A config in one race or comparison, and its runs there."""

    trial: JudgedTrial
    runs: list[JudgedTrial] = field(default_factory=list)

    @property
    def speeds(self) -> list[float]:
        return [run.objective or 0 for run in self.runs]

    @property
    def seconds(self) -> list[float]:
        return [run.run_seconds or 0 for run in self.runs]

    @property
    def has_failed(self) -> bool:
        return any(map(rules_out, self.runs))


@dataclass(frozen=True)
class TimeLimit:
    share: float  # of the time that the trials took
    least_seconds: float


class Rounds:
    def __init__(self, trials: Sequence[JudgedTrial], measure: Measure, seconds_left: Callable[[], float]) -> None:
        self.seconds_left = seconds_left
        self._search_seconds = sum(trial.work_seconds for trial in trials)
        self._usual_start = statistics.median([trial.start_seconds for trial in trials if trial.capacity] or [math.inf])
        self._measure = measure
        self.repeats = Repeats()
        self.notes: list[str] = []

    def run(
        self, purpose: Purpose, number: int, entrants: Sequence[Entrant], in_full: Sequence[Entrant], seconds: float
    ) -> None:
        """Measures each entrant once, in about `seconds` at most. Raises OutOfTimeError.

        A server that is measured `in_full` gets the open loop of published figures. Under a budget of time all do,
        since a short run gets furthest if it starts at the capacity that is known.
        """
        timed_seconds = max(seconds - sum(map(self._start_seconds, entrants)), 0) / len(entrants)
        seed = number + (MOST_RACE_ROUNDS if purpose == Purpose.COMPARISON else 0)
        for entrant in entrants if number % 2 else reversed(entrants):  # so that drift favours nobody
            if entrant.has_failed:
                continue
            trial, could_win = entrant.trial, entrant in in_full
            is_examined = could_win and purpose == Purpose.COMPARISON and not self.repeats.of_trial(trial.number)
            capacity = trial.capacity if could_win or self.is_hurried else None
            allowed = max(timed_seconds, shortest_timed_seconds(trial), LEAST_RUN_SECONDS)
            run = self._measure(trial, Repeat(purpose, seed, capacity, is_examined=is_examined, seconds=allowed))
            entrant.runs.append(run)
            self.repeats.runs.append(run)

    @property
    def is_hurried(self) -> bool:
        return self.seconds_left() < math.inf

    def passes(self, entrant: Entrant) -> bool:
        """Whether all its runs finished and most kept the limits. If not, a note says why."""
        if passes_when_repeated(entrant.runs):
            return True
        last = next(run for run in reversed(entrant.runs) if run.outcome != Outcome.OK)
        self.notes.append(f"trial {entrant.trial.number} failed when measured again: {last.outcome}, {last.reason}")
        return False

    def has_time(self, limit: TimeLimit, so_far: Iterable[Entrant], planned: Sequence[Entrant]) -> bool:
        """Whether the runs so far, and one more for each of the `planned`, fit within the limit and the budget."""
        spent = sum(sum(entrant.seconds) for entrant in so_far)
        needed = sum(entrant.seconds[-1] for entrant in planned)
        allowed = max(limit.share * self._search_seconds, limit.least_seconds)
        return spent + needed <= allowed and self.can_afford(planned)

    def can_afford(self, planned: Sequence[Entrant], share: float = 1) -> bool:
        """Whether a short run for each of the `planned` fits this share of what is left of the study's time."""
        needed = sum(self._start_seconds(entrant) + shortest_timed_seconds(entrant.trial) for entrant in planned)
        return needed <= share * self.seconds_left()

    def _start_seconds(self, entrant: Entrant) -> float:
        """A server's first start may have filled caches, so until it is repeated, it counts as no slower than most."""
        return entrant.runs[-1].start_seconds if entrant.runs else min(entrant.trial.start_seconds, self._usual_start)


# Orders a few trials by measuring them in turns. One that has clearly lost is not measured further.

NEGLIGIBLE = 0.02  # a lead of this share is not worth more runs
_TIME = TimeLimit(share=0.1, least_seconds=10)
_ROUND_SHARE = 0.2  # the most of the time left that a round may take


def race(rounds: Rounds, trials: Sequence[JudgedTrial], *, in_full: bool) -> list[JudgedTrial]:
    """Returns the trials that pass, the fastest first. If there is no time for a race, their order stands."""
    entrants = racing = passing = list(map(Entrant, trials))
    if not rounds.can_afford(entrants, _ROUND_SHARE):
        return list(trials)
    for number in range(1, MOST_RACE_ROUNDS + 1):
        rounds.run(Purpose.RACE, number, racing, racing if in_full else [], _ROUND_SHARE * rounds.seconds_left())
        failed = [entrant for entrant in racing if not rounds.passes(entrant)]
        passing = [entrant for entrant in passing if entrant not in failed]
        racing = [entrant for entrant in _could_be_fastest(passing) if entrant in racing]
        if (
            len(racing) < 2
            or not rounds.has_time(_TIME, entrants, racing)
            or not rounds.can_afford(racing, _ROUND_SHARE)
        ):
            break
    order = sorted(passing, key=lambda entrant: (entrant in racing, _score(entrant)), reverse=True)
    return [entrant.trial for entrant in order]


def _could_be_fastest(entrants: Sequence[Entrant]) -> Sequence[Entrant]:
    """The leader, and each entrant that would be more than negligibly faster if it gained two standard errors."""
    if len(entrants) < 2:
        return entrants
    leader = max(entrants, key=_score)
    noise = Noise.pooled([list(filter(None, _readings(entrant))) for entrant in entrants])
    count = len(_readings(leader))
    bar = _score(leader) + NEGLIGIBLE - 2 * noise.standard_error(count, count)
    return [entrant for entrant in entrants if entrant is leader or _score(entrant) > bar]


def _score(entrant: Entrant) -> float:
    """Mean log speed. The search's own reading may have been lucky, so it is capped at the best repeat."""
    first, *repeats = _readings(entrant)
    return statistics.fmean(math.log(speed) for speed in [min(first, max(repeats)), *repeats] if speed)


def _readings(entrant: Entrant) -> list[float]:
    return [undisturbed(run) for run in (entrant.trial, *entrant.runs)]
