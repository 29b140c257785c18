"""What is stored of a study. Sizes are bytes, times seconds."""

import uuid
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from compile_backends.base.interface import Toolchain
from search_spaces.exam import Question
from search_spaces.fleet import Fleet
from search_spaces.machine import Machine
from search_spaces.metrics import LATENCIES
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import StudyDefinition, Timeouts
from search_spaces.traffic import Traffic
from search_spaces.workload import Routing
from storage.trials import Record, Refusal

# A new field with a default needs no new version. Any other change does, and a step in `migration.py`.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class EarlierResult:
    config: dict[str, Any]
    objective: float | None = None
    is_bound: bool = False  # the run did not reach its end, so `objective` is the most that it could have reached
    roofline: float | None = None  # the objective that the roofline predicted for it in the earlier study
    figures: dict[str, float] = field(default_factory=dict)  # those that carry over, by the name of their limit
    broken: list[str] = field(default_factory=list)  # the limits that it broke, of those whose figures do not carry


@dataclass(frozen=True)
class EarlierFailures:
    builds: list[str] = field(default_factory=list)  # the cache entries that could not be built
    configs: list[dict[str, Any]] = field(default_factory=list)
    dropped: dict[str, list[Any]] = field(default_factory=dict)  # for each knob, the values that always failed
    # The following count only while the memory limit is no higher than `memory_limit`.
    memory_limit: int = 0
    out_of_memory: list[dict[str, Any]] = field(default_factory=list)
    too_much_bytes: int | None = None  # configs that are predicted to need more than this cannot fit


@dataclass(frozen=True)
class WarmStart:
    name: str
    differences: list[str] = field(default_factory=list)  # of model, device, backend, toolchain and workload
    results: list[EarlierResult] = field(default_factory=list)  # the fastest first
    failures: EarlierFailures = EarlierFailures()
    notes: list[str] = field(default_factory=list)  # sentences that tell the user what was taken over

    def as_json(self) -> dict[str, Any]:
        """Leaves out the figures: a study reports only its own."""
        return {"name": self.name, "differences": self.differences, "notes": self.notes}


class Gain(Record):
    """A ratio of speeds, with its 95% interval."""

    ratio: float
    low: float
    high: float
    rounds: int


class Confirmation(Record):
    trials: int  # how many trials the study had then
    winner: int | None  # None: no candidate met the limits when measured again
    throughput: float | None  # the winner's median
    gain: Gain | None = None  # over the baseline; the challenger's, if there is one
    gain_at_batch: Gain | None = None  # over the baseline at the winner's batch size
    challenger: int | None = None  # the best trial, where its gain is within noise and the baseline stays
    is_cut_off: bool = False  # the study's time ran out before it had a winner; with more time it is done again
    notes: list[str]
    runs: list[tuple[int, int]]  # in the order they were made: the trial, and the index of its measurement


class SizedFleet(Record):
    """The winner's fleet, with all that it rests on. It takes seconds to simulate, so it is stored."""

    trials: int  # how many trials the study had then
    passing: list[int]  # those that were within the limits, and so could have won
    trial: int
    measurements: list[int]  # the indices of those whose timings were fitted
    rate: float | None
    routing: Routing
    trace_fields: dict[str, str]  # those that the study names
    fleet: Fleet
    capacity_share: float = 1  # what the replays left of the capacity of those measurements


class Change(Record):
    """What was changed in a study, and when."""

    trials: int  # how many trials the study had then
    what: list[str]


class Terms(Record):
    """The parts of a study that an update may change, and that a config's result depends on."""

    run_settings: str  # how the backend ran the config; an engine may size itself by the memory limit
    timeouts: Timeouts
    # In a served study, the limits that the load was chosen to keep.
    latencies: list[float | None] = Field(default_factory=list)
    attainment: float | None = None


class Update(Change):
    """A change of the definition, with `resume --update`."""

    # By trial, the terms of the measurements that were made between the previous update and this one.
    earlier_terms: dict[int, Terms] = Field(default_factory=dict)
    excluded: dict[int, str] = Field(default_factory=dict)  # by trial, why the study now rules its config out
    refused: dict[int, Refusal] = Field(default_factory=dict)  # the trials without a result that the screen refuses


class StudyRecord(Record):
    """All that is needed to go on without the study file."""

    format_version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    name: str
    owner: str = ""  # user@host
    definition: StudyDefinition
    folder: str  # where the definition's relative paths start
    model: ModelSource | None
    other_models: dict[str, ModelSource] = Field(default_factory=dict)  # those that knobs name, such as drafts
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
    questions: tuple[Question, ...] = ()  # the prompts that replies are compared on
    traffic: Traffic | None = None  # the requests that a served study sends
    prose: list[int] = Field(default_factory=list)  # the tokens that made-up prompts end in, if a config speculates
    may_quote_prompts: bool = False  # its servers' output was not kept private, so reasons and logs may hold prompts
    keeps_last_verdicts: bool = False  # it was judged by other rules than today's, and that stands until it is resumed
    stated_limits: list[str] = Field(default_factory=list)  # the limits that the user wrote, unlike the defaults
    compile_only: bool = False
    screening: bool = True
    origin: WarmStart | None = None  # what `run --from` took over from an earlier study
    changes: list[Change] = Field(default_factory=list)  # of the model, device or toolchain, with `resume --force`
    updates: list[Update] = Field(default_factory=list)
    # Builds that an earlier release made for this study, by their knobs and then by step. It goes on using them.
    kept_builds: dict[str, dict[str, str]] = Field(default_factory=dict)
    confirmation: Confirmation | None = None
    sized_fleet: SizedFleet | None = None
    ending: str | None = None  # why the search ended; None while there is more to do
    failure: str | None = None  # what stopped it early

    @property
    def run_memory_limit(self) -> int:
        return max(1, self.memory_limit - self.serving_bytes)

    def terms(self, run_settings: str) -> Terms:
        limits = self.definition.limits
        terms = Terms(run_settings=run_settings, timeouts=self.definition.timeouts)
        if not self.traffic:
            return terms
        return terms.updated(latencies=[metric.of(limits) for metric in LATENCIES], attainment=limits.attainment)
