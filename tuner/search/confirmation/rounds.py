"""Measures configs in turns, and keeps a confirmation's runs and notes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from compile_backends.base.outcome import Outcome
from storage.trials import Purpose
from tuner.measure.method import Repeat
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
    def __init__(self, trials: Sequence[JudgedTrial], measure: Measure) -> None:
        self._search_seconds = sum(trial.work_seconds for trial in trials)
        self._measure = measure
        self.repeats = Repeats()
        self.notes: list[str] = []

    def run(self, purpose: Purpose, number: int, entrants: Sequence[Entrant], in_full: Sequence[Entrant]) -> None:
        """Measures each entrant once. A server that is measured `in_full` gets the open loop of published figures."""
        seed = number + (MOST_RACE_ROUNDS if purpose == Purpose.COMPARISON else 0)
        for entrant in entrants if number % 2 else reversed(entrants):  # so that drift favours nobody
            if entrant.has_failed:
                continue
            trial, could_win = entrant.trial, entrant in in_full
            is_examined = could_win and purpose == Purpose.COMPARISON and not self.repeats.of_trial(trial.number)
            run = self._measure(
                trial, Repeat(purpose, seed, trial.capacity if could_win else None, is_examined=is_examined)
            )
            entrant.runs.append(run)
            self.repeats.runs.append(run)

    def passes(self, entrant: Entrant) -> bool:
        """Whether all its runs finished and most kept the limits. If not, a note says why."""
        if passes_when_repeated(entrant.runs):
            return True
        last = next(run for run in reversed(entrant.runs) if run.outcome != Outcome.OK)
        self.notes.append(f"trial {entrant.trial.number} failed when measured again: {last.outcome}, {last.reason}")
        return False

    def has_time(self, limit: TimeLimit, so_far: Iterable[Entrant], planned: Iterable[Entrant]) -> bool:
        """Whether the runs so far, and one more for each of the `planned`, fit within the limit."""
        spent = sum(sum(entrant.seconds) for entrant in so_far)
        needed = sum(entrant.seconds[-1] for entrant in planned)
        return spent + needed <= max(limit.share * self._search_seconds, limit.least_seconds)
