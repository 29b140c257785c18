"""What may be concluded from readings that were taken while something else slowed the machine."""

from collections.abc import Sequence

from compile_backends.base.outcome import Outcome
from tuner.study.judged import JudgedTrial

_MOST_LOST = 0.9


def undisturbed(trial: JudgedTrial) -> float:
    """A guess at the objective on a quiet machine. It only chooses what to measure, and is never reported."""
    lost = max(trial.interference or 0, trial.drift or 0) if trial.disturbed else 0
    return (trial.objective or 0) / (1 - min(lost, _MOST_LOST))


def as_evidence(trials: Sequence[JudgedTrial]) -> list[JudgedTrial]:
    """The trials as the sampler may know them: a disturbed reading counts as still awaited.

    Where most readings are disturbed there is nothing better to go on, so they count, corrected for what they lost.
    """
    timed = [trial.disturbed for trial in trials if trial.objective]
    is_usual = 2 * sum(timed) > len(timed)

    def evidence(trial: JudgedTrial) -> JudgedTrial:
        if is_usual and trial.objective:
            return trial.updated(objective=undisturbed(trial))
        return trial.updated(outcome=Outcome.RUNNING)

    return [evidence(trial) if trial.disturbed else trial for trial in trials]
