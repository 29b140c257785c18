"""Holds one measurement against the study's limits."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from compile_backends.base.outcome import Failure, Outcome
from search_spaces.knobs import Config
from search_spaces.metrics import LIMITED, PEAK, QUALITY, Metric
from search_spaces.units import format_size
from storage.records import StudyRecord
from storage.trials import Measurement, Outdated, Purpose, Run, Trial, Verdict
from tuner.study.judged import JudgedTrial, figures_of

_SMALLEST_VIOLATION = 0.01
_FAR_OVER = 100.0


def limit_on(study: StudyRecord, metric: Metric) -> float | None:
    """The limit that a run's figure is held to."""
    limit: float | None = getattr(study.definition.limits, metric.limit or "", None)
    return study.run_memory_limit if metric is PEAK else limit


def memory_excess(peak_bytes: float, study: StudyRecord) -> float:
    return PEAK.excess(peak_bytes + study.serving_bytes, study.memory_limit)


def memory_limit_text(study: StudyRecord) -> str:
    reserve = f", less {format_size(study.serving_bytes)} for the server" if study.serving_bytes else ""
    return format_size(study.memory_limit) + reserve


def judged_alone(trial: Trial, index: int, study: StudyRecord) -> JudgedTrial:
    """One measurement, without regard to the trial's others or to other trials."""
    return JudgedTrial.of(trial, within_limits(trial, index, study))


def judged_unstored(config: Config, measurement: Measurement, study: StudyRecord) -> JudgedTrial:
    return judged_alone(Trial(number=0, config=dict(config), measurements=(measurement,)), 0, study)


def within_limits(
    trial: Trial,
    index: int,
    study: StudyRecord,
    derived: Mapping[str, float] | None = None,
    outdated: Outdated = None,
) -> Verdict:
    """`derived` has figures that the measurement alone does not give. The outcome is RUNNING if nothing is known."""
    measurement = trial.measurements[index]
    run = None if outdated else measurement.run
    scores = _scores(measurement)
    derived = {name: score for name, score in scores.items() if math.isfinite(score)} | {
        **speeds(run),
        **(derived or {}),
    }
    figures = figures_of(trial, index, outdated) | derived

    def verdict(outcome: Outcome, reason: str | None, constraints: dict[str, float]) -> Verdict:
        rests_on = Verdict(measurement=index, outdated=outdated, figures=dict(derived))
        return rests_on.updated(outcome=outcome, reason=reason, constraints=constraints)

    if refusal := measurement.refusal:
        return verdict(Outcome.SCREENED, refusal.reason, refusal.constraints)
    if (failure := measurement.failure) and not outdated:
        reason = "; ".join(filter(None, [failure.correction, failure.evidence]))
        return verdict(failure.kind, reason, _constraints_of_failure(failure, figures, study))
    for name, score in scores.items():
        if not math.isfinite(score):
            reason = f"its {name.removesuffix('_increase')} is {score}: the logits overflow, or a kernel is wrong"
            return verdict(Outcome.OVER_LIMIT, reason, {name: _FAR_OVER})
    constraints, broken = _excesses(figures, study)
    if figures.get("attainment") is not None and not figures["capacity"]:  # it has the lightest load's latencies
        constraints["attainment"] = max(constraints["attainment"], _SMALLEST_VIOLATION)
        broken = f"no load keeps the limits; at the lightest, {broken or 'too many requests missed them'}"
    if broken:
        return verdict(Outcome.OVER_LIMIT, broken, constraints)
    if run and (bound := run.report.throughput_bound):
        return verdict(Outcome.CUT_SHORT, _why_cut_short(bound, study), constraints)
    if run and not run.is_whole:
        return verdict(Outcome.UNKNOWN, "the run gave no speed", {"failure": 1.0})
    is_compiled = measurement.purpose == Purpose.COMPILE
    return verdict(Outcome.OK if run else Outcome.COMPILED if is_compiled else Outcome.RUNNING, None, constraints)


def _why_cut_short(bound: float, study: StudyRecord) -> str:
    if not study.traffic:
        return f"slower than {bound:.3g} {study.unit}, a third of the best"
    reply_tokens = statistics.fmean(arrival.output_tokens for arrival in study.traffic.arrivals)
    return f"slower than {bound / reply_tokens:.3g} requests/s"


def speeds(run: Run | None, replicas: int | None = None) -> dict[str, float]:
    """Of all the replicas that the study's devices have room for."""
    if not run:
        return {}
    of_one = {"objective": run.report.throughput, "objective_bound": run.report.throughput_bound}
    return {name: speed * (replicas or run.replicas) for name, speed in of_one.items() if speed is not None}


def _scores(measurement: Measurement) -> dict[str, float]:
    """The figures of quality that need no other trial."""
    scores = measurement.scores.figures if measurement.scores else {}
    reported = measurement.run.report.perplexity if measurement.run else None
    return scores if math.isfinite(reported or 0) else scores | {QUALITY.name: reported or 0}


def _excesses(figures: Mapping[str, Any], study: StudyRecord) -> tuple[dict[str, float], str]:
    """By what fraction the figures are over each limit, and the limits that they break in words."""
    constraints, broken = {}, []
    for name, metric in LIMITED.items():
        if (value := figures.get(metric.name)) is None or (limit := limit_on(study, metric)) is None:
            continue
        constraints[name] = memory_excess(value, study) if metric is PEAK else metric.excess(value, limit)
        if constraints[name] > 0:
            at_least = "at least " if metric is PEAK and figures["peak_is_lower_bound"] else ""
            allowed = memory_limit_text(study) if metric is PEAK else metric.format(limit)
            broken.append(f"{name} is {at_least}{metric.format(value)}, and the limit is {allowed}")
    return constraints, "; ".join(broken)


def _constraints_of_failure(failure: Failure, figures: Mapping[str, Any], study: StudyRecord) -> dict[str, float]:
    if failure.kind != Outcome.DEVICE_OOM:
        return {"failure": 1.0}
    known = max(figures.get("peak_bytes") or 0, figures.get("predicted_bytes") or 0)
    return {"failure": 1.0, "memory": max(memory_excess(known, study), _SMALLEST_VIOLATION)}
