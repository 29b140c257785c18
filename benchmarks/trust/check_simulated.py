"""How often `tuner check` fails a winner that has kept its speed, and one that has lost 15%, on simulated readings.

    python -m benchmarks.trust.check_simulated [--repeats 2000]

Each repeat is a new study, confirmed by the product's own code, and then a check on another day.
"""

import argparse
import math
import random
import statistics
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from tests.support.facts import Repeater, as_stored
from tests.support.stored import RECORD
from tuner.search.check.regression import Assessment, Conclusion, examine, stored_runs
from tuner.search.confirmation import Confirmer
from tuner.study.judged import JudgedTrial
from tuner.study.result import StudyResult

_SPEEDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 1.0)  # of a study's configs; the leaders are close, so luck picks among them
_WORST_OUTLIER, _MEMORY = 0.5, 0.8


@dataclass(frozen=True)
class Host:
    """The first three are standard deviations. No meter sees any of this."""

    noise: float  # of one reading
    wander: float  # of the speed within a day, which keeps most of its offset from one reading to the next
    drift: float  # of the difference between two days
    outliers: float  # the share of the readings that lose up to half of their speed


HOSTS = {
    "dedicated": Host(noise=0.01, wander=0.005, drift=0.01, outliers=0.02),
    "typical": Host(noise=0.02, wander=0.01, drift=0.015, outliers=0.05),
    "noisy": Host(noise=0.03, wander=0.015, drift=0.02, outliers=0.1),
    "erratic": Host(noise=0.08, wander=0.03, drift=0.04, outliers=0.1),
}


class _Day:
    def __init__(self, host: Host, level: float, generator: random.Random) -> None:
        self._host, self._level, self._random = host, level, generator
        self._offset = generator.gauss(0, host.wander)

    def measure(self, trial: JudgedTrial, *_: object) -> JudgedTrial:
        host, generator = self._host, self._random
        self._offset = _MEMORY * self._offset + generator.gauss(0, host.wander * math.sqrt(1 - _MEMORY**2))
        speed = _SPEEDS[trial.number] * self._level * math.exp(self._offset + generator.gauss(0, host.noise))
        speed *= generator.uniform(_WORST_OUTLIER, 1) if generator.random() < host.outliers else 1
        return trial.updated(outcome=Outcome.OK, throughput=speed, objective=speed, run_seconds=2)


def checks(host: Host, kept: float, repeats: int, *, confirmed: bool = True) -> list[Assessment]:
    """`kept` is the share of its true speed that the winner still has."""
    return [_check(host, kept, confirmed, random.Random(seed)) for seed in range(repeats)]


def _check(host: Host, kept: float, confirmed: bool, generator: random.Random) -> Assessment:
    first = _Day(host, 1, generator)
    trials = [first.measure(JudgedTrial(number=number, config={})) for number in range(len(_SPEEDS))]
    repeater = Repeater(trials, first.measure)
    confirmation = Confirmer(trials, repeater, rounds=3).confirm() if confirmed else None
    facts = [as_stored(trial).updated(measurements=tuple(repeater.measurements[trial.number])) for trial in trials]
    result = StudyResult(RECORD.updated(confirmation=confirmation, keeps_last_verdicts=True), "finished", facts, 0)
    later = _Day(host, kept * math.exp(generator.gauss(0, host.drift)), generator)
    best = result.best
    assert best
    return examine(lambda _: later.measure(best), stored_runs(result), tolerance=0.1)


def share(assessments: list[Assessment], verdict: Conclusion) -> float:
    return statistics.fmean(assessment.verdict == verdict for assessment in assessments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    for name, host in HOSTS.items():
        for confirmed in (True, False):
            same, slower = (checks(host, kept, repeats, confirmed=confirmed) for kept in (1, 0.85))
            readings = " and ".join(f"{statistics.fmean(len(f.runs) for f in each):.1f}" for each in (same, slower))
            held = statistics.fmean(bool(f.speed and f.speed.low <= 1 <= f.speed.high) for f in same)
            alarms, caught = (share(each, Conclusion.REGRESSED) for each in (same, slower))
            unsure = " and ".join(f"{share(each, Conclusion.DISTURBED):.1%}" for each in (same, slower))
            print(
                f"{name}{'' if confirmed else ', unconfirmed'}: {alarms:.1%} false alarms, {caught:.1%} caught; "
                f"no verdict in {unsure}; {readings} readings; the interval holds 1 in {held:.0%}"
            )


if __name__ == "__main__":
    main()
