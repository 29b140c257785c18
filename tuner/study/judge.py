"""Holds what was measured against the study's limits."""

import math

from compile_backends.base.outcome import Failure, Outcome
from search_spaces.metrics import LIMITED, PEAK, QUALITY, Metric
from search_spaces.units import format_size
from storage.records import StudyRecord, TrialRecord

CONTENDER = 0.85  # a config may yet win if its reading reaches this share of the best
_SMALLEST_VIOLATION = 0.01


def limit_on(study: StudyRecord, metric: Metric) -> float | None:
    """The limit that a run's figure is held to."""
    limit: float | None = getattr(study.definition.limits, metric.limit or "", None)
    return study.run_memory_limit if metric is PEAK else limit


def memory_excess(peak_bytes: float, study: StudyRecord) -> float:
    return PEAK.excess(peak_bytes + study.serving_bytes, study.memory_limit)


def memory_limit_text(study: StudyRecord) -> str:
    reserve = f", less {format_size(study.serving_bytes)} for the server" if study.serving_bytes else ""
    return format_size(study.memory_limit) + reserve


def judge(trial: TrialRecord, study: StudyRecord, outcome: Outcome = Outcome.OK) -> TrialRecord:
    """Gives the trial `outcome`, unless a figure that it has so far breaks a limit."""
    constraints, broken = {}, []
    for name, metric in LIMITED.items():
        if (value := metric.of(trial)) is None or (limit := limit_on(study, metric)) is None:
            continue
        if metric is PEAK:
            constraints[name], allowed = memory_excess(value, study), memory_limit_text(study)
        else:
            constraints[name], allowed = metric.excess(value, limit), metric.format(limit)
        if constraints[name] > 0:
            at_least = "at least " if metric is PEAK and trial.peak_is_lower_bound else ""
            broken.append(f"{name} is {at_least}{metric.format(value)}, and the limit is {allowed}")
    verdict = {"outcome": Outcome.OVER_LIMIT, "reason": "; ".join(broken)} if broken else {"outcome": outcome}
    return trial.updated(**verdict, constraints=constraints, unchecked=[])


def judge_run(run: TrialRecord, study: StudyRecord) -> TrialRecord:
    """Judges a run that reached its end, whatever its verdict was before."""
    run = run.updated(reason=None)
    return judge(run, study) if run.attainment is None else judge_served(run, study)


def judge_quality(trial: TrialRecord, study: StudyRecord, perplexity: float, reference: float) -> TrialRecord:
    """Judges a scoring step. A trial that passes stays running."""
    if not math.isfinite(perplexity):
        reason = f"its perplexity is {perplexity}: the logits overflow, or a kernel is wrong"
        return trial.updated(outcome=Outcome.OVER_LIMIT, reason=reason, constraints={QUALITY.name: 100.0})
    return judge(trial.updated(perplexity_increase=perplexity / reference - 1), study, Outcome.RUNNING)


def has_no_finite_perplexity(trial: TrialRecord) -> bool:
    return trial.perplexity_increase is None and QUALITY.name in trial.constraints.keys() - trial.unchecked


def judge_reported(trial: TrialRecord, study: StudyRecord, perplexity: float | None) -> TrialRecord:
    """Judges a completed run. A perplexity that it reported is kept, to be compared once the reference is known."""
    if perplexity is not None and not math.isfinite(perplexity):
        return judge_quality(trial, study, perplexity, reference=1)
    return judge(trial.updated(perplexity=perplexity), study)


def judge_served(trial: TrialRecord, study: StudyRecord) -> TrialRecord:
    """Judges a served run. One without a capacity has the latencies of the lightest load that was tried."""
    judged = judge(trial, study)
    if trial.capacity:
        return judged
    constraints = judged.constraints | {"attainment": max(judged.constraints["attainment"], _SMALLEST_VIOLATION)}
    reason = f"no load keeps the limits; at the lightest, {judged.reason or 'too many requests missed them'}"
    return judged.updated(outcome=Outcome.OVER_LIMIT, reason=reason, constraints=constraints)


def failed(trial: TrialRecord, study: StudyRecord, failure: Failure) -> TrialRecord:
    constraints = {"failure": 1.0}
    if failure.kind == Outcome.DEVICE_OOM:
        known = max(trial.peak_bytes or 0, trial.predicted_bytes or 0)
        constraints["memory"] = max(memory_excess(known, study), _SMALLEST_VIOLATION)
    reason, advice = "; ".join(filter(None, [failure.correction, failure.evidence])), failure.advice or None
    return trial.updated(
        outcome=failure.kind, reason=reason, advice=advice, blame=failure.blame, constraints=constraints
    )
