"""How a run's report becomes a trial's figures."""

import math

from compile_backends.base.outcome import Outcome
from search_spaces.metrics import METRICS
from storage.records import TrialRecord
from tuner.measure.methods import method_of
from tuner.study.judge import failed, judge, judge_reported, judge_served
from tuner.study.problem import Problem
from tuner.workers.tasks import Ran


def judged(trial: TrialRecord, ran: Ran, problem: Problem) -> TrialRecord:
    """The trial with the run's figures, held against the limits."""
    report, study, replicas = ran.report, problem.record, problem.replicas(trial.config)
    figures = {metric.name: metric.of(report) for metric in METRICS if metric.reported}
    figures["peak_bytes"] = report.peak_bytes or (ran.failure.needed_bytes if ran.failure else None)
    figures["perplexity"] = None  # it may be infinite, which `judge_reported` deals with
    trial = trial.updated(
        **figures,
        objective=report.throughput and report.throughput * replicas,
        peak_is_lower_bound=report.throughput is None,
        attainment_low=report.attainment_low,
        attainment_high=report.attainment_high,
        settled=trial.settled | report.settled,
        loads=report.loads,
        notes=report.notes,
        outputs=report.outputs or {},
        interference=ran.interference,
        host=ran.host,
        devices=problem.devices_for(trial.config),
    )
    if report.compile_seconds:
        trial = trial.updated(compile_seconds=(trial.compile_seconds or 0) + report.compile_seconds)
    if ran.failure:
        return failed(trial, study, ran.failure)
    if bound := report.throughput_bound:
        reason = f"slower than {bound:.3g} {study.unit}, {method_of(problem.backend).cut_short_at}"
        return judge(trial.updated(objective_bound=bound * replicas, reason=reason), study, Outcome.CUT_SHORT)
    if report.attainment is not None and math.isfinite(report.perplexity or 0):
        return judge_served(trial.updated(perplexity=report.perplexity), study)
    return judge_reported(trial, study, report.perplexity)
