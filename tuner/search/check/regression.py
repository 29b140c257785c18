"""Decides whether a winner has regressed, from its stored readings and today's. docs/checking.md gives the rules."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.metrics import LIMITED, QUALITY_LIMITS, Metric
from storage.records import Gain, StudyRecord
from storage.trials import Purpose
from tuner.measure.speed_ratio import Noise, speed_ratio
from tuner.study.judged import JudgedTrial, with_medians
from tuner.study.result import StudyResult

_TESTED_AT = (3, 5, 7, 9, 11)  # the numbers of readings at which a check may end
_LEAST_TO_FAIL = 5  # a passing slowdown that no meter sees must not fail a build
_FAILED_RUNS = 2  # one failure may be chance
_MOST = 0.75  # the share of the runs that must agree about a limit for a check to end early
_ROUNDING = 1e-9  # so that a loss of exactly the tolerance passes
Runs = Sequence[JudgedTrial]


class Conclusion(StrEnum):
    PASSED = "passed"
    REGRESSED = "regressed"
    DISTURBED = "disturbed"  # other work took the machine, or its speed was too unsteady to tell


@dataclass(frozen=True)
class Assessment:
    verdict: Conclusion
    runs: Runs
    speed: Gain | None = None  # today's speed over the stored one
    reasons: Sequence[str] = ()  # why it has regressed, or why there is no verdict
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class StoredRuns:
    """What a study knows of its winner."""

    runs: Runs  # the readings that today's are set against
    repeats: Sequence[Sequence[float]]  # the speeds of each config that it measured again, which show the noise


def stored_runs(result: StudyResult) -> StoredRuns:
    """Only for a study that has a winner."""
    best, repeats = result.best, result.repeats
    assert best
    runs = repeats.of_trial(best.number)
    # Three readings alone are too easily spoilt by outliers. A served study took the others by a rougher method.
    if result.confirmation and not best.capacity:
        is_current = all(change.trials <= best.number for change in result.record.changes)
        others = [*[result.trials[best.number]] * is_current, *repeats.of_trial(best.number, Purpose.RACE)]
        runs += [run for run in others if not run.disturbed]
    return StoredRuns(runs or [result.trials[best.number]], repeats.speeds())


def examine(measure: Callable[[int], JudgedTrial], stored: StoredRuns, tolerance: float) -> Assessment:
    """Takes readings until the verdict is clear, or until more would no longer help."""
    runs: list[JudgedTrial] = []
    while True:
        runs.append(run := measure(len(runs) + 1))
        if run.disturbed:
            reason = f"other work took {run.interference:.0%} of the device"
            return Assessment(Conclusion.DISTURBED, runs, reasons=[reason])
        if run.outcome == Outcome.DEVICE_BUSY:
            return Assessment(Conclusion.DISTURBED, runs, reasons=[f"the device is busy: {run.reason}"])
        timed = list(filter(_is_complete, runs))
        # A config that failed to build or to score never got to run, and would fail in the same way again.
        if run.run_seconds is None or len(runs) - len(timed) >= _FAILED_RUNS:
            return Assessment(Conclusion.REGRESSED, runs, reasons=[_failure(run)])
        if _is_complete(run) and len(timed) in _TESTED_AT:
            assessment, is_clear = _weigh(runs, timed, stored, tolerance)
            if is_clear or len(timed) == _TESTED_AT[-1]:
                return assessment


def _weigh(runs: Runs, timed: Runs, stored: StoredRuns, tolerance: float) -> tuple[Assessment, bool]:
    """The assessment as it stands, and whether further readings are unlikely to change it."""
    today, floor = _speeds(timed), 1 - tolerance - _ROUNDING
    speed = speed_ratio(today, _speeds(stored.runs), Noise.robust([today, *stored.repeats]))
    breaches = list(_breaches(timed, stored.runs))
    loss = f"it is {1 - speed.ratio:.1%} slower, and the tolerance is {100 * tolerance:g}%"
    reasons = [loss] if speed.ratio < floor and speed.high < 1 else []
    warnings = [f"in one run, {_failure(run)}" for run in runs if not _is_complete(run)]
    for breach in (breach for breach in breaches if breach.share >= 1 / 2):
        if breach.is_worse:
            reasons.append(breach.text)
        else:
            warnings.append(f"{breach.text}, but that is within noise of the study's figure, which was at the edge")
    if reasons := list(dict.fromkeys(reasons)):  # a run's reason names every limit that it broke
        is_sure = speed.high < floor or any(breach.is_worse and breach.share >= _MOST for breach in breaches)
        return Assessment(Conclusion.REGRESSED, runs, speed, reasons, warnings), is_sure and len(
            timed
        ) >= _LEAST_TO_FAIL
    if speed.ratio < floor:
        unsteady = f"the readings are too unsteady to tell a loss of {1 - speed.ratio:.0%} from none"
        return Assessment(Conclusion.DISTURBED, runs, speed, [unsteady], warnings), False
    if speed.low < floor:
        warnings.append(f"the readings cannot rule out a loss of {1 - speed.low:.0%}")
    is_sure = speed.low >= floor and all(breach.share <= 1 - _MOST for breach in breaches)
    return Assessment(Conclusion.PASSED, runs, speed, (), warnings), is_sure


@dataclass(frozen=True)
class _Breach:
    """A limit that at least one of today's runs broke."""

    text: str
    share: float  # of the runs
    is_worse: bool  # its figure is worse than the study's by more than the noise


def _breaches(timed: Runs, stored: Runs) -> Iterator[_Breach]:
    for name, metric in LIMITED.items():
        if over := [run for run in timed if run.constraints.get(name, 0) > 0]:
            typical = sorted(over, key=lambda run: run.constraints[name])[len(over) // 2]
            yield _Breach(
                typical.reason or name,
                len(over) / len(timed),
                name in QUALITY_LIMITS or _is_worse(metric, timed, stored),
            )


def _is_worse(metric: Metric, timed: Runs, stored: Runs) -> bool:
    now, then = ([value for run in runs if (value := metric.of(run)) is not None] for runs in (timed, stored))
    if not now or not then:
        return True
    rise = median(now) - median(then)
    margin = Noise.robust([now, then], scale=float).margin(len(now), len(then))
    return (-rise if metric.higher_is_better else rise) > margin


def _is_complete(run: JudgedTrial) -> bool:
    return bool(run.objective) and not run.unchecked


def _speeds(runs: Runs) -> list[float]:
    return [run.objective for run in runs if run.objective]


def _failure(run: JudgedTrial) -> str:
    if run.outcome == Outcome.OVER_LIMIT:
        return run.reason or ""
    return f"it failed ({run.outcome}): {run.reason}"


# What a check found. The terminal and the JSON both show it.


@dataclass(frozen=True)
class Check:
    record: StudyRecord  # as it is stored
    stored: JudgedTrial  # the winner, with the medians of the study's readings
    is_confirmed: bool
    tolerance: float
    changes: dict[str, tuple[str, str | None]]  # each version that differs, as it was and as it is; None if it is gone
    assessment: Assessment

    @property
    def today(self) -> JudgedTrial | None:
        """The winner with today's medians. None unless its speed could be measured."""
        timed = [run for run in self.assessment.runs if run.objective]
        return with_medians(timed[-1], timed) if self.assessment.speed else None

    @property
    def is_rebuilt(self) -> bool:
        """Whether today's build is another than the one that the study measured."""
        return self.assessment.runs[0].build.artifacts != self.stored.build.artifacts

    @property
    def warnings(self) -> list[str]:
        found = list(self.assessment.warnings)
        if not self.is_confirmed:
            found.append("the winner is unconfirmed: its stored figure is a single reading, and may have been lucky")
        if self.stored.disturbed:
            found.append("the stored figures were disturbed and are likely too slow, so a loss may go unseen")
        return found

    def as_json(self) -> dict[str, Any]:
        assessment, today = self.assessment, self.today
        verdict, speed = assessment.verdict, assessment.speed
        return {
            "name": self.record.name,
            "trial": self.stored.number,
            "verdict": verdict.value,
            "regressed": None if verdict == Conclusion.DISTURBED else verdict == Conclusion.REGRESSED,
            **{key: speed and getattr(speed, key) for key in ("ratio", "low", "high")},
            "tolerance": self.tolerance,
            "unit": self.record.unit,
            "throughput": today and today.throughput,
            "stored_throughput": self.stored.throughput,
            "reasons": list(assessment.reasons),
            "changes": [{"what": what, "was": was, "now": now} for what, (was, now) in self.changes.items()],
            "rebuilt": self.is_rebuilt,
            "warnings": self.warnings,
            "runs": [run.as_json() for run in assessment.runs],
        }
