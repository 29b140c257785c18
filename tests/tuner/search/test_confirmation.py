import random

import pytest

from benchmarks.trust.coverage import coverage
from compile_backends.base.outcome import Outcome
from compile_backends.harness import Report
from tests.support.facts import Repeater
from tests.support.search import Scripted
from tuner.output.summary import summary
from tuner.search.confirmation import Confirmer
from tuner.study.judged import JudgedTrial


def trials(*readings):
    return [
        JudgedTrial(number=n, config={"n": n}, outcome=Outcome.OK, throughput=reading, objective=reading)
        for n, reading in enumerate(readings)
    ]


def machine(speeds, noise=0.02, seed=0):
    generator = random.Random(seed)

    def measure(trial, _repeat):
        if (speed := speeds[trial.number]) is None:
            return trial.updated(outcome=Outcome.CRASH, reason="it died", throughput=None, objective=None)
        speed *= generator.lognormvariate(0, noise)
        return trial.updated(throughput=speed, objective=speed, run_seconds=1)

    return measure


def confirm(trials, measure):
    return Confirmer(trials, Repeater(trials, measure), 3).confirm()


def runs_of(trials, measure, purpose):
    Confirmer(trials, repeater := Repeater(trials, measure), 3).confirm()
    return [run.number for run in repeater.runs if run.measurement.purpose == purpose]


def test_a_lucky_reading_loses_to_the_truly_fastest():
    confirmation = confirm(trials(10, 44, 40), machine([10, 30, 40]))
    assert confirmation.winner == 2
    assert confirmation.gain.low < 4 < confirmation.gain.high
    assert runs_of(trials(10, 44, 40), machine([10, 30, 40]), "comparing")[:6] == [2, 0, 0, 2, 2, 0]


@pytest.mark.parametrize(
    ("first_readings", "speeds", "winner"),
    [
        pytest.param([2, 11.3, 9.2, 9.0], [2, 8.35, 9.2, 9.0], 2, id="beaten by luck"),
        pytest.param([2, 11.3, 9.2, 9.0], [2, 8.35, 7, 7], 1, id="all are slower than they read"),
        pytest.param([2, 20, 15, 14, 13, 12, 11, 10], [2, 5, 4, 4, 4, 4, 4, 10], 7, id="the last of many"),
        pytest.param([9, 14, 11], [9, 8, 11], 2, id="the leader falls behind the baseline"),
        pytest.param([14, 11], [9, 11], 1, id="the baseline was the lucky one"),
        pytest.param([2, 11.3, 9.2, 9.0], [2, 8.35, None, 9.0], 3, id="a rival fails"),
    ],
)
def test_a_leader_that_is_confirmed_lower_races_the_trials_that_it_had_beaten(first_readings, speeds, winner):
    for seed in range(10):
        confirmation = confirm(trials(*first_readings), machine(speeds, 0.01, seed))
        assert (confirmation.winner, confirmation.throughput) == (winner, pytest.approx(speeds[winner], rel=0.03))


def test_servers_race_again_by_the_method_that_brought_the_leader_down():
    searched, sustained = [2, 11.3, 10.5], [2, 8.35, 10.2]

    def measure(trial, repeat):
        speed = (sustained if repeat.capacity else searched)[trial.number]
        return trial.updated(throughput=speed, objective=speed, run_seconds=1)

    served = [trial.updated(capacity=trial.throughput) for trial in trials(*searched)]
    assert confirm(served, measure).winner == 2


def test_a_leader_that_keeps_its_reading_races_nobody_again():
    speeds = [2, 11.3, 9.2, 9.0]
    assert {number for number, _ in confirm(trials(*speeds), machine(speeds)).runs} == {0, 1}


def test_a_trial_that_was_cut_short_behind_a_false_leader_is_measured_in_full():
    readings = {1: iter([90.0]), 2: iter([])}

    def run(config, request):
        speed = next(readings[config["x"]], 10.0 * config["x"])
        is_cut = speed < (request.give_up_below or 0)
        return Report(throughput_bound=request.give_up_below) if is_cut else Report(throughput=speed)

    study = {"backend": {"name": "command", "run": ["true", "{x}"]}, "space": {"x": [1, 2]}}
    result = Scripted(run).drive(**study, confirmation={"rounds": 2})
    assert (result.best.config, result.best.throughput, result.gain) == ({"x": 2}, 20, pytest.approx(2))


def test_a_gain_within_noise_seldom_unseats_the_baseline():
    results = [confirm(trials(10, 13), machine([10, 10], 0.1, seed)) for seed in range(200)]
    kept = [result for result in results if result.winner == 0]
    assert len(kept) >= 190
    assert {result.challenger for result in kept} == {1}


def confirm_in_two_rounds(readings, measure):
    timed = [trial.updated(run_seconds=1) for trial in trials(*readings)]
    repeater = Repeater(timed, measure)
    return Confirmer(timed, repeater, 3, seconds_left=lambda: 4.5 - len(repeater.runs)).confirm()


def test_a_large_gain_is_not_lost_because_the_time_ran_out_before_it_was_proved():
    speeds = {0: iter([0.204, 0.206]), 1: iter([0.36, 0.41])}  # a slow server's, which read lower in the search

    def measure(trial, _repeat):
        return trial.updated(throughput=(speed := next(speeds[trial.number])), objective=speed, run_seconds=1)

    confirmation = confirm_in_two_rounds([0.13, 0.262], measure)
    assert (confirmation.winner, confirmation.gain.rounds) == (1, 2)
    assert confirmation.gain.low < 1
    assert "the time ran out before that was proved" in confirmation.notes[-1]


def test_without_a_gain_the_baseline_mostly_stays_even_if_the_time_runs_out():
    winners = [confirm_in_two_rounds([10, 11], machine([10, 10], 0.1, seed)).winner for seed in range(200)]
    assert winners.count(0) >= 170


def test_a_winner_that_fails_when_measured_again_gives_way():
    confirmation = confirm(trials(10, 90, 40), machine([10, None, 40]))
    assert confirmation.winner == 2
    assert confirmation.notes == ["trial 1 failed when measured again: crash, it died"]
    assert confirm(trials(10), machine([None])).winner is None


def test_the_interval_holds_the_true_gain_despite_drift_outliers_and_early_stopping():
    assert coverage(gain=1.2, noise=0.05, studies=400).held >= 0.94


def test_the_rounds_go_to_close_calls():
    def runs(stage, first_readings, speeds, noise):
        return sum(len(runs_of(trials(*first_readings), machine(speeds, noise, seed), stage)) for seed in range(20))

    close, clear = [10, 40, 39.9], [10, 40, 35.5]
    assert runs("choosing", close, close, 0.03) > 1.5 * runs("choosing", clear, clear, 0.03)
    assert runs("comparing", [10, 40], [39.9, 40], 0.01) > 2 * runs("comparing", [10, 40], [10, 40], 0.01)


def test_a_baseline_that_is_slow_to_measure_and_far_behind_is_not_measured_again():
    slow, fast = trials(1, 100)
    confirmation = confirm([slow.updated(run_seconds=120), fast], machine([1, 100]))
    assert [number for number, _ in confirmation.runs] == [1, 1, 1]
    assert confirmation.gain.low < 100 < confirmation.gain.high
    assert "rests on its first reading" in confirmation.notes[0]


def test_a_note_that_two_comparisons_give_is_said_once():
    slow, *fast = trials(1, 113, 92)
    notes = confirm([slow.updated(run_seconds=120), *fast], machine([1, 80, 92])).notes
    assert len(notes) == 2
    assert "below the readings of trial 2" in notes[1]


def test_a_limit_that_is_kept_only_sometimes_gets_more_rounds():
    def measure(trial, repeat):
        return trial.updated(outcome=Outcome.OVER_LIMIT if repeat.seed == 7 else Outcome.OK)

    confirmation = confirm(trials(10), measure)
    assert (confirmation.winner, len(confirmation.runs)) == (0, 8)


def test_nothing_that_breaks_a_rule_is_run(tiny_llama):
    scripted = Scripted(lambda config, _: Report(throughput=float(config["batch_size"])))
    study = {"space": {"batch_size": [32], "block_seq_stride": [16]}, "confirmation": {"rounds": 2}}
    study |= {"model": str(tiny_llama), "rules": ["batch_size * block_seq_stride <= 1024"]}
    result = scripted.drive(**study, baseline={"block_seq_stride": 64})
    assert {(config["batch_size"], config["block_seq_stride"]) for config in scripted.measured} == {(1, 64), (32, 16)}
    assert "could not be compared: screened, it breaks the rule" in summary(result)
    assert scripted.drive(**study, baseline={"block_seq_stride": 64, "batch_size": 32}).baseline.outcome == "screened"


def test_batching_is_not_sold_as_tuning(tiny_llama):
    def run(config, _):
        return Report(throughput=config["batch_size"] * (15.0 if config["weight_layout"] == "panels" else 10.0))

    scripted = Scripted(run)
    space = {"batch_size": [1, 4], "weight_layout": "panels"}
    study = {"model": str(tiny_llama), "space": space, "confirmation": {"rounds": 3}}
    assert Scripted(run).drive(**study).gain == 1  # nobody deploys a batch of one, unless the study says so
    result = scripted.drive(**study, baseline={"batch_size": 1})
    assert (result.gain, result.confirmation.gain_at_batch.ratio) == pytest.approx((6, 1.5))
    assert "1.50× the baseline's settings at batch 4" in summary(result)
    assert len(result.trials) == 3
    measured = len(scripted.measured)
    assert scripted.drive(result.record.name).confirmation == result.confirmation
    assert len(scripted.measured) == measured
