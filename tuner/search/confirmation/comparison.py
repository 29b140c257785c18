"""Measures a candidate's gain over the baseline, in fresh rounds that played no part in choosing the candidate."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from compile_backends.base.outcome import Outcome
from storage.records import Gain
from storage.trials import Measurement, Purpose
from tuner.measure.speed_ratio import Noise, speed_ratio
from tuner.search.confirmation.rounds import Entrant, Rounds, TimeLimit
from tuner.search.time_budget import FEWEST_ROUNDS
from tuner.study.disturbance import undisturbed
from tuner.study.judged import JudgedTrial
from tuner.workers.deadline import OutOfTimeError

# The gain is tested up to three times: after the study's own number of rounds, and after 2 and 3 more.
# The chances of error add up to 5%, so the interval is valid whichever test is the last.
_FIRST_ERROR, _LATER_ERROR = 0.025, 0.0125
_MORE_ROUNDS = (2, 3)
_ERROR_OF_LIKELY = 0.2  # half of it is the chance that a config which is no faster looks so
_NARROW = 1.1  # the ratio of the interval's ends to its middle
_TIME_TO_NARROW = TimeLimit(share=0.15, least_seconds=15)
_TIME_TO_DECIDE = TimeLimit(share=1, least_seconds=120)  # while the gain or a limit is in doubt
_FAR_SLOWER, _FAR_BEHIND = 2, 5  # factors
_SLOW_RUN_SECONDS = 60
_PLANNED_SHARE = 0.9  # of the time left, since a run may take longer than it was given


@dataclass(frozen=True)
class Result:
    winner: JudgedTrial  # the baseline, if the candidate's gain is within noise
    gain: Gain | None
    gain_at_batch: Gain | None = None
    challenger: JudgedTrial | None = None  # the candidate, if the baseline stays


class Comparison:
    def __init__(self, rounds: Rounds, candidate: JudgedTrial, baseline: JudgedTrial) -> None:
        self._rounds = rounds
        self._candidate, self._baseline = Entrant(candidate), Entrant(baseline)
        has_baseline = candidate.number != baseline.number and baseline.outcome == Outcome.OK
        is_affordable = rounds.can_afford([self._candidate, self._baseline] * FEWEST_ROUNDS)
        self._uses_first_reading = has_baseline and (_is_slow_and_far_behind(baseline, candidate) or not is_affordable)
        self._repeats_baseline = has_baseline and not self._uses_first_reading
        self._pair = [self._candidate, self._baseline] if self._repeats_baseline else [self._candidate]
        self._batched = _baseline_at_batch_of(candidate, baseline)

    def run(self, least_rounds: int) -> Result | None:
        """None if the candidate fails. Raises OutOfTimeError if too few rounds could be made to say."""
        candidate, baseline, notes = self._candidate, self._baseline, self._rounds.notes
        gain = self._measure_until_sure(least_rounds)
        if not self._rounds.passes(candidate):
            return None
        if self._uses_first_reading:
            gain = self._gain_over([baseline.trial.objective or 0])
            notes.append("the baseline would take long to measure again, so the gain rests on its first reading")
            if gain and gain.low <= 1:
                notes.append("the gain is not proved, but only this config was measured again")
        elif gain and gain.low <= 1 and self._rounds.passes(baseline):
            if not self._lacks_only_time():
                return Result(baseline.trial, gain, challenger=candidate.trial)
            notes.append("this config is likely faster than the baseline, but the time ran out before that was proved")
        for other, name in ((baseline, "the baseline"), (self._batched, "the baseline at the winner's batch size")):
            if other and other.runs and (other.has_failed or not other.runs[-1].objective):
                last = other.runs[-1]
                notes.append(f"{name} could not be compared: {last.outcome}, {last.reason}")
        if self._batched:
            return Result(candidate.trial, gain, self._gain_over(self._batched.speeds) if self._batched.runs else None)
        return Result(candidate.trial, gain, None if candidate.trial.capacity else gain)

    def _lacks_only_time(self) -> bool:
        """Two or three rounds of a slow server prove little. Keeping the baseline for that would lose large gains."""
        likely = self._paired_gain(_ERROR_OF_LIKELY)
        return likely is not None and likely.low > 1 and not self._rounds.can_afford(self._pair * _MORE_ROUNDS[0])

    def _measure_until_sure(self, least_rounds: int) -> Gain | None:
        with_batched = [*self._pair, self._candidate] * least_rounds  # the two take about as long
        self._measure(least_rounds, self._batched if self._rounds.can_afford(with_batched) else None)
        is_unsettled = any(len(each.runs) < FEWEST_ROUNDS and not each.has_failed for each in self._pair)
        if is_unsettled and not self._candidate.has_failed:
            raise OutOfTimeError
        gain = self._paired_gain(_FIRST_ERROR)
        for count in _MORE_ROUNDS:
            if self._candidate.has_failed or not self._is_worth(count, gain):
                break
            self._measure(count)
            gain = self._paired_gain(_LATER_ERROR)
        return gain

    def _measure(self, count: int, batched: Entrant | None = None) -> None:
        """Makes fewer rounds if the time runs out."""
        candidate, rounds = self._candidate, self._rounds
        for planned in range(count, 0, -1):
            if batched and batched.runs and batched.seconds[0] > _FAR_SLOWER * candidate.seconds[0]:
                batched = None  # it decides nothing, so one slow run is enough
            entrants = [*self._pair, batched] if batched else self._pair
            fastest = max(undisturbed(entrant.trial) for entrant in entrants)
            could_win = [entrant for entrant in entrants if _FAR_SLOWER * undisturbed(entrant.trial) > fastest]
            if not rounds.can_afford(entrants):
                return
            seconds = _PLANNED_SHARE * rounds.seconds_left() / planned
            with contextlib.suppress(OutOfTimeError):
                rounds.run(Purpose.COMPARISON, len(candidate.runs) + 1, entrants, could_win, seconds)
            if candidate.has_failed:
                return

    def _is_worth(self, more_rounds: int, gain: Gain | None) -> bool:
        is_limit_in_doubt = len({run.outcome for run in self._candidate.runs}) > 1
        if is_limit_in_doubt or (gain and gain.low <= 1 < gain.high):
            limit = _TIME_TO_DECIDE
        elif gain and gain.high > _NARROW * gain.ratio:
            limit = _TIME_TO_NARROW
        else:
            return False
        return self._rounds.has_time(limit, filter(None, [*self._pair, self._batched]), self._pair * more_rounds)

    def _paired_gain(self, error: float) -> Gain | None:
        whole_rounds = min(len(entrant.runs) for entrant in self._pair)
        speeds, reference = self._candidate.speeds[:whole_rounds], self._baseline.speeds[:whole_rounds]
        if (
            not self._repeats_baseline
            or any(entrant.has_failed for entrant in self._pair)
            or not all([*speeds, *reference])
        ):
            return None
        # A budget of time may allow no more rounds, and so few tell little of the noise. Earlier readings add to them.
        noise = self._noise_of_all() if self._rounds.is_hurried else Noise.paired(speeds, reference)
        return speed_ratio(speeds, reference, noise, error)

    def _noise_of_all(self) -> Noise:
        def readings(entrant: Entrant) -> list[float]:
            raced = self._rounds.repeats.of_trial(entrant.trial.number, Purpose.RACE)
            return [run.objective for run in (entrant.trial, *raced, *entrant.runs) if run.objective]

        return Noise.pooled([readings(entrant) for entrant in self._pair])

    def _noise_of_repeats(self) -> Noise:
        return self._noise_of_all() if self._rounds.is_hurried else Noise.pooled(self._rounds.repeats.speeds())

    def _gain_over(self, reference: Sequence[float]) -> Gain | None:
        """For a reference that may have a single reading. The noise is taken from all of the confirmation's runs."""
        if not all([*self._candidate.speeds, *reference]):
            return None
        gain = speed_ratio(self._candidate.speeds, reference, self._noise_of_repeats())
        return gain.updated(rounds=len(reference))  # those in which both were measured


def _baseline_at_batch_of(candidate: JudgedTrial, baseline: JudgedTrial) -> Entrant | None:
    """The config that shows what mere batching gains. Under traffic a batch is only a limit, so there is none."""
    if candidate.capacity or candidate.config.get("batch_size") == baseline.config.get("batch_size"):
        return None
    changes = {"batch_size": candidate.config["batch_size"]}
    config = baseline.config | changes
    return Entrant(JudgedTrial(number=baseline.number, config=config, measurement=Measurement(changes=changes)))


def _is_slow_and_far_behind(baseline: JudgedTrial, candidate: JudgedTrial) -> bool:
    """Nobody picked the baseline for a lucky reading, so its first one is fair, and more would change no decision."""
    is_slow = (baseline.run_seconds or 0) > max(_SLOW_RUN_SECONDS, _FAR_SLOWER * (candidate.run_seconds or 0))
    return is_slow and not baseline.disturbed and undisturbed(candidate) > _FAR_BEHIND * undisturbed(baseline)
