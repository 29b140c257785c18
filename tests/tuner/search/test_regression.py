import itertools

import pytest

from benchmarks.trust.check_simulated import HOSTS, checks, share
from compile_backends.base.outcome import Outcome
from tuner.search.check.regression import Conclusion, StoredRuns, examine
from tuner.study.judged import JudgedTrial


def run(speed, latency=None):
    if speed is None:
        return JudgedTrial(number=0, config={}, outcome=Outcome.CRASH, reason="aborted", run_seconds=1)
    timed = JudgedTrial(number=0, config={}, outcome=Outcome.OK, objective=speed, run_seconds=1)
    if latency is None:
        return timed
    constraints = {"time_to_first_token": latency - 1}  # the limit is 1 s
    return timed.updated(time_to_first_token=latency, constraints=constraints, reason="time_to_first_token is over")


def examined(today, stored=(100, 100, 100), tolerance=0.1):
    def runs(figures):
        return [run(*each) if isinstance(each, tuple) else run(each) for each in figures]

    readings, before = itertools.cycle(runs(today)), runs(stored)
    return examine(lambda _: next(readings), StoredRuns(before, [[each.objective for each in before]]), tolerance)


@pytest.mark.parametrize(
    ("today", "tolerance", "verdict", "readings"),
    [
        ([100], 0.1, Conclusion.PASSED, 3),
        ([200], 0, Conclusion.PASSED, 3),
        ([90], 0.1, Conclusion.PASSED, 3),
        ([89], 0.1, Conclusion.REGRESSED, 5),
        ([85], 0.2, Conclusion.PASSED, 3),
        ([97], 0.02, Conclusion.REGRESSED, 5),
        ([50, 100, 100], 0.1, Conclusion.PASSED, 3),
        ([60, 60, *[100] * 9], 0.1, Conclusion.PASSED, 5),
        ([None, *[100] * 10], 0.1, Conclusion.PASSED, 4),
        ([None], 0.1, Conclusion.REGRESSED, 2),
        ([40, 130, 85, 60, 110], 0.1, Conclusion.DISTURBED, 11),
    ],
)
def test_verdicts(today, tolerance, verdict, readings):
    assessment = examined(today, tolerance=tolerance)
    assert (assessment.verdict, len(assessment.runs)) == (verdict, readings)


def test_near_the_tolerance_it_takes_more_readings_and_says_what_it_cannot_rule_out():
    assessment = examined([91, 93, 89], stored=[98, 100, 102])
    assert (assessment.verdict, len(assessment.runs)) == (Conclusion.PASSED, 11)
    assert "cannot rule out" in assessment.warnings[0]


def test_a_single_stored_reading_widens_the_interval():
    today = [99, 100, 101]
    assert examined(today, stored=[100]).speed.low < examined(today, stored=today * 2).speed.low < 1


def test_a_limit_regresses_only_by_more_than_the_noise():
    edge = [(100, 0.96), (100, 0.99), (100, 1.02)]
    assert examined([(100, 1.03)], stored=[(100, 0.95)] * 3).verdict == Conclusion.REGRESSED
    assert examined([(100, 1.3), (100, 1.35)], stored=edge).verdict == Conclusion.REGRESSED
    assessment = examined([(100, 0.98), (100, 1.01), (100, 1.03)], stored=edge)
    assert assessment.verdict == Conclusion.PASSED
    assert "at the edge" in assessment.warnings[0]


def test_on_a_typical_host_alarms_are_rare_and_a_loss_is_caught():
    assert share(checks(HOSTS["typical"], 1, 100), Conclusion.REGRESSED) <= 0.05
    assert share(checks(HOSTS["typical"], 0.85, 100), Conclusion.REGRESSED) >= 0.95
