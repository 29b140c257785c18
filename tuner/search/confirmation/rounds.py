"""Measures configs in turns, and keeps a confirmation's runs and notes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from compile_backends.base.outcome import Outcome
from storage.records import ConfirmationRun, TrialRecord, passes_when_repeated
from tuner.measure.method import Repeat

RACE, COMPARISON = "choosing", "comparing"  # the stages, as they are stored
MOST_RACE_ROUNDS = 5

Measure = Callable[[TrialRecord, Repeat], TrialRecord]


@dataclass(eq=False)
class Entrant:
    """A config in one race or comparison, and its runs there."""

    trial: TrialRecord
    is_trial: bool = True  # false for a config that the search has not tried
    runs: list[TrialRecord] = field(default_factory=list)

    @property
    def speeds(self) -> list[float]:
        return [run.objective or 0 for run in self.runs]

    @property
    def seconds(self) -> list[float]:
        return [run.run_seconds or 0 for run in self.runs]

    @property
    def has_failed(self) -> bool:
        return not all(run.is_whole for run in self.runs)


@dataclass(frozen=True)
class TimeLimit:
    share: float  # of the time that the trials took
    least_seconds: float


class Rounds:
    def __init__(self, trials: Sequence[TrialRecord], measure: Measure) -> None:
        self._search_seconds = sum(trial.work_seconds for trial in trials)
        self._measure = measure
        self.runs: list[ConfirmationRun] = []
        self.notes: list[str] = []

    def run(self, stage: str, number: int, entrants: Sequence[Entrant], in_full: Sequence[Entrant]) -> None:
        """Measures each entrant once. A server that is measured `in_full` gets the open loop of published figures."""
        seed = number + (MOST_RACE_ROUNDS if stage == COMPARISON else 0)
        for entrant in entrants if number % 2 else reversed(entrants):  # so that drift favours nobody
            if entrant.has_failed:
                continue
            trial = entrant.trial
            run = self._measure(trial, Repeat(seed, trial.capacity if entrant in in_full else None))
            entrant.runs.append(run)
            self.runs.append(ConfirmationRun(stage=stage, trial=trial.number if entrant.is_trial else None, result=run))

    def runs_of(self, trial: TrialRecord, stage: str) -> list[TrialRecord]:
        return [run.result for run in self.runs if run.trial == trial.number and run.stage == stage]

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
