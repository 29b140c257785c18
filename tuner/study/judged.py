"""A trial as the search and the user see it: its verdict, with the figures of the measurement that it rests on."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from compile_backends.base.outcome import Blame, Outcome
from search_spaces.metrics import INTERFERENCE, METRICS, OBJECTIVE
from storage.trials import Build, Measurement, Outdated, Run, Trial, Verdict

CONTENDER = 0.85  # a config may yet win if its reading reaches this share of the best
_REPORTED = (*(metric.name for metric in METRICS if metric.reported), "attainment_low", "attainment_high")


@dataclass(frozen=True, kw_only=True)
class Figures:
    """One for each metric, and the bounds that some of them have."""

    throughput: float | None = None
    objective: float | None = None
    objective_bound: float | None = None  # the most that a run that was cut short could have reached
    time_to_first_token: float | None = None
    time_per_output_token: float | None = None
    capacity: float | None = None  # requests a second that one replica sustains; only in a served study
    attainment: float | None = None  # the share of requests that kept every latency limit at that load
    attainment_low: float | None = None  # its 95% interval
    attainment_high: float | None = None
    preemptions: float | None = None
    prefix_hit_rate: float | None = None
    kv_pool_tokens: float | None = None
    perplexity: float | None = None  # as the run itself reported it
    perplexity_increase: float | None = None
    output_difference: float | None = None
    divergence: float | None = None
    agreement: float | None = None
    score: float | None = None  # of the user's own test
    score_drop: float | None = None
    predicted_bytes: int | None = None
    peak_bytes: int | None = None
    peak_is_lower_bound: bool = False  # the run did not reach its end
    compile_seconds: float | None = None
    quality_seconds: float | None = None
    run_seconds: float | None = None
    interference: float | None = None
    drift: float | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the run reached its end. A served one may do so and find no capacity."""
        return bool(self.objective) or self.attainment is not None

    @property
    def value(self) -> float:
        """The speed that Optuna is told."""
        return _finite(self.objective or self.objective_bound) or 0.0

    @property
    def work_seconds(self) -> float:
        return (self.compile_seconds or 0) + (self.quality_seconds or 0) + (self.run_seconds or 0)


_FIGURES = [each.name for each in fields(Figures)]


@dataclass(frozen=True, kw_only=True)
class JudgedTrial(Figures):
    """It is derived, and never stored. `Verdict` explains the fields that the two share."""

    number: int
    config: dict[str, Any]
    measurement: Measurement = field(default_factory=Measurement)
    index: int = 0  # of that measurement, among the trial's
    outcome: Outcome = Outcome.RUNNING
    reason: str | None = None
    constraints: Mapping[str, float] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    set_aside: Literal["excluded", "due"] | None = None
    spends_budget: bool = True
    disturbed: bool = False  # interference or drift makes its speed and latencies untrustworthy
    repeats: int = 0  # disturbed runs that came before this one
    loads: Sequence[Mapping[str, float | None]] = ()  # each load that the server was put under
    notes: Sequence[str] = ()  # what the run had to say of its own reading

    @staticmethod
    def of(trial: Trial, verdict: Verdict) -> JudgedTrial:
        measurement = Measurement() if verdict.measurement is None else trial.measurements[verdict.measurement]
        found = {} if verdict.measurement is None else figures_of(trial, verdict.measurement, verdict.outdated)
        found |= verdict.figures
        if verdict.outdated:
            measurement = Measurement(build=measurement.build, scores=measurement.scores)
        if verdict.set_aside or verdict.outdated:  # its figures stay for the reader, but it is no run and no failure
            build = measurement.build.updated(binary=None, failed_artifact=None)
            measurement = measurement.updated(build=build, twin=None, failure=None)
            found["disturbed"] = False
        return JudgedTrial(
            number=trial.number,
            config=trial.config | measurement.changes,
            measurement=measurement,
            index=verdict.measurement or 0,
            outcome=verdict.outcome,
            reason=verdict.reason,
            constraints=verdict.constraints,
            unchecked=verdict.unchecked,
            set_aside=verdict.set_aside,
            spends_budget=trial.spends_budget(verdict),
            **found,
        )

    @staticmethod
    def as_last_judged(trial: Trial) -> JudgedTrial:
        return JudgedTrial.of(trial, trial.last_verdict)

    def updated(self, **changes: Any) -> JudgedTrial:
        return replace(self, **changes)

    @property
    def has_run(self) -> bool:
        """Whether the config was measured, within the limits or not."""
        return self.outcome in (Outcome.OK, Outcome.OVER_LIMIT, Outcome.CUT_SHORT)

    @property
    def start_seconds(self) -> float:
        """The part of its run that was not timed, and that a shorter run would take too."""
        report = self.measurement.report
        timed = report.timed_until - report.timed_from if report.timed_until and report.timed_from else 0
        return max((self.run_seconds or 0) - timed, 0)

    @property
    def build(self) -> Build:
        return self.measurement.build

    @property
    def advice(self) -> str | None:
        return (failure.advice or None) if (failure := self.measurement.failure) else None

    @property
    def blame(self) -> Blame | None:
        return failure.blame if (failure := self.measurement.failure) else None

    @property
    def host(self) -> str | None:
        return run.host if (run := self.measurement.run) else None

    @property
    def devices(self) -> int | None:
        return run.devices if (run := self.measurement.run) else None

    @property
    def settled(self) -> dict[str, Any]:
        """The knobs that the engine sized by itself. Later runs and the export get the same values."""
        return run.report.settled if (run := self.measurement.run) else {}

    @property
    def config_as_run(self) -> dict[str, Any]:
        return self.config | self.settled

    def as_json(self) -> dict[str, Any]:
        measurement, analysis = self.measurement, self.build.code_analysis
        figures = {name: getattr(self, name) for name in _FIGURES}
        return {
            "number": self.number,
            "config": self.config,
            "settled": self.settled,
            "outcome": self.outcome.value,
            "reason": self.reason,
            "advice": self.advice,
            "blame": self.blame and self.blame.value,
            **{name: _finite(value) for name, value in figures.items()},
            "loads": [{name: _finite(value) for name, value in load.items()} for load in self.loads],
            "constraints": {name: _finite(value) for name, value in self.constraints.items()},
            "unchecked": self.unchecked,
            "compile_cached": self.build.cached,
            "code_analysis": analysis and asdict(analysis),
            "host": self.host,
            "devices": self.devices,
            "started_at": measurement.started_at,
            "ended_at": measurement.ended_at,
            "disturbed": self.disturbed,
            "repeats": self.repeats,
            "notes": list(self.notes),
            "set_aside": self.set_aside,
        }


def figures_of(trial: Trial, index: int, outdated: Outdated = None) -> dict[str, Any]:
    """What one measurement shows whatever the study's limits, as fields of a `JudgedTrial`."""
    measurement = trial.measurements[index]
    # A trial's time to compile and its count of repeats include its earlier attempts.
    earlier = [n for n in range(index) if trial.measurements[n].is_of_search] if measurement.is_of_search else []
    seconds = [each for n in (*earlier, index) for each in _compile_seconds(trial.measurements[n])]
    found: dict[str, Any] = {"compile_seconds": math.fsum(seconds) if seconds else None}
    if outdated != "run":
        found["predicted_bytes"] = measurement.predicted_bytes
    if checks := [each for each in (measurement.scores, measurement.exam) if each]:
        found["quality_seconds"] = sum(each.seconds for each in checks)
    if not (run := measurement.run):
        return found
    found["perplexity"] = _finite(run.report.perplexity) if run.is_whole else None
    if outdated != "run":
        needed_bytes = measurement.failure.needed_bytes if measurement.failure else None
        found["peak_bytes"] = run.report.peak_bytes or needed_bytes
        found["peak_is_lower_bound"] = run.report.throughput is None
    if outdated:
        return found
    repeats = run.retries + sum(_disturbed_runs(trial, n) for n in earlier)
    return _figures_of_run(run, trial.later_drift.get(index)) | found | {"repeats": repeats}


def _figures_of_run(run: Run, later_drift: float | None) -> dict[str, Any]:
    report, drift = run.report, later_drift or run.drift
    return {name: getattr(report, name) for name in _REPORTED} | {
        "loads": report.loads,
        "notes": report.notes,
        "run_seconds": run.seconds,
        "interference": run.interference,
        "drift": drift,
        "disturbed": run.is_interfered or bool(drift),
    }


def _compile_seconds(measurement: Measurement) -> list[float]:
    at_start_up = (measurement.run.report.compile_seconds or None) if measurement.run else None
    return [seconds for seconds in (measurement.build.seconds, at_start_up) if seconds is not None]


def is_disturbed(trial: Trial, index: int) -> bool:
    run = trial.measurements[index].run
    return bool(run and (run.is_interfered or run.drift or index in trial.later_drift))


def _disturbed_runs(trial: Trial, index: int) -> int:
    run = trial.measurements[index].run
    return run.retries + is_disturbed(trial, index) if run else 0


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def best_of(trials: Iterable[JudgedTrial]) -> JudgedTrial | None:
    return max((t for t in trials if t.outcome == Outcome.OK), key=lambda t: t.objective or 0, default=None)


def with_medians(trial: JudgedTrial, runs: Sequence[JudgedTrial]) -> JudgedTrial:
    """The trial with the figures of these runs in place of its first reading. The peak is the highest seen."""
    medians: dict[str, Any] = {}
    for name in (*_REPORTED, OBJECTIVE.name, INTERFERENCE.name):
        values = [value for run in runs if (value := getattr(run, name)) is not None]
        medians[name] = statistics.median(values) if values else None
    medians["perplexity"] = trial.perplexity  # quality is judged once, and does not vary from run to run
    medians["peak_bytes"] = max([trial, *runs], key=lambda run: run.peak_bytes or 0).peak_bytes
    margins = {name: [run.constraints[name] for run in runs if name in run.constraints] for name in trial.constraints}
    return trial.updated(
        **medians,
        constraints={**trial.constraints, **{name: statistics.median(each) for name, each in margins.items() if each}},
        loads=[load for run in runs for load in run.loads],
        drift=None,
        disturbed=any(run.disturbed for run in runs),
        notes=_distinct_notes(sorted(runs, key=lambda run: abs(run.value - (medians[OBJECTIVE.name] or 0)))),
    )


def _distinct_notes(runs: Sequence[JudgedTrial]) -> list[str]:
    """Of notes that differ only in their figures, the first run's."""
    by_words: dict[str, str] = {}
    for note in (note for run in runs for note in run.notes):
        by_words.setdefault(re.sub(r"[\d.,]+", "", note), note)
    return list(by_words.values())
