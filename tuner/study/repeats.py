"""The runs of a confirmation, and what they make of each trial."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from compile_backends.base.outcome import Outcome
from search_spaces.fleet import after_replays_note
from search_spaces.metrics import DIVERGENCE
from storage.records import Confirmation, SizedFleet, StudyRecord
from storage.trials import Purpose, Trial
from tuner.study.judged import JudgedTrial, with_medians
from tuner.study.limits import judged_alone
from tuner.study.verdict import Judge


@dataclass(frozen=True)
class Repeats:
    runs: list[JudgedTrial] = field(default_factory=list)  # in the order in which they were made
    sized: SizedFleet | None = None  # it has the replays, which come after these runs

    @staticmethod
    def of(
        confirmation: Confirmation | None, trials: Sequence[Trial], study: StudyRecord, judge: Judge | None = None
    ) -> "Repeats":
        """Leaves out the runs of any trial that is not among `trials`. Without a judge, no replies are compared."""
        judged = judge.repeat if judge else functools.partial(judged_alone, study=study)
        known = {trial.number: trial for trial in trials}
        runs = confirmation.runs if confirmation else ()
        return Repeats([judged(known[number], index) for number, index in runs if number in known], study.sized_fleet)

    def of_trial(self, number: int, purpose: Purpose = Purpose.COMPARISON) -> list[JudgedTrial]:
        return [run for run in self.runs if trial_of(run) == number and run.measurement.purpose == purpose]

    def speeds(self) -> list[list[float]]:
        """Those of each config, which show the noise."""
        by_trial: dict[int | None, list[float]] = {}
        for run in self.runs:
            if run.objective:
                by_trial.setdefault(trial_of(run), []).append(run.objective)
        return list(by_trial.values())

    def share_after_replays(self, trial: JudgedTrial) -> float:
        """What replays have left of the speed that the trial's runs showed."""
        if not self.sized or self.sized.trial != trial.number:
            return 1
        measurements = [run.index for run in self.of_trial(trial.number) or [trial]]
        return self.sized.capacity_share if self.sized.measurements == measurements else 1

    def standing(self, trial: JudgedTrial, winner: int | None) -> JudgedTrial:
        """The trial as confirmation left it: with its medians, or with the failure that ruled it out."""
        compared = self.of_trial(trial.number)
        runs = compared or self.of_trial(trial.number, Purpose.RACE)
        if not runs or trial.number == winner or passes_when_repeated(runs):
            return _lowered(with_medians(trial, compared) if compared else trial, self.share_after_replays(trial))
        broken = [run for run in runs if run.outcome != Outcome.OK]
        worst = next(filter(rules_out, broken), broken[-1])
        when = "under load" if worst.measurement.is_under_load and rules_out(worst) else "when measured again"
        return (with_medians(trial, broken) if worst.has_run else trial).updated(
            outcome=worst.outcome,
            reason=f"{when}, {worst.reason}",
            constraints=worst.constraints,
            measurement=trial.measurement.updated(failure=worst.measurement.failure),
        )


def _lowered(trial: JudgedTrial, share: float) -> JudgedTrial:
    if share == 1 or not (trial.capacity and trial.throughput and trial.objective):
        return trial
    return trial.updated(
        capacity=share * trial.capacity,
        throughput=share * trial.throughput,
        objective=share * trial.objective,
        notes=[*trial.notes, after_replays_note(trial.capacity)],
    )


def trial_of(run: JudgedTrial) -> int | None:
    """None for the baseline at the winner's batch size, which is no trial's config."""
    return None if run.measurement.changes else run.number


def rules_out(run: JudgedTrial) -> bool:
    """A slow run may be chance. One that breaks off or answers wrongly is not."""
    return not run.is_whole or (run.measurement.is_under_load and run.constraints.get(DIVERGENCE.name, 0) > 0)


def passes_when_repeated(runs: Sequence[JudgedTrial]) -> bool:
    """Whether a config's repeated runs bear it out: all must finish and answer well, and most keep the limits."""
    broken = [run for run in runs if run.outcome != Outcome.OK]
    return not any(map(rules_out, runs)) and 2 * len(broken) < len(runs)
