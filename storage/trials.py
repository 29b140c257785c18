"""What is stored of a trial: its config, and each measurement of it. Sizes are bytes, times seconds."""

import math
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from compile_backends.base.outcome import Failure, Outcome
from compile_backends.harness import Report
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.exam import Exam

Outdated = Literal["speed", "run"] | None  # the part of a measurement that an update has made void


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())

    def updated(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class Purpose(StrEnum):
    COMPILE = "compile"  # `--compile-only`: it is built, and not run
    SEARCH = "search"
    RACE = "choosing"  # confirmation: which of the leaders is the fastest
    COMPARISON = "comparing"  # confirmation: the chosen one against the baseline
    REPLAY = "replay"  # sizing: one replica's share of the trace's hardest stretch
    DRIFT = "drift"  # whether the machine still works, at its usual speed
    CHECK = "check"  # `tuner check`, which stores nothing


class Refusal(Record):
    """Why a config was not tried."""

    reason: str
    constraints: dict[str, float] = Field(default_factory=dict)  # by what fraction it would break each limit


class Build(Record):
    artifacts: dict[str, str] = Field(default_factory=dict)  # the cache entry of each step
    seconds: float | None = None
    cached: bool | None = None  # no compiler had to run
    failed_artifact: str | None = None  # one that would fail again
    binary: str | None = None  # equal for trials that would run the same files in the same way
    code_analysis: CodeAnalysis | None = None  # read from the compiler's output, and not measured


class Scores(Record):
    """What the checks of quality found before the run."""

    seconds: float
    figures: dict[str, float] = Field(default_factory=dict)  # by metric; they may be infinite or NaN


class Run(Record):
    model_config = ConfigDict(revalidate_instances="always")  # a plugin's worker wrote the report

    report: Report
    seconds: float
    host: str | None = None
    devices: int | None = None  # how many it held
    replicas: int = 1  # how many such runs the study's devices had room for
    interference: float | None = None  # the share of the device that other work took while it was timed
    is_interfered: bool = False  # that share was over the limit
    drift: float | None = None  # how much slower than usual a known config had last run, if notably
    retries: int = 0  # runs with interference that were discarded before this one

    @property
    def is_whole(self) -> bool:
        """Whether it reached its end. A served one may do so and find no capacity."""
        return bool(self.report.throughput) or self.report.attainment is not None

    @property
    def is_timed(self) -> bool:
        return self.is_whole or bool(self.report.throughput_bound)


class Measurement(Record):
    """One attempt to build, score and run a config. The parts that it did not reach are missing."""

    purpose: Purpose = Purpose.SEARCH
    updates: int = 0  # how many updates the study had had
    changes: dict[str, Any] = Field(default_factory=dict)  # knobs that had other values than in the trial's config
    started_at: str | None = None  # in ISO 8601
    ended_at: str | None = None
    predicted_bytes: int | None = None
    refusal: Refusal | None = None
    build: Build = Build()
    twin: int | None = None  # the trial that had run the same binary, so that this one needed no run
    scores: Scores | None = None
    run: Run | None = None
    exam_key: str | None = None  # measurements of the same weights and kernels have the same, and share one exam
    exam: Exam | None = None
    failure: Failure | None = None
    is_abandoned: bool = False  # the study's time ran out first, so it has none of those parts

    @property
    def report(self) -> Report:
        """Empty without a run."""
        return self.run.report if self.run else Report()

    @property
    def is_under_load(self) -> bool:
        """Whether it has an exam that was taken with the server full."""
        return bool(self.exam) and not self.is_of_search

    @property
    def is_of_search(self) -> bool:
        return self.purpose in (Purpose.SEARCH, Purpose.COMPILE)

    @property
    def is_result(self) -> bool:
        """Whether the search learned something of the config by trying it."""
        if self.failure:
            return self.is_of_search and self.failure.kind != Outcome.ENVIRONMENT
        is_done = self.run or self.scores or self.twin is not None or self.purpose == Purpose.COMPILE
        return self.is_of_search and bool(is_done) and not self.refusal


class Verdict(Record):
    """What a study concludes from a trial's measurements."""

    outcome: Outcome = Outcome.RUNNING
    reason: str | None = None
    # For each limit, by what fraction of it the config is over; negative is under.
    constraints: dict[str, float] = Field(default_factory=dict)
    unchecked: list[str] = Field(default_factory=list)  # the limits that count as broken for want of a figure
    # Why the trial counts as screened: an update rules its config out, or the config has yet to be measured.
    set_aside: Literal["excluded", "due"] | None = None
    measurement: int | None = None  # the index of the one that it rests on
    outdated: Outdated = None
    figures: dict[str, float | None] = Field(default_factory=dict)  # those that depend on the study or other trials

    @property
    def value(self) -> float:
        """The speed by which trials are ranked."""
        value = self.figures.get("objective") or self.figures.get("objective_bound") or 0.0
        return value if math.isfinite(value) else 0.0


class Trial(Record):
    number: int
    config: dict[str, Any]
    measurements: tuple[Measurement, ...] = ()  # they are only ever added to
    later_drift: dict[int, float] = Field(default_factory=dict)  # by measurement: a slowdown that a later check found
    # A copy of the verdict that a driver last derived, for `tuner list`, Optuna's tools and hosts without the backend.
    last_verdict: Verdict = Verdict()

    @property
    def latest_attempt(self) -> int | None:
        """The index of the search's latest measurement that was not abandoned."""
        attempts = (n for n, each in enumerate(self.measurements) if each.is_of_search and not each.is_abandoned)
        return max(attempts, default=None)

    def with_measurement(self, measurement: Measurement) -> "Trial":
        return self.updated(measurements=(*self.measurements, measurement))

    def spends_budget(self, verdict: Verdict) -> bool:
        was_tried = any(each.is_result and each.twin is None for each in self.measurements)
        return verdict.outcome != Outcome.SCREENED or was_tried


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
