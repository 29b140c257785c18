"""What is stored of a study and of a trial. Sizes are bytes, times seconds."""

import statistics
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from compile_backends.base.interface import Toolchain
from compile_backends.base.outcome import Blame, Outcome
from compile_backends.runtime.code_analysis import CodeAnalysis
from search_spaces.machine import Machine
from search_spaces.metrics import INTERFERENCE, METRICS, OBJECTIVE
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import StudyDefinition, Timeouts
from search_spaces.traffic import Traffic
from storage.warm_start import WarmStart

# A new field with a default needs no new version. Any other change does, and a conversion of older records.
FORMAT_VERSION = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())


class TrialRecord(Record):
    number: int
    config: dict[str, Any]
    # Knobs that the engine sized by itself in the first run. Later runs and the export get the same values.
    settled: dict[str, Any] = Field(default_factory=dict)
    outcome: Outcome = Outcome.RUNNING
    reason: str | None = None
    advice: str | None = None
    blame: Blame | None = None

    throughput: float | None = None
    objective: float | None = None
    objective_bound: float | None = None  # the most that a run that was cut short could have reached
    time_to_first_token: float | None = None
    time_per_output_token: float | None = None
    capacity: float | None = None  # requests a second that one replica sustains; only in a served study
    attainment: float | None = None  # the share of requests that kept every latency limit at that load
    attainment_low: float | None = None  # its 95% interval
    attainment_high: float | None = None
    loads: list[dict[str, float | None]] = Field(default_factory=list)  # each load that the server was put under
    preemptions: float | None = None  # as the server counted them, over all loads
    prefix_hit_rate: float | None = None  # the share of prompt tokens that came from its prefix cache
    kv_pool_tokens: float | None = None  # what its KV cache holds, as it logged at start-up
    perplexity: float | None = None  # as the run itself reported it
    perplexity_increase: float | None = None
    outputs: dict[str, list[float]] = Field(default_factory=dict)  # as in the harness's report
    output_difference: float | None = None
    predicted_bytes: int | None = None
    peak_bytes: int | None = None
    peak_is_lower_bound: bool = False  # the run did not reach its end

    # For each limit, by what fraction of it the config is over; negative is under.
    constraints: dict[str, float] = Field(default_factory=dict)
    unchecked: list[str] = Field(default_factory=list)  # the limits that count as broken for want of a figure

    compile_seconds: float | None = None
    compile_cached: bool | None = None
    quality_seconds: float | None = None
    run_seconds: float | None = None
    artifacts: dict[str, str] = Field(default_factory=dict)  # the cache entry of each build step
    code_analysis: CodeAnalysis | None = None  # read from the compiler's output, and not measured
    binary: str | None = None  # equal for trials that would run the same files in the same way
    failed_artifact: str | None = None
    host: str | None = None
    devices: int | None = None  # how many the run held
    started_at: str | None = None  # in ISO 8601
    ended_at: str | None = None
    interference: float | None = None  # the share of the device that other work took while the run was timed
    drift: float | None = None  # how much slower than usual a known config ran around that time, if notably
    disturbed: bool = False  # one of those two makes its speed and latencies untrustworthy
    repeats: int = 0  # disturbed readings that were discarded before this one
    notes: list[str] = Field(default_factory=list)  # what the run had to say of its own reading

    # Why an update has screened the trial: the study now rules its config out, or the config has yet to be measured.
    set_aside: Literal["excluded", "due"] | None = None
    shelved: list["Reading"] = Field(default_factory=list)  # results that an update took out of use, newest first

    @model_validator(mode="before")
    @classmethod
    def _read_earlier_releases(cls, stored: Any) -> Any:
        """Up to release 0.2, only the reason said that a worker was lost."""
        is_old = isinstance(stored, dict) and "blame" not in stored
        was_lost = is_old and (stored.get("reason") or "").startswith("its worker was lost")
        return stored | {"blame": Blame.WORKER} if was_lost else stored

    def updated(self, **fields: Any) -> "TrialRecord":
        return TrialRecord.model_validate(dict(self) | fields)

    @property
    def config_as_run(self) -> dict[str, Any]:
        return self.config | self.settled

    @property
    def spends_budget(self) -> bool:
        return self.outcome != Outcome.SCREENED or any(reading.trial.spends_budget for reading in self.shelved)

    @property
    def has_run(self) -> bool:
        """Whether the config was measured, within the limits or not."""
        return self.outcome in (Outcome.OK, Outcome.OVER_LIMIT, Outcome.CUT_SHORT)

    @property
    def is_whole(self) -> bool:
        """Whether the run reached its end. A served one may do so and find no capacity."""
        return bool(self.objective) or self.attainment is not None

    @property
    def work_seconds(self) -> float:
        return (self.compile_seconds or 0) + (self.quality_seconds or 0) + (self.run_seconds or 0)


class Terms(Record):
    """The parts of a study that an update may change, and that a trial's result depends on."""

    run_settings: str  # how the backend ran the config; an engine may size itself by the memory limit
    replicas: int
    timeouts: Timeouts
    # In a served study, the limits that the load was chosen to keep.
    latencies: list[float | None] = Field(default_factory=list)
    attainment: float | None = None


class Reading(Record):
    """A trial's result, and the terms under which it holds."""

    trial: TrialRecord
    terms: Terms


TrialRecord.model_rebuild()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def passes_when_repeated(runs: Sequence[TrialRecord]) -> bool:
    """Whether a config's repeated runs bear it out: all must finish, and most must keep the limits."""
    broken = [run for run in runs if run.outcome != Outcome.OK]
    return all(run.is_whole for run in runs) and 2 * len(broken) < len(runs)


def with_medians(trial: TrialRecord, runs: Sequence[TrialRecord]) -> TrialRecord:
    """The trial with the figures of these runs in place of its first reading. The peak is the highest seen."""
    names = [metric.name for metric in METRICS if metric.reported or metric in (OBJECTIVE, INTERFERENCE)]
    medians: dict[str, Any] = {}
    for name in (*names, "attainment_low", "attainment_high"):
        values = [value for run in runs if (value := getattr(run, name)) is not None]
        medians[name] = statistics.median(values) if values else None
    medians["perplexity"] = trial.perplexity  # quality is judged once, and does not vary from run to run
    margins = {name: [run.constraints[name] for run in runs if name in run.constraints] for name in trial.constraints}
    highest = max([trial, *runs], key=lambda run: run.peak_bytes or 0)
    return trial.updated(
        **medians | {"peak_bytes": highest.peak_bytes},
        constraints=trial.constraints | {name: statistics.median(each) for name, each in margins.items() if each},
        loads=[load for run in runs for load in run.loads],
        drift=None,
        disturbed=any(run.disturbed for run in runs),
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
    )


class Gain(Record):
    """A ratio of speeds, with its 95% interval."""

    ratio: float
    low: float
    high: float
    rounds: int


class ConfirmationRun(Record):
    stage: str  # `choosing` among the leaders, or `comparing` the chosen one with the baseline
    trial: int | None  # None: the baseline at the winner's batch size
    result: TrialRecord


class Confirmation(Record):
    trials: int  # how many trials the study had then
    winner: int | None  # None: no candidate held up
    throughput: float | None  # the winner's median
    gain: Gain | None = None  # over the baseline; the challenger's, if there is one
    gain_at_batch: Gain | None = None  # over the baseline at the winner's batch size
    challenger: int | None = None  # the best trial, where its gain is within noise and the baseline stays
    notes: list[str]
    runs: list[ConfirmationRun]

    def runs_of(self, number: int, stage: str = "comparing") -> list[TrialRecord]:
        return [run.result for run in self.runs if run.trial == number and run.stage == stage]

    def standing(self, trial: TrialRecord) -> TrialRecord:
        """The trial as confirmation left it: with its medians, or with the failure that ruled it out."""
        compared = self.runs_of(trial.number)
        runs = compared or self.runs_of(trial.number, "choosing")
        if runs and trial.number != self.winner and not passes_when_repeated(runs):
            broken = [run for run in runs if run.outcome != Outcome.OK]
            worst = broken[-1]
            verdict = {"outcome": worst.outcome, "advice": worst.advice, "constraints": worst.constraints}
            failed = with_medians(trial, broken) if worst.has_run else trial
            return failed.updated(**verdict, reason=f"when measured again, {worst.reason}")
        return with_medians(trial, compared) if compared else trial


class Change(Record):
    """What was changed in a study, and when."""

    trials: int  # how many trials the study had then
    what: list[str]


class StudyRecord(Record):
    """All that is needed to go on without the study file."""

    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    name: str
    owner: str = ""  # user@host
    definition: StudyDefinition
    folder: str  # where the definition's relative paths start
    model: ModelSource | None
    backend: str
    unit: str = "tokens/s"  # the unit of throughput
    toolchain: Toolchain
    machine: Machine = Field(default_factory=Machine.here)  # the machine that runs are made on
    ray_address: str | None = None
    space: dict[str, Any]  # the definition's, or the recommended one as it was at the start
    baseline: dict[str, Any]
    baseline_trial: int = 0  # its number, which only an update that changes the baseline moves
    memory_limit: int
    serving_bytes: int = 0  # the part of the memory limit that is left to the export's server
    quality_windows: list[list[int]]  # the tokens that perplexity is measured on
    traffic: Traffic | None = None  # the requests that a served study sends
    may_quote_prompts: bool = False  # an earlier release began it, so its reasons and logs may hold real prompts
    stated_limits: list[str] = Field(default_factory=list)  # the limits that the user wrote, unlike the defaults
    compile_only: bool = False
    screening: bool = True
    origin: WarmStart | None = None  # what `run --from` took over from an earlier study
    changes: list[Change] = Field(default_factory=list)  # of the model, device or toolchain, with `resume --force`
    updates: list[Change] = Field(default_factory=list)  # of the definition, with `resume --update`
    # Builds that an earlier release made for this study, by their knobs and then by step. It goes on using them.
    kept_builds: dict[str, dict[str, str]] = Field(default_factory=dict)
    drift_checks: list[TrialRecord] = Field(default_factory=list)  # runs of a known config between the trials
    confirmation: Confirmation | None = None
    ending: str | None = None  # why the search ended; None while there is more to do
    failure: str | None = None  # what stopped it early

    @property
    def run_memory_limit(self) -> int:
        return max(1, self.memory_limit - self.serving_bytes)

    def updated(self, **fields: Any) -> "StudyRecord":
        return self.model_copy(update=fields)
