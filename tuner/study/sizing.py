"""How many replicas of a config serve the study's traffic, and what they cost."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compile_backends.base.outcome import Outcome
from search_spaces.devices import find_device
from search_spaces.fleet import Fleet
from search_spaces.timings import Timings
from storage.records import SizedFleet, StudyRecord
from tuner.fleet.cost import Sizing
from tuner.study.judged import JudgedTrial


def sizing_of(study: StudyRecord, trial: JudgedTrial, fleet: Fleet | None) -> Sizing | None:
    """Without a simulated fleet, the rate is divided by the capacity. None unless the trial was served."""
    if not study.traffic or not study.definition.workload.is_served or not trial.capacity or not trial.throughput:
        return None
    price = find_device(study.definition.device).price_per_hour
    if fleet:
        return Sizing.of(fleet, trial.devices or 1, price)
    rate = study.traffic.rate
    replicas = max(1, math.ceil(round((rate or 0) / trial.capacity, 9)))
    output_rate = (rate or trial.capacity) * trial.throughput / trial.capacity
    return Sizing.of_count(replicas, rate, output_rate, trial.devices or 1, price)


def stored_fleet(study: StudyRecord, runs: Sequence[JudgedTrial]) -> Fleet | None:
    """The study's fleet, if it was fitted to these runs of one trial, for today's rate and routing."""
    sized = study.sized_fleet
    is_current = sized and sized == sized.updated(**_basis(study, runs))
    return sized.fleet if sized and is_current else None


def sized_fleet(
    study: StudyRecord, runs: Sequence[JudgedTrial], fleet: Fleet, trials: Sequence[JudgedTrial], capacity_share: float
) -> SizedFleet:
    rivals = sorted(passing(trials))
    basis = _basis(study, runs)
    return SizedFleet(trials=len(trials), passing=rivals, fleet=fleet, capacity_share=capacity_share, **basis)


def passing(trials: Sequence[JudgedTrial]) -> set[int]:
    return {trial.number for trial in trials if trial.outcome == Outcome.OK}


def _basis(study: StudyRecord, runs: Sequence[JudgedTrial]) -> dict[str, Any]:
    workload = study.definition.workload
    return {
        "trial": runs[0].number,
        "measurements": [run.index for run in runs],
        "rate": study.traffic.rate if study.traffic else None,
        "routing": workload.routing,
        "trace_fields": workload.trace.named if workload.trace else {},
    }


def timings_of(runs: Sequence[JudgedTrial]) -> Timings | None:
    """All that these runs of one config saw. How far they differ becomes part of the fit's error."""
    reports = [run.measurement.run.report for run in runs if run.measurement.run]
    seen = [Timings.from_json(report.timings) for report in reports if report.timings]
    if not seen:
        return None
    logged_pool = round(reports[-1].kv_pool_tokens or 0) or None
    return replace(
        seen[-1],
        spans=tuple(span for timings in seen for span in timings.spans),
        slots=max(timings.slots for timings in seen),
        pool_tokens=max(timings.pool_tokens or 0 for timings in seen) or logged_pool,
        held_tokens=max(timings.held_tokens for timings in seen),
        cached_tokens=max(timings.cached_tokens for timings in seen),
        preempts=any(timings.preempts for timings in seen),
    )
