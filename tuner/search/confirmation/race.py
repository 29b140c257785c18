"""Orders a few trials by measuring them in turns. One that has clearly lost is not measured further."""

import math
import statistics
from collections.abc import Sequence

from storage.trials import Purpose
from tuner.measure.speed_ratio import Noise
from tuner.search.confirmation.rounds import MOST_RACE_ROUNDS, Entrant, Rounds, TimeLimit
from tuner.study.disturbance import undisturbed
from tuner.study.judged import JudgedTrial

NEGLIGIBLE = 0.02  # a lead of this share is not worth more runs
_TIME = TimeLimit(share=0.1, least_seconds=10)


def race(rounds: Rounds, trials: Sequence[JudgedTrial], *, in_full: bool) -> list[JudgedTrial]:
    """Returns the trials that pass, the fastest first."""
    entrants = racing = passing = list(map(Entrant, trials))
    for number in range(1, MOST_RACE_ROUNDS + 1):
        rounds.run(Purpose.RACE, number, racing, in_full=racing if in_full else [])
        failed = [entrant for entrant in racing if not rounds.passes(entrant)]
        passing = [entrant for entrant in passing if entrant not in failed]
        racing = [entrant for entrant in _could_be_fastest(passing) if entrant in racing]
        if len(racing) < 2 or not rounds.has_time(_TIME, entrants, planned=racing):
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
