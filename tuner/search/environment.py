"""Decides what is to blame when a run finds its environment broken."""

from collections.abc import Sequence

from compile_backends.base.outcome import Blame, Failure, Outcome
from storage.home import CONFIRMATION_LOG
from storage.trials import Purpose
from tuner.measure.method import Repeat
from tuner.search.trial import Bench
from tuner.study.judged import JudgedTrial
from tuner.workers.dispatch import Job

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
        again = yield from bench.measure_again(witness, label, Repeat(Purpose.DRIFT), CONFIRMATION_LOG)
        return bool(again.failure and again.failure.kind == Outcome.ENVIRONMENT)
    if any(other.outcome == Outcome.COMPILED for other in trials):
        return False
    return not is_resumed or sum(other.outcome == Outcome.ENVIRONMENT for other in trials) >= _SECOND_CHANCES
