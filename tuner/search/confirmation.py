"""Measures the best again. The best of many noisy readings is partly luck, and so is its gain.

First the leaders race, to choose among them. Then the chosen one takes turns with the baseline in fresh rounds, which
played no part in the choice. If that leaves it below trials that it had beaten, they race it.
docs/measurement.md explains when each stage stops.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from search_spaces.knobs import Config
from storage.records import Confirmation, ConfirmationRun, Gain, TrialRecord, holds_up
from tuner.measure.method import Repeat
from tuner.search.gain import gain_by_pooled_noise, paired_gain, pooled_noise
from tuner.study.disturbance import undisturbed
from tuner.study.judge import CONTENDER

_LEADERS, _MOST_CHOOSING_ROUNDS = 3, 5
_INDIFFERENT = 0.02  # a leader leaves the race once it cannot be faster than the first by more than this
_CANDIDATES = 5  # how many may fail to hold up before we stop
_RIVALS = 4  # how many race a leader at a time, once it is confirmed below them
# The gain is looked at after these extra rounds. Each look has its own part of the 5% of error, so that the interval
# is valid at whichever look we stop.
_LOOKS = {0: 0.025, 2: 0.0125, 5: 0.0125}
_NARROW = 1.1  # the ratio of the interval's ends to its middle
# The time that may go on choosing, on narrowing the interval, and on a gain or a limit that is still in doubt.
# Each is a share of the trials' time, and the least number of seconds.
_TO_CHOOSE, _TO_NARROW, _TO_DECIDE = (0.1, 10), (0.15, 15), (1.0, 120)
_FAR_SLOWER, _FAR_BEHIND, _SLOW_RUN_SECONDS = 2, 5, 60

Measure = Callable[[TrialRecord, Repeat], TrialRecord]
Runs = dict[str, list[TrialRecord]]


@dataclass(frozen=True)
class _Comparison:
    """How a candidate fared against the baseline."""

    winner: TrialRecord  # the baseline, if the candidate's gain is within noise
    gain: Gain | None
    gain_at_batch: Gain | None = None
    challenger: TrialRecord | None = None  # the candidate, if the baseline stays


class Confirmer:
    def __init__(self, trials: Sequence[TrialRecord], measure: Measure, rounds: int, baseline: int = 0) -> None:
        self._trials, self._measure, self._rounds, self._baseline = trials, measure, rounds, trials[baseline]
        self._runs: list[ConfirmationRun] = []
        self._notes: list[str] = []

    def confirm(self) -> Confirmation:
        ranked = sorted((t for t in self._trials if t.outcome == Outcome.OK), key=undisturbed, reverse=True)
        order = self._choose(ranked)
        leading = self._first_to_hold_up(order)
        unraced = [trial for trial in order if trial.number != self._baseline.number]
        while leading and (rivals := self._rivals(leading, unraced)):
            unraced = [trial for trial in unraced if trial not in rivals]
            leading = self._defend(leading, rivals) or self._first_to_hold_up(order)
        return self._result(leading)

    def _first_to_hold_up(self, order: Sequence[TrialRecord]) -> _Comparison | None:
        untried = (t for t in order[:_CANDIDATES] if t is self._baseline or not self._runs_of(t, "comparing"))
        return next(filter(None, map(self._compare, untried)), None)

    def _choose(self, ranked: list[TrialRecord]) -> list[TrialRecord]:
        """The trials in the order in which they are to be tried as the winner."""
        best_clean = next((undisturbed(trial) for trial in ranked if not trial.disturbed), undisturbed(ranked[0]))
        leaders = [trial for trial in ranked[:_LEADERS] if undisturbed(trial) >= CONTENDER * best_clean]
        return ranked if len(leaders) < 2 else self._race(leaders, in_full=False) + ranked[len(leaders) :]

    def _rivals(self, leading: _Comparison, unraced: Sequence[TrialRecord]) -> list[TrialRecord]:
        """The trials that read faster than the leader turned out to be."""
        bar = (1 + _INDIFFERENT) * self._confirmed_speed(leading)
        ahead = [t for t in unraced if not self._runs_of(t, "comparing") and self._latest_speed(t) > bar]
        return sorted(ahead, key=self._latest_speed, reverse=True)[:_RIVALS]

    def _defend(self, leading: _Comparison, rivals: Sequence[TrialRecord]) -> _Comparison | None:
        """Races the leader against its rivals, and confirms those that are ahead. None if the leader has failed."""
        leader, numbers = leading.challenger or leading.winner, ", ".join(str(rival.number) for rival in rivals)
        self._notes.append(f"trial {leader.number} was confirmed below the readings of {numbers}, which then raced it")
        order = self._race([leader, *rivals], in_full=True)
        if not all(run.is_whole for run in self._runs_of(leading.winner, "choosing")):
            return None
        for trial in itertools.takewhile(lambda trial: trial is not leader, order):
            if self._latest_speed(trial) > self._confirmed_speed(leading) and (found := self._compare(trial)):
                leading = max(leading, found, key=self._merit)
        return leading

    def _merit(self, comparison: _Comparison) -> tuple[bool, float]:
        return comparison.winner is not self._baseline, self._confirmed_speed(comparison)

    def _confirmed_speed(self, comparison: _Comparison) -> float:
        trials = filter(None, [comparison.winner, comparison.challenger])
        return max(statistics.median(_speeds(self._runs_of(trial, "comparing"))) for trial in trials)

    def _latest_speed(self, trial: TrialRecord) -> float:
        """The median of its readings in races, or else the search's reading."""
        return statistics.median(map(undisturbed, self._runs_of(trial, "choosing") or [trial]))

    def _runs_of(self, trial: TrialRecord, stage: str) -> list[TrialRecord]:
        return [run.result for run in self._runs if run.trial == trial.number and run.stage == stage]

    def _race(self, leaders: Sequence[TrialRecord], *, in_full: bool) -> list[TrialRecord]:
        """Those that hold up, the fastest first. `in_full` measures a server as it is done for published figures."""
        racing, runs = {str(trial.number): trial for trial in leaders}, Runs()
        readings: dict[str, list[float]] = {}
        for turn in range(1, _MOST_CHOOSING_ROUNDS + 1):
            self._take_turn("choosing", racing, runs, turn, in_full=in_full)
            for role, trial in list(racing.items()):
                if self._holds_up(trial, runs[role]):
                    readings[role] = [*map(undisturbed, runs[role]), undisturbed(trial)]
                else:
                    del racing[role]
                    readings.pop(role, None)
            racing = {role: racing[role] for role in _still_in_the_race(readings) if role in racing}
            if len(racing) < 2 or not self._can_afford(_TO_CHOOSE, runs, racing, rounds=1):
                break
        order = sorted(readings, key=lambda role: (role in racing, _standing(readings[role])), reverse=True)
        return [self._trials[int(role)] for role in order]

    def _compare(self, winner: TrialRecord) -> _Comparison | None:
        baseline, runs = self._baseline, Runs()
        is_rival = winner.number != baseline.number and baseline.outcome == Outcome.OK
        sits_out = is_rival and _is_slow_and_far_behind(baseline, winner)
        pair = {"winner": winner} | ({"baseline": baseline} if is_rival and not sits_out else {})
        config = _baseline_at_batch_of(winner, baseline.config)
        defaults = {"defaults": TrialRecord(number=-1, config=dict(config))} if config else {}
        gain = self._compare_until_sure(pair, defaults, runs)
        if not self._holds_up(winner, runs["winner"]):
            return None
        if sits_out:
            gain = self._gain_over([baseline], runs["winner"])
            self._notes.append("the baseline is slow to measure and far behind, so the gain rests on its first reading")
        elif gain and gain.low <= 1 and self._holds_up(baseline, runs["baseline"]):
            return _Comparison(baseline, gain, challenger=winner)
        for role, what in (("baseline", "the baseline"), ("defaults", "the baseline at the winner's batch size")):
            if role in runs and not (last := runs[role][-1]).objective:
                self._notes.append(f"{what} could not be compared: {last.outcome}, {last.reason}")
        at_batch = self._gain_over(runs["defaults"], runs["winner"]) if defaults else None if winner.capacity else gain
        return _Comparison(winner, gain, at_batch)

    def _compare_until_sure(
        self, pair: Mapping[str, TrialRecord], defaults: Mapping[str, TrialRecord], runs: Runs
    ) -> Gain | None:
        gain, done = None, 0
        for (extra, error), next_extra in zip(_LOOKS.items(), [*list(_LOOKS)[1:], 0], strict=True):
            while done < self._rounds + extra:
                first = {role: _seconds(each[:1]) for role, each in runs.items()}
                is_slow = first.get("defaults", 0) > _FAR_SLOWER * first.get("winner", 0)
                entrants = pair if is_slow or extra else {**pair, **defaults}
                self._take_turn("comparing", entrants, runs, done := done + 1, in_full=True)
                if not runs["winner"][-1].is_whole:
                    return None
            has_pairs = "baseline" in runs and all(run.objective for role in pair for run in runs[role])
            gain = paired_gain(_speeds(runs["winner"]), _speeds(runs["baseline"]), error) if has_pairs else None
            in_doubt = len({run.outcome for run in runs["winner"]}) > 1 or (gain and gain.low <= 1 < gain.high)
            is_wide = gain and gain.high > _NARROW * gain.ratio
            allowance = _TO_DECIDE if in_doubt else _TO_NARROW
            if not (in_doubt or is_wide) or not self._can_afford(allowance, runs, pair, next_extra - extra):
                break
        return gain

    def _gain_over(self, reference: Sequence[TrialRecord], winner: Sequence[TrialRecord]) -> Gain | None:
        if not all(run.objective for run in (*winner, *reference)):
            return None
        groups: dict[int | None, list[float]] = {}
        for run in self._runs:
            groups.setdefault(run.trial, []).extend(filter(None, [run.result.objective]))
        return gain_by_pooled_noise(_speeds(winner), _speeds(reference), list(groups.values()))

    def _take_turn(
        self, stage: str, entrants: Mapping[str, TrialRecord], runs: Runs, turn: int, *, in_full: bool
    ) -> None:
        fastest = max(map(undisturbed, entrants.values()))
        for role in entrants if turn % 2 else reversed(list(entrants)):  # so that drift favours nobody
            earlier, entrant = runs.setdefault(role, []), entrants[role]
            if all(run.is_whole for run in earlier):  # one that failed is out
                # The long open loop of a served run is spent only on a config whose figures may be published.
                may_win = in_full and (stage == "choosing" or _FAR_SLOWER * undisturbed(entrant) > fastest)
                seed = turn + (_MOST_CHOOSING_ROUNDS if stage == "comparing" else 0)
                earlier.append(self._measure(entrant, Repeat(seed, entrant.capacity if may_win else None)))
                number = entrant.number if entrant.number >= 0 else None
                self._runs.append(ConfirmationRun(stage=stage, trial=number, result=earlier[-1]))

    def _can_afford(self, allowance: tuple[float, float], runs: Runs, roles: Mapping[str, object], rounds: int) -> bool:
        share, least_seconds = allowance
        seconds = sum(map(_seconds, runs.values())) + rounds * sum(_seconds(runs[role][-1:]) for role in roles)
        return seconds <= max(share * sum(trial.work_seconds for trial in self._trials), least_seconds)

    def _holds_up(self, trial: TrialRecord, runs: Sequence[TrialRecord]) -> bool:
        if holds_up(runs):
            return True
        last = next(run for run in reversed(runs) if run.outcome != Outcome.OK)
        self._notes.append(f"trial {trial.number} did not hold up: {last.outcome}, {last.reason}")
        return False

    def _result(self, leading: _Comparison | None) -> Confirmation:
        runs = self._runs_of(leading.winner, "comparing") if leading else []
        return Confirmation(
            trials=len(self._trials),
            winner=leading.winner.number if leading else None,
            throughput=statistics.median(run.throughput for run in runs if run.throughput) if runs else None,
            gain=leading.gain if leading else None,
            gain_at_batch=leading.gain_at_batch if leading else None,
            challenger=leading.challenger.number if leading and leading.challenger else None,
            notes=self._notes,
            runs=self._runs,
        )


def _baseline_at_batch_of(winner: TrialRecord, baseline: Config) -> Config | None:
    """The config that shows what mere batching gains. Under traffic a batch is only a limit, so there is none."""
    if winner.capacity or winner.config.get("batch_size") == baseline.get("batch_size"):
        return None
    return {**baseline, "batch_size": winner.config["batch_size"]}


def _is_slow_and_far_behind(baseline: TrialRecord, winner: TrialRecord) -> bool:
    """Nobody picked the baseline for a lucky reading, so its first one is fair, and more would change no decision."""
    is_slow = _seconds([baseline]) > max(_SLOW_RUN_SECONDS, _FAR_SLOWER * _seconds([winner]))
    return is_slow and not baseline.disturbed and undisturbed(winner) > _FAR_BEHIND * undisturbed(baseline)


def _standing(readings: Sequence[float]) -> float:
    """The mean logarithm of a leader's readings. Its first, which comes last and may have been lucky, is capped."""
    *fresh, first = readings
    return statistics.fmean(math.log(speed) for speed in [*fresh, min(first, max(fresh))] if speed)


def _still_in_the_race(readings: Mapping[str, Sequence[float]]) -> list[str]:
    if len(readings) < 2:
        return list(readings)
    noise, _ = pooled_noise([list(filter(None, each)) for each in readings.values()])
    first = max(readings, key=lambda role: _standing(readings[role]))
    doubt = 2 * noise * math.sqrt(2 / len(readings[first]))
    bar = _standing(readings[first]) + _INDIFFERENT - doubt
    return [role for role in readings if role == first or _standing(readings[role]) > bar]


def _speeds(runs: Sequence[TrialRecord]) -> list[float]:
    return [run.objective or 0 for run in runs]


def _seconds(runs: Sequence[TrialRecord]) -> float:
    return sum(run.run_seconds or 0 for run in runs)
