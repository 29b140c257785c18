"""How often the 95% interval of the gain holds the true gain, on simulated readings.

python -m benchmarks.trust.coverage

The gains are from 1 to 15, with 2% or 10% of noise, drift, and one outlier in ten.
"""

import math
import random
import statistics
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from storage.records import Confirmation
from tests.support.facts import Repeater
from tuner.search.confirmation import Confirmer
from tuner.study.judged import JudgedTrial

_DRIFT_STEP, _OUTLIER_CHANCE, _WORST_OUTLIER = 0.03, 0.1, 0.5


@dataclass(frozen=True)
class Coverage:
    held: float  # the share of the studies
    rounds: float  # their mean


def coverage(gain: float, noise: float, studies: int) -> Coverage:
    gains = [found for seed in range(studies) if (found := _study(gain, noise, random.Random(seed)).gain)]
    held = statistics.fmean(found.low <= gain <= found.high for found in gains)
    return Coverage(held, statistics.fmean(found.rounds for found in gains))


def _study(gain: float, noise: float, generator: random.Random) -> Confirmation:
    """The machine's speed takes a random walk, and one reading in ten loses up to half of its speed."""
    level = 0.0

    def measure(trial: JudgedTrial, *_: object) -> JudgedTrial:
        nonlocal level
        level += generator.gauss(0, _DRIFT_STEP)
        speed = (gain if trial.number else 1) * math.exp(level + generator.gauss(0, noise))
        speed *= generator.uniform(_WORST_OUTLIER, 1) if generator.random() < _OUTLIER_CHANCE else 1
        return trial.updated(outcome=Outcome.OK, throughput=speed, objective=speed, run_seconds=2)

    trials = [measure(JudgedTrial(number=number, config={"n": number})) for number in range(2)]
    return Confirmer(trials, Repeater(trials, measure), rounds=3).confirm()


if __name__ == "__main__":
    for true_gain in (1.0, 1.05, 1.2, 2, 15):
        for each_noise in (0.02, 0.1):
            result = coverage(true_gain, each_noise, 2000)
            print(f"gain {true_gain}, noise {each_noise:.0%}: held in {result.held:.1%}, {result.rounds:.1f} rounds")
